"""Compares with the user's own model: first our reading of it in floats, and then the circuit."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from sffl_chip.circuit import Circuit, Noise
from sffl_chip.circuit.calling import call, converted_parts
from sffl_chip.circuit.returns import ModelReadout, Returned, Term
from sffl_chip.errors import UserError
from sffl_chip.graph import Output
from sffl_snn.conversion.firing import Firing
from sffl_snn.conversion.network import Population
from sffl_snn.conversion.reading import Findings
from sffl_snn.conversion.results import flattened
from sffl_snn.engine import make_executor

_MISREAD = 0.01  # of a typical example's spikes: floats in another order change far fewer
_NEAR_TIE = 0.1  # of the usual lead of the best score over the mean
_SPAN = 16  # steps, over which outputs are averaged so that a spike may be a little late


class Truth(NamedTuple):
    """What the model itself does on the examples."""

    counts: list[Tensor]  # of each population's spikes, [input, neuron]
    potentials: list[Tensor]  # at the last step
    tensors: list[Tensor]  # that it returns, [input, time, feature]


def truth_of(findings: Findings, batches: Sequence[Tensor]) -> Truth:
    def watched(batch: Tensor) -> Truth:
        counts, potentials, calls = dict[int, Any](), dict[int, Any](), cycle(findings.seen.calls)

        def count(neuron: Any, _: str, forward: Any, *args: Any, **kwargs: Any) -> Any:
            result, index = forward(*args, **kwargs), next(calls)
            spikes, potentials[index] = tree_leaves(result)[0], neuron.mem
            counts[index] = counts.get(index, 0) + (spikes != 0)
            return result

        result = findings.subject.run(batch, findings.steps, count)
        flat = (
            [v.reshape(len(v), -1).float().cpu() for v in own.values()]
            for own in (counts, potentials)
        )
        return Truth(
            next(flat), next(flat), _arranged(result, findings.results.returned, findings.steps)
        )

    parts = zip(*map(watched, batches), strict=True)
    return Truth(*([*map(torch.cat, zip(*each, strict=True))] for each in parts))


def check_reading(truth: Truth, findings: Findings, activity: dict[int, Firing]) -> None:
    """A layer is judged on the examples in which no spike before it fell another way by chance."""
    exact, escape = torch.ones(len(truth.counts[0]), dtype=torch.bool), findings.seen.tape.escape
    for index, population in enumerate(findings.populations):
        dynamics, observed = population.dynamics, findings.seen.populations[population.observed]
        if dynamics.threshold.isinf().all() and observed.dynamics.threshold.isfinite().any():
            continue  # a synaptic current
        theirs, ours = truth.counts[population.observed], activity[index].rates * findings.steps
        same = theirs.eq(ours.flatten(1).round()).all(1)
        if dynamics.reset == "none":
            theirs, ours = truth.potentials[population.observed], activity[index].last
        errors = (theirs - ours.flatten(1)).abs().sum(1) / theirs.abs().sum(1).clamp(min=1e-3)
        if exact.float().mean() >= 0.25 and errors[exact].quantile(0.6) > _MISREAD:
            cause = f"depend on {escape}" if escape else "start away from rest, or change with time"
            raise UserError(
                f"{population.name} does not respond as its weights and constants say, even before "
                f"any rounding. Does its current or its state {cause}? Does the neuron have "
                "equations of its own?"
            )
        exact &= same


def check_circuit(
    circuit: Circuit, truth: Truth, populations: list[Population], inputs: Tensor, tolerance: float
) -> str:
    """The report. `inputs` are as the model takes them."""
    (encoder, readout), layers = converted_parts(circuit), range(len(circuit.layers))
    steps = circuit.steps if encoder.time_axis is None else inputs.shape[encoder.time_axis]
    found, counts = call(_counting(circuit), inputs, make_executor(), most_clipped=np.inf)
    ours, width = _arranged(found, readout.returned, steps), max(len(p.name) for p in populations)
    lines, errors = [f"Layer  {'Module':{width}}  Float rate  Circuit rate  Counts differ by"], {}
    for index in (n for n in layers if circuit.layers[n].neurons.threshold is not None):
        name, theirs = populations[index].name, truth.counts[populations[index].observed]
        errors[name] = float((theirs - counts[index]).abs().sum() / theirs.sum().clamp(min=1))
        rates = f"{theirs.mean() / steps:10.2%}  {counts[index].mean() / steps:12.2%}"
        lines.append(f"{index + 1:5}  {name:{width}}  {rates}  {errors[name]:16.2%}")
    apart = [*map(_distance, truth.tensors, ours)]
    lines.append(f"The outputs differ by {', '.join(f'{each:.2%}' for each in apart)}.")
    faulty = not max(apart) <= tolerance
    if (scored := readout.scored) is not None:
        same, ties, other = _classes(readout, truth.tensors[scored], ours[scored])
        faulty |= other > max(1, tolerance / 3 * len(ours[0]))
        lines.append(f"The same class for {same} of {len(ours[0])} examples. Near-ties: {ties}.")
    if faulty:
        worst = max(errors.values(), default=0)
        first = next((name for name in errors if errors[name] >= worst / 3), "the readout")
        raise UserError(
            f"The circuit is too far from the model, first in {first}, whose spike counts differ "
            f"by {errors.get(first, 0):.0%}. {' '.join(lines[len(errors) + 1 :])} The layer may "
            "have weights of very different sizes, or be chaotic. To accept this, raise tolerance= "
            f"from {tolerance:g}."
        )
    if not encoder.any_length:
        lines.append(f"The number of steps is fixed at {steps}.")
    elif encoder.longest:
        lines.append(f"An input may have at most {encoder.longest} steps.")
    return "\n".join(lines)


def check_alive(tensors: list[Tensor], examples: Tensor, counts: dict[str, Tensor]) -> None:
    """An output that never changes would agree with any circuit that is as dead."""
    varied = bool((examples != examples[:1]).any())
    if not any((each != (each[:1] if varied else 0)).any() for each in tensors):
        silent = next((f": {name} never fires" for name in counts if not counts[name].any()), "")
        raise UserError(
            f"The model's output is silent, or the same for all examples{silent}. Are its trained "
            "weights loaded, and the examples in its units? For a NIR graph, check dt and decay."
        )


def _counting(circuit: Circuit) -> Circuit:
    """Without noise. It returns what it did, and then each layer's spike counts."""
    (_, readout), graph = converted_parts(circuit), circuit.graph
    own, first, zero = len(readout.returned), len(graph.outputs), np.zeros(1, np.float32)
    counts = tuple(
        Returned((Term(first + n, zero + 1, "sum"),), (prod(graph.layers[n].shape),), zero, zero)
        for n in range(len(graph.layers))
    )
    nesting = f'["list", [{readout.nesting}, ["list", {[*range(own, own + len(counts))]}]]]'
    outputs = [*graph.outputs, *(Output(n, "spikes") for n in range(len(counts)))]
    readout = ModelReadout(readout.returned + counts, nesting)
    circuit = replace(circuit, graph=graph.reading(outputs), readout=readout)
    return circuit.with_layers(replace(layer, noise=Noise()) for layer in circuit.layers)


