"""The noisy neuron, for anyone's snnTorch network."""

import weakref
from typing import Any

import snntorch
import torch
from torch import Tensor


class NoisyLIF(snntorch.Leaky):
    """A leaky integrate-and-fire neuron whose noise moves its spikes in time.

    v ← β·v + input + ξ;  spike = v > θ;  v ← 0 where it spiked, in the same step.

    ξ is uniform with a standard deviation of `membrane`·θ. The first step of a window adds
    a phase, uniform in [0, `phase`·θ). A window starts when the state is reset, by
    `snntorch.utils.reset`, `reset_mem` or a `mem` of zeros. Noise comes from torch's generator,
    in evaluation mode too. Other arguments are those of `snntorch.Leaky`, but for the reset's.
    """

    mem: Tensor

    def __init__(
        self, beta: float = 1.0, *, phase: float = 1.0, membrane: float = 0.2, **leaky: Any
    ) -> None:
        super().__init__(beta, reset_mechanism="zero", reset_delay=False, **leaky)
        self.phase, self.membrane = phase, membrane
        self._left: Tensor | None = None  # the state as the last step left it
        self._register_weakly()

    def forward(self, input_: Tensor, mem: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        mem = self.mem if mem is None else mem
        # snnTorch's resets swap the state for zeros and call nothing of ours.
        first = mem.shape != input_.shape or (mem is not self._left and not mem.any())
        spikes, self.mem = self.advance(input_, torch.zeros_like(input_) if first else mem, first)
        self._left = self.mem
        return spikes if self.init_hidden and not self.output else (spikes, self.mem)

    def advance(self, current: Tensor, potential: Tensor, first: bool) -> tuple[Tensor, Tensor]:
        """One step: the spikes and the new potential."""
        potential = self.beta.clamp(0, 1) * potential + current
        if first and self.phase:
            potential = potential + torch.rand_like(current) * (self.phase * self.threshold)
        if self.membrane:
            reach = 3**0.5 * self.membrane
            potential = (
                potential + torch.empty_like(current).uniform_(-reach, reach) * self.threshold
            )
        if self.state_quant:
            potential = self.state_quant(potential)
        spikes = (
            self.fire_inhibition(len(potential), potential)
            if self.inhibition
            else self.fire(potential)
        )
        return spikes, potential.masked_fill(spikes.detach() != 0, 0)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_left": None}  # its graph could not be copied

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._register_weakly()  # so that copies are reset too

    def _register_weakly(self) -> None:
        """snnTorch's list of neurons would keep this one, and its state, alive for ever."""
        _unregister(self)
        proxy = weakref.proxy(self)
        snntorch.SpikingNeuron.instances.append(proxy)
        weakref.finalize(self, _unregister, proxy)


def _unregister(entry: object) -> None:
    # A new list, because a neuron can be collected while snnTorch walks the old one.
    neurons = snntorch.SpikingNeuron
    neurons.instances = [other for other in neurons.instances if other is not entry]
