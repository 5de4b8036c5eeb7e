"""How far a converted circuit's firing is from that of the float network. Both run quietly."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import snntorch
import torch
from torch import Tensor, nn

from sffl_chip.circuit import Circuit, Noise
from sffl_snn.conversion.inputs import some_images
from sffl_snn.engine import make_engine
from sffl_snn.model.blocks import NeuronBlock, RateBlock, SpikingBlock
from sffl_snn.model.neuron import NoisyLIF

_EXAMPLES = 128
_VALUES_AT_ONCE = 2**22  # of a layer's currents, over a window


@dataclass(frozen=True, eq=False)
class Fidelity:
    """Arrays have one value for each layer."""

    names: list[str]  # of the modules that hold the neurons
    float_rates: np.ndarray  # spikes for each neuron and step
    circuit_rates: np.ndarray
    errors: np.ndarray  # Σ |difference of a neuron's count| / Σ float counts
    same_class: int  # how many examples both give the same class
    examples: int

    def __str__(self) -> str:
        width = max(map(len, self.names))
        lines = [f"Layer  {'Module':{width}}  Float rate  Circuit rate  Counts differ by"]
        rows = zip(self.names, self.float_rates, self.circuit_rates, self.errors, strict=True)
        for number, (name, theirs, ours, error) in enumerate(rows, 1):
            lines.append(f"{number:5}  {name:{width}}  {theirs:10.2%}  {ours:12.2%}  {error:16.2%}")
        lines.append(f"The same class for {self.same_class} of {self.examples} examples.")
        return "\n".join(lines)


@torch.no_grad()
def measure_fidelity(
    modules: dict[str, nn.Module], circuit: Circuit, examples: np.ndarray
) -> Fidelity:
    """On at most 128 of the `examples`, spread evenly."""
    examples, images = some_images(examples, circuit.encoder, _EXAMPLES)
    quiet = replace(circuit, layers=tuple(replace(each, noise=Noise()) for each in circuit.layers))
    widest = max(int(np.prod(layer.current_shape)) for layer in circuit.layers)
    size, engine = max(1, _VALUES_AT_ONCE // (widest * circuit.steps)), make_engine()
    totals, same = np.zeros((len(circuit.layers), 4)), 0
    for start in range(0, len(examples), size):
        trace = engine.trace(quiet, images[start : start + size], seed=0, trials=1)
        counts, scores = _run(modules, examples[start : start + size], circuit.steps)
        for total, theirs, *both in zip(
            totals, counts.values(), trace.spikes, trace.outputs, strict=True
        ):
            pooled = both[0][0, :, 0].size != theirs.size  # a block shows only its pooled spikes
            ours = both[pooled][0].sum(1).reshape(theirs.shape)
            total += theirs.sum(), ours.sum(), np.abs(ours - theirs).sum(), theirs.size
        ours = circuit.readout.scores(trace.sums, circuit.steps)
        same += int(np.sum(ours.argmax(1) == scores.argmax(1)))
    theirs, ours, apart, neurons = totals.T
    rates = theirs / neurons / circuit.steps, ours / neurons / circuit.steps
    return Fidelity(list(counts), *rates, apart / theirs.clip(min=1), same, len(examples))


def _run(
    modules: dict[str, nn.Module], batch: np.ndarray, steps: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Each spiking module's counts, and the summed output, all [image, feature]."""
    like = next((p for module in modules.values() for p in module.parameters()), torch.zeros(0))
    signal, counts = torch.tensor(batch).to(like)[None], {}  # one step stands for all, while it can
    for name, module in modules.items():
        with _quiet(module):
            signal = _window(module, signal, steps)
        if isinstance(module, snntorch.Leaky | NeuronBlock):
            spikes = signal if isinstance(module, NeuronBlock) else signal != 0
            counts[name] = spikes.sum(0).flatten(1).float().cpu().numpy()
    return counts, signal.sum(0).flatten(1).float().cpu().numpy()


def _window(module: Any, signal: Tensor, steps: int) -> Tensor:
    """[step, image, ...] in and out."""
    whole = signal.expand(steps, *signal.shape[1:])
    if isinstance(module, snntorch.Leaky):
        module.reset_mem()
        outputs = map(module, whole)
        return torch.stack([each[0] if isinstance(each, tuple) else each for each in outputs])
    if isinstance(module, SpikingBlock):
        return module(whole)
    if isinstance(module, RateBlock):
        return module(signal.mean(0)).expand(steps, -1, -1, -1, -1)
    return module(signal.flatten(0, 1)).unflatten(0, signal.shape[:2])


@contextmanager
def _quiet(module: nn.Module) -> Iterator[None]:
    """In evaluation mode and without noise, and afterwards as it was."""
    attributes, buffers = dict(vars(module)), dict(module._buffers)
    module.training = False
    if isinstance(module, NoisyLIF | NeuronBlock):
        module.phase = module.membrane = 0.0
    try:
        yield
    finally:
        vars(module).update(attributes)
        module._buffers.update(buffers)
