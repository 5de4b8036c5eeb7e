"""A user's own snnTorch model, a NIR graph or a lava-dl file, as a Circuit.

`_through_the_stages` has the five stages. A NIR graph first becomes a module; a lava-dl file holds
integers already, and needs none of them.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.calling import converted_parts
from sffl_chip.errors import UserError
from sffl_chip.graph.parts import Reset
from sffl_chip.graph.ranges import MAX_STEPS
from sffl_snn.conversion.choosing import Chooser
from sffl_snn.conversion.classes import evident_scores, with_classes
from sffl_snn.conversion.examples import as_examples
from sffl_snn.conversion.probing import probe
from sffl_snn.conversion.reading import read_network
from sffl_snn.conversion.reference import run_on_examples
from sffl_snn.conversion.rounding.inputs import fit_encoder, with_pixels, with_recordings
from sffl_snn.conversion.watching import watch
from sffl_snn.conversion.watching.model import default_dtype
from sffl_snn.module import SpikingClassifier
from sffl_snn.module.rounding import from_module


class _Request(NamedTuple):
    """Arguments of `convert`. The examples are [input, frame, *features]."""

    examples: Tensor
    time_axis: int | None
    steps: int | None
    classes: Sequence[str] | None
    scores: int | None
    pixels: Any
    stock: bool
    tolerance: float


def convert(
    module: Any,
    examples: Any,
    *,
    time_axis: int | None = None,
    steps: int | None = None,
    classes: Sequence[str] | None = None,
    scores: int | None = None,
    pixels: Any = None,
    recordings: Any = None,
    stock: bool = False,
    tolerance: float = 0.25,
    dt: float | None = None,
    reset: Reset | Mapping[str, Reset] | None = None,
    decay: str | Mapping[str, str] | None = None,
    spikes_per_step: int | Mapping[str, int] | None = None,
    show: Callable[[str], None] = print,
) -> Circuit:
    """Round a trained network to a Circuit, check it against the network, and report how close.

    `module` is a torch module with snnTorch's neurons, a NIR graph or file, or a `.net` file of
    lava-dl: see docs/convert.md. It is taken in evaluation mode, and left as it was. `examples` are
    one batch, just as it takes them, and `time_axis` says where time is in them. A model of one
    step is run over that axis, or shown a still input for `steps` steps.

    For `evaluate` and `predict`, `classes` names the classes, and `scores` says which of the
    returned tensors scores them. The circuit takes files if `pixels` gives the model's values for
    (black, white), or if `recordings` is the data set of sound or events behind the examples.

    `stock` keeps to what Lava's own processes can express, or refuses. `tolerance` is how far the
    outputs may differ from the model's. `dt`, `reset`, `decay` and `spikes_per_step` state what a
    NIR graph leaves open; the last three may be dictionaries by node. `show` gets the report.
    """
    if isinstance(module, SpikingClassifier):  # from run.module(), which states all the rest
        circuit, report = from_module(module, torch.as_tensor(examples), tolerance)
        return _finished(circuit, report, stock, show)
    if steps is not None and steps not in range(1, MAX_STEPS + 1):
        raise UserError(f"The number of steps is {steps!r}; the limit is 1 to {MAX_STEPS}.")
    examples, time_axis = as_examples(examples, time_axis)
    steps = steps and int(steps)
    request = _Request(examples, time_axis, steps, classes, scores, pixels, stock, tolerance)
    for_nir = {"dt": dt, "reset": reset, "decay": decay, "spikes_per_step": spikes_per_step}
    stated = {name: value for name, value in for_nir.items() if value is not None}
    is_lava_dl = isinstance(module, str | os.PathLike) and Path(module).suffix == ".net"
    if stated and (is_lava_dl or isinstance(module, nn.Module)):
        raise UserError(f"{', '.join(for_nir)} are for NIR graphs: other networks state their own.")

    with torch.random.fork_rng([]), torch.inference_mode(False), torch.no_grad(), default_dtype():
        torch.default_generator.manual_seed(0)
        if is_lava_dl:
            circuit, report = _from_lava_dl(Path(module).expanduser(), request)
        elif isinstance(module, nn.Module):
            uncompiled = getattr(module, "_orig_mod", module)
            circuit, report = _through_the_stages(uncompiled, request)
        else:
            from sffl_snn.conversion.formats.nir import module_from_nir

            module = module_from_nir(module, examples.shape[2:], stated)
            circuit, report = _through_the_stages(module, request)

    if recordings is not None:
        encoder, _ = converted_parts(circuit)
        circuit = replace(circuit, encoder=with_recordings(encoder, recordings))
    return _finished(circuit, report, stock, show)


def _finished(circuit: Circuit, report: str, stock: bool, show: Callable[[str], None]) -> Circuit:
    if stock:
        from sffl_chip.lava import check_stock

        check_stock(circuit, "Convert without stock=True.")
    show(report)
    return circuit


def _through_the_stages(module: nn.Module, request: _Request) -> tuple[Circuit, str]:
    examples = request.examples
    observation = watch(module, examples, request.time_axis, request.steps)
    network = read_network(observation, request.steps)
    network = probe(network, observation)

    reference = run_on_examples(network, observation, examples)
    scores = evident_scores(network, reference) if request.scores is None else request.scores
    classify = partial(with_classes, classes=request.classes, scores=scores)
    encoder = fit_encoder(network, examples, request.time_axis, request.pixels)
    chooser = Chooser(network, reference, classify, request.stock)
    agreement = chooser.choose(encoder, request.tolerance)
    return agreement.circuit, agreement.report


def _from_lava_dl(path: Path, request: _Request) -> tuple[Circuit, str]:
    from sffl_snn.conversion.formats.lava_dl import circuit_from_lava_dl

    circuit, report = circuit_from_lava_dl(path, request.examples, request.time_axis, request.steps)
    if request.pixels is not None:
        encoder, _ = converted_parts(circuit)
        circuit = replace(circuit, encoder=with_pixels(encoder, request.pixels))
    return with_classes(circuit, request.classes, 0), report
