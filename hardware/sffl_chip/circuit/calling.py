"""A converted circuit in place of its model."""

from math import prod
from typing import Any

import numpy as np

from sffl_chip.batching import IN_MEMORY, batches_within
from sffl_chip.circuit.circuit import Circuit
from sffl_chip.circuit.returns import ModelReadout
from sffl_chip.circuit.stream import Stream
from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor

ModelStream = Stream  # it returns what the model does, for a circuit that was converted


def call(circuit: Circuit, inputs: Any, executor: Executor | None = None, *, seed: int = 0) -> Any:
    """What the model returns for a batch as it takes it: tensors for a tensor, or else arrays.

    It runs one trial, by default with NumPy alone.
    """
    encoder, _ = converted_parts(circuit)
    return call_on_batch(circuit, encoder.arranged(inputs), executor, seed, like=inputs)


def call_on_batch(
    circuit: Circuit, batch: np.ndarray, executor: Executor | None, seed: int, like: Any = None
) -> Any:
    """The same for a batch [input, frame, ...] as the encoder takes it."""
    encoder, readout = converted_parts(circuit)
    graph = circuit.graph
    guarded = sum(
        prod(graph.layers[graph.outputs[each.output].layer].shape) for each in readout.guards
    )
    steps = batch.shape[1] * encoder.steps_a_frame(circuit.steps)
    bytes_each = batch[0].size + 4 * guarded * steps  # once encoded; and potentials to be checked
    parts = []
    for part in batches_within(len(batch), bytes_each, 4 * IN_MEMORY):
        stream = Stream(circuit, executor, seed=seed)
        stream.advance(encoder(batch[part]), last=True)
        parts.append(stream.tally.take())  # type: ignore[attr-defined]
    totals = parts[0]
    if len(parts) > 1:
        totals = [np.concatenate(by_part) for by_part in zip(*parts, strict=True)]
    return readout.returned_for(totals, stream.steps, like)


def converted_parts(circuit: Circuit) -> tuple[ValueEncoder, ModelReadout]:
    if isinstance(circuit.encoder, ValueEncoder) and isinstance(circuit.readout, ModelReadout):
        return circuit.encoder, circuit.readout
    raise UserError(
        "This circuit has no model's outputs to return: it was trained here, or converted by an "
        "earlier release. Use `predict` or `evaluate`."
    )
