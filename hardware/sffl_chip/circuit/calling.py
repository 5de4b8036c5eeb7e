"""A converted circuit in place of its model: on whole inputs, or on a stream of their steps."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from sffl_chip.circuit.returns import ModelReadout, Tally
from sffl_chip.circuit.values import MOST_CLIPPED, ValueEncoder
from sffl_chip.circuit.whole import Circuit
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor, Reference, State, present
from sffl_chip.graph.ranges import MAX_STEPS
from sffl_chip.graph.stimulus import input_keys

_NEURON_STEPS_AT_ONCE = 2**24  # of one input
_VALUES_AT_ONCE = 2**26  # of a batch's inputs


class ModelStream:
    """A batch of inputs, a chunk of steps at a time. Any chunking gives the same spikes.

    `feed` takes a chunk as the model takes its input, and returns what the model does. A tensor
    with a step axis has the chunk's steps, and one that is reduced over time has all so far.
    """

    def __init__(self, circuit: Circuit, executor: Executor | None = None, *, seed: int = 0):
        self.circuit, self.seed, self.steps = circuit, seed, 0
        self._encoder, self._readout = converted_parts(circuit)
        self._executor, self._state, self._closed = executor or Reference(), State(), False
        self._tallies = [Tally(each) for each in self._readout.returned]

    def feed(self, chunk: Any) -> Any:
        encoder = self._encoder
        if self._closed:
            raise UserError("The stream is closed. Open a new one for the next recording.")
        if encoder.time_axis is None:
            raise UserError("The model took still inputs, so its circuit cannot stream. Call it.")
        values = encoder.arranged(_array(chunk), whole=False)
        if self.steps and len(values) != (batch := self._keys.size):
            raise UserError(f"The chunk has {len(values)} inputs, but the stream has {batch}.")
        if not encoder.any_length and self.steps + values.shape[1] > encoder.frames:
            raise UserError(f"The model runs for {encoder.frames} steps, and so does its stream.")
        encoder.check_length(self.steps + values.shape[1])
        totals = self.advance(encoder(values, most_clipped=2), values.shape[1])
        return _returned(self._readout, totals, self.steps, chunk)

    def advance(self, levels: np.ndarray, steps: int, ends: bool = False) -> list[np.ndarray]:
        """Each tensor's `Tally` for encoded inputs. With `ends`, no more will follow."""
        graph, parts = self.circuit.graph, []
        if not self.steps:
            self._keys = input_keys(graph, levels[:, :1], self.seed, 1)
        neurons = max(prod(layer.shape) for layer in graph.layers)
        size = min(max(_NEURON_STEPS_AT_ONCE // neurons, 1), MAX_STEPS)
        state = None if ends and steps <= size else self._state
        for start in range(0, steps, size):
            count = min(size, steps - start)
            frames = levels if levels.shape[1] == 1 else levels[:, start : start + count]
            stimulus = present(graph, frames, count, keys=self._keys, first=self.steps)
            state, results = self._executor.run(graph, stimulus, state)
            parts.append([tally.add(results, count) for tally in self._tallies])
            self._state, self.steps = state or State(), self.steps + count
        return [
            own[-1] if tally.returned.time_axis is None else _joined(own, 1)
            for tally, own in zip(self._tallies, zip(*parts, strict=True), strict=True)
        ]

    def close(self) -> None:
        """In Lava, dropping the state ends its process."""
        self._closed, self._state = True, State()

    def __enter__(self) -> "ModelStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def call(
    circuit: Circuit,
    inputs: Any,
    executor: Executor | None = None,
    *,
    seed: int = 0,
    most_clipped: float = MOST_CLIPPED,
) -> Any:
    """What the model returns for a batch: tensors for a tensor, and otherwise arrays.

    It runs one trial, by default with NumPy alone. `most_clipped` is the encoder's.
    """
    encoder, readout = converted_parts(circuit)
    values = encoder.arranged(_array(inputs))
    steps = circuit.steps if encoder.time_axis is None else values.shape[1]
    size = max(_VALUES_AT_ONCE // values[0].size, 1)
    parts = [
        ModelStream(circuit, executor, seed=seed).advance(
            encoder(values[start : start + size], most_clipped), steps, ends=True
        )
        for start in range(0, len(values), size)
    ]
    return _returned(readout, [_joined(own, 0) for own in zip(*parts, strict=True)], steps, inputs)


def converted_parts(circuit: Circuit) -> tuple[ValueEncoder, ModelReadout]:
    if isinstance(circuit.encoder, ValueEncoder) and isinstance(circuit.readout, ModelReadout):
        return circuit.encoder, circuit.readout
    raise UserError(
        "This circuit has no model's outputs to return: it was trained here, or converted by an "
        "earlier release. Use `predict` or `evaluate`."
    )


def _joined(parts: tuple[np.ndarray, ...], axis: int) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def _array(inputs: Any) -> Any:
    """A torch tensor is known by its methods, since this package does without torch."""
    return inputs.detach().cpu().float().numpy() if hasattr(inputs, "detach") else inputs


def _returned(readout: ModelReadout, totals: list[np.ndarray], steps: int, like: Any) -> Any:
    kind: Callable[[np.ndarray], Any] = np.asarray
    if hasattr(like, "detach"):
        kind = (like if like.is_floating_point() else like.new_zeros(0).float()).new_tensor
    pairs = zip(readout.returned, totals, strict=True)
    return readout.nested([kind(each.shaped(total, steps)) for each, total in pairs])
