"""The noisy neuron, for anyone's snnTorch network."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import snntorch
import torch
from snntorch.surrogate import ATan
from torch import Tensor, nn


class NoisyLIF(snntorch.Leaky):
    """A leaky integrate-and-fire neuron whose noise moves its spikes in time.

    v ← β·v + input + ξ;  spike = v > θ;  v ← 0 where it spiked, in the same step.

    ξ is uniform with a standard deviation of `membrane`·θ. The first step of a window adds
    a phase, uniform in [0, `phase`·θ). Between windows the potential `mem` is empty: `reset`,
    `reset_mem` and `snntorch.utils.reset` make it so. Noise comes from torch's generator, in
    evaluation mode too. Other arguments are those of `snntorch.Leaky`, but for the reset's.
    """

    mem: Tensor

    def __init__(
        self, beta: float = 1.0, *, phase: float = 1.0, membrane: float = 0.2, **leaky: Any
    ) -> None:
        leaky["spike_grad"] = leaky.get("spike_grad") or _spike
        super().__init__(beta, reset_mechanism="zero", reset_delay=False, **leaky)
        self.phase = phase
        self.membrane = membrane
        _Listed.enter(self)

    def reset_mem(self) -> Tensor:
        self.mem = self.mem.new_empty(0)
        return self.mem

    def forward(self, input_: Tensor, mem: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        mem = self.mem if mem is None else mem
        first = mem.shape != input_.shape
        spikes, self.mem = self.advance(input_, torch.zeros_like(input_) if first else mem, first)
        return spikes if self.init_hidden and not self.output else (spikes, self.mem)

    def advance(self, current: Tensor, potential: Tensor, first: bool) -> tuple[Tensor, Tensor]:
        """One step, which may be the `first` of a window: the spikes and the new potential."""
        potential = self.beta.clamp(0, 1) * potential + current
        if first and self.phase:
            potential = potential + torch.rand_like(potential) * (self.phase * self.threshold)
        if self.membrane:
            reach = 3**0.5 * self.membrane  # of a uniform draw with this standard deviation
            noise = torch.empty_like(potential).uniform_(-reach, reach)
            potential = potential + noise * self.threshold
        if self.state_quant:
            potential = self.state_quant(potential)
        if self.inhibition:
            spikes = self.fire_inhibition(len(potential), potential)
        else:
            spikes = self.fire(potential)
        return spikes.to(potential.dtype), potential.masked_fill(spikes.detach() != 0, 0)

    def window(self, currents: Iterable[Tensor]) -> Iterator[Tensor]:
        """Each step's spikes in a new window, for currents [step, ...]. It keeps no potential."""
        potential = self.reset_mem()
        for current in currents:
            spikes, potential = self(current, potential)
            yield spikes
        self.reset_mem()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_buffers": self._buffers | {"mem": self.mem.detach()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _Listed.enter(self)


def reset(network: nn.Module) -> None:
    """Start a new window in each snnTorch neuron of `network`, however nested, and in no other."""
    for module in network.modules():
        if hasattr(module, "reset_mem"):
            module.reset_mem()  # type: ignore[operator]


def _spike(excess: Tensor) -> Tensor:
    """snnTorch's default surrogate, as a function that can be pickled."""
    return ATan.apply(excess, 2.0)


class _Listed(snntorch.Leaky):
    """Stands for a neuron in snnTorch's list of all neurons, which would keep it alive for ever.

    snnTorch resets a listed neuron by assigning its `mem`, and detaches it by reading that.
    """

    def __init__(self, neuron: NoisyLIF) -> None:
        self.__dict__["neuron"] = weakref.ref(neuron)

    @classmethod
    def enter(cls, neuron: NoisyLIF) -> None:
        """The dead leave the list only here, so that it never shrinks while snnTorch walks it."""

        def stays(entry: Any) -> bool:
            is_dead = isinstance(entry, cls) and entry.neuron() is None
            return entry is not neuron and not is_dead

        others = filter(stays, snntorch.SpikingNeuron.instances)
        snntorch.SpikingNeuron.instances = [cls(neuron), *others]

    @property
    def mem(self) -> Tensor:
        neuron = self.neuron()
        return torch.empty(0) if neuron is None else neuron.mem

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "mem" and (neuron := self.neuron()) is not None:
            neuron.reset_mem()