def _arranged(result: Any, returned: Sequence[Returned], steps: int) -> list[Tensor]:
    tensors = []
    for tensor, each in zip(flattened(result, steps)[0], returned, strict=True):
        tensor = (torch.stack(tensor) if isinstance(tensor, list) else tensor).float().cpu()
        if each.time_axis is None:
            tensor = tensor.movedim(each.batch_axis, 0)[:, None]
        else:
            tensor = tensor.movedim((each.batch_axis, each.time_axis), (0, 1))
        tensors.append(tensor.reshape(*tensor.shape[:2], -1))
    return tensors


def _distance(theirs: Tensor, ours: Tensor) -> float:
    """The mean difference, as a share of how far the model's values lie from each feature's."""
    spans = (theirs - ours).tensor_split(max(theirs.shape[1] // _SPAN, 1), 1)
    difference = torch.stack([span.mean(1).abs().mean() for span in spans]).mean()
    spread = (theirs - theirs.mean((0, 1))).abs().mean() or theirs.abs().mean() or 1
    return float(difference / spread)


def _classes(readout: ModelReadout, theirs: Tensor, ours: Tensor) -> tuple[int, int, int]:
    """How many examples get the same class, another that the model nearly chose, and any other."""
    theirs, ours = (s.sum(1).unflatten(1, (-1, readout.population)).sum(2) for s in (theirs, ours))
    same, best = theirs.argmax(1) == ours.argmax(1), theirs.amax(1)
    lead = best - theirs.gather(1, ours.argmax(1, keepdim=True))[:, 0]
    margin = _NEAR_TIE * float((best - theirs.mean(1)).mean())
    near = lead <= (max(margin, 1) if theirs.eq(theirs.round()).all() else margin)  # or one spike
    return int(same.sum()), int((near & ~same).sum()), int((~near).sum())
