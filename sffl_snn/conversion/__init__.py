"""A user's own snnTorch model, a NIR graph or a lava-dl file, as a Circuit.

A model is watched as it runs (`reading`), which gives a float network (`network`). That is rounded
(`rounding`), and both are compared with the model itself (`check`). A NIR graph first becomes a
model. A lava-dl file holds integers already.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.circuit.returns import ModelReadout
from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT
from sffl_chip.graph.parts import Reset
from sffl_chip.graph.ranges import MAX_STEPS
from sffl_snn.conversion.check import check_alive, check_circuit, check_reading, truth_of
from sffl_snn.conversion.firing import measure
from sffl_snn.conversion.inputs import as_examples, fit_encoder, with_pixels
from sffl_snn.conversion.reading import Findings, read_model
from sffl_snn.conversion.rounding import Rounding
from sffl_snn.conversion.subject import default_dtype
from sffl_snn.module import SpikingClassifier
from sffl_snn.module.rounding import from_module

_EXAMPLES, _NEURONS = 256, 2**23  # at most, for the check: inputs, and their neurons in all
_NEURON_STEPS_AT_ONCE = 2**26


def convert(
    module: Any,
    examples: Any,
    *,
    time_axis: int | None = None,
    steps: int | None = None,
    classes: Sequence[str] | None = None,
    scores: int | None = None,
    pixels: Any = None,
    stock: bool = False,
    tolerance: float = 0.25,
    dt: float | None = None,
    reset: Reset | None = None,
    decay: str | None = None,
    spikes_per_step: int | None = None,
    show: Callable[[str], None] = print,
) -> Circuit:
    """Round a trained network to a Circuit, check it against the network, and report how close.

    `module` is a torch module with snnTorch's neurons, a NIR graph or file, or a `.net` file of
    lava-dl: see docs/convert.md. It is taken in evaluation mode, and left as it was. `examples` are
    one batch, just as it takes them, and `time_axis` says where time is in them. A model of one
    step is run over that axis, or shown a still input for `steps` steps.

    For `evaluate` and `predict`, `classes` names the classes, `scores` says which of the returned
    tensors scores them, and `pixels` gives the model's values for (black, white). `stock` keeps to
    what Lava's own processes can express, or refuses. `tolerance` is how far the outputs may differ
    from the model's. `dt`, `reset`, `decay` and `spikes_per_step` state what a NIR graph leaves
    open. `show` gets the report.
    """
    if isinstance(module, SpikingClassifier):
        circuit, report = from_module(module, torch.as_tensor(examples), tolerance)
        show(report)
        return circuit
    if steps is not None and steps not in range(1, MAX_STEPS + 1):
        raise UserError(f"The number of steps is {steps!r}; the limit is 1 to {MAX_STEPS}.")
    steps, (examples, time_axis) = steps and int(steps), as_examples(examples, time_axis)
    stated = {"dt": dt, "reset": reset, "decay": decay, "spikes_per_step": spikes_per_step}
    is_net = isinstance(module, str | os.PathLike) and Path(module).suffix == ".net"
    if (is_net or isinstance(module, nn.Module)) and any(v is not None for v in stated.values()):
        raise UserError(f"{', '.join(stated)} are for NIR graphs: other networks state their own.")
    with torch.random.fork_rng([]), torch.inference_mode(False), torch.no_grad(), default_dtype():
        torch.default_generator.manual_seed(0)
        if is_net:
            from sffl_snn.conversion.lava_dl import from_lava_dl

            circuit, report = from_lava_dl(Path(module).expanduser(), examples, time_axis, steps)
            circuit = _with_classes(circuit, classes, 0)
        else:
            if not isinstance(module, nn.Module):
                from sffl_snn.conversion.from_nir import from_nir

                module = from_nir(module, tuple(examples.shape[2:]), **stated)  # type: ignore[arg-type]
            module = getattr(module, "_orig_mod", module)  # from within torch.compile
            findings = read_model(module, examples, time_axis, steps)
            circuit, report = _rounded(findings, examples, classes, scores, stock, tolerance)
    if pixels is not None:
        circuit = replace(circuit, encoder=with_pixels(circuit.encoder, pixels))  # type: ignore[arg-type]
    if stock:
        from sffl_chip.lava import check_stock

        check_stock(circuit, "Convert without stock=True.")
    show(report)
    return circuit


def _rounded(
    findings: Findings,
    examples: Tensor,
    classes: Sequence[str] | None,
    scores: int | None,
    stock: bool,
    tolerance: float,
) -> tuple[Circuit, str]:
    populations, topology, steps = findings.populations, findings.topology, findings.steps
    results, time_axis = findings.results, findings.subject.time_axis
    batches = _batches(findings, examples)
    truth = truth_of(findings, batches)
    some, names = torch.cat(batches), [each.name for each in findings.seen.populations]
    check_alive(truth.tensors, some, dict(zip(names, truth.counts, strict=True)))
    order, shape = slice(None) if topology.order is None else topology.order, topology.input_shape
    frames = [b.reshape(*b.shape[:2], -1)[..., order].unflatten(2, shape) for b in batches]
    activity = measure(populations, frames, steps)
    check_reading(truth, findings, activity)

    fed = [link for each in populations for link in each.links if link.source == INPUT]
    encoder = fit_encoder(examples, time_axis, shape, topology.order, fed)
    frames_kept = min(encoder.frames, MAX_STEPS) if findings.any_length else encoder.frames
    encoder = replace(encoder, any_length=findings.any_length, frames=frames_kept)
    places = [(findings.places[s], s.view in ("potential", "current")) for s in results.sources]
    probed = {place for place, potential in places if potential}
    varies = findings.any_length and time_axis is not None
    rounding = Rounding(populations, encoder, activity, probed, stock, steps if varies else None)
    encoder = replace(encoder, longest=rounding.longest)
    returned = tuple(rounding.returned(each, places) for each in results.returned)
    readout = ModelReadout(returned, results.nesting)
    circuit = Circuit(encoder, rounding.graph, readout, (), min(steps, MAX_STEPS))
    check_ranges(circuit)
    if scores is None:  # the only tensor; or neurons' spikes, if the others only go with them
        (first, probing), alone = places[0], len({s.population for s in results.sources}) == 1
        fires = not probing and populations[first].dynamics.reset != "none"
        scores = 0 if len(returned) == 1 or (alone and fires and truth.tensors[0].any()) else None
    circuit = _with_classes(circuit, classes, scores)
    inputs = some[:, 0] if time_axis is None else some.movedim(1, time_axis)
    return circuit, check_circuit(circuit, truth, populations, inputs, tolerance)


def _batches(findings: Findings, examples: Tensor) -> tuple[Tensor, ...]:
    """Some of the examples, spread evenly, in batches for which the model needs little memory."""
    if not findings.any_batch:
        return (examples,)
    neurons = sum(prod(each.shape) for each in findings.populations)
    count = min(len(examples), _EXAMPLES, max(_NEURONS // neurons, 8))
    chosen = torch.linspace(0, len(examples) - 1, count).round().long()
    at_once = _NEURON_STEPS_AT_ONCE // (neurons * findings.steps)
    return examples[chosen].tensor_split(max(len(chosen) // max(at_once, 2), 1))


def _with_classes(circuit: Circuit, classes: Sequence[str] | None, scores: int | None) -> Circuit:
    """Fewer classes than scores are a population code, as snnTorch's losses have it."""
    readout = circuit.readout
    assert isinstance(readout, ModelReadout)
    if scores not in (None, *range(len(readout.returned))):
        raise UserError(f"scores is {scores!r}; the limit is 0 to {len(readout.returned) - 1}.")
    features = () if scores is None else readout.returned[scores].features
    size = prod(features)
    if classes is None and (size < 2 or size > max(features)):
        return circuit
    if scores is None:
        raise UserError("Say which of the model's tensors scores the classes, with scores=N.")
    names = tuple(map(str, range(size) if classes is None else classes))
    if not names or len(names) != len(set(names)) or size % len(names):
        raise UserError(f"The network has {size} outputs: give a different class name for each.")
    readout = replace(readout, scored=scores, population=size // len(names))
    return replace(circuit, readout=readout, classes=names)
