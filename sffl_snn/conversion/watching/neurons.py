"""The kinds of neuron that convert: their constants, and how their modules are called."""

from collections.abc import Callable
from typing import Any

import snntorch
import torch
from torch import Tensor, nn

from sffl_chip.errors import UserError
from sffl_chip.graph.parts import Reset
from sffl_snn.conversion.network import ZERO, Dynamics, FloatState
from sffl_snn.model.blocks import NeuronBlock
from sffl_snn.model.levels import NoiseLevels
from sffl_snn.model.neuron import NoisyLIF

_KINDS = snntorch.Leaky, snntorch.Synaptic, snntorch.RLeaky, snntorch.RSynaptic, snntorch.Lapicque


class FloatNeurons(nn.Module):
    """Neurons of any `Dynamics`, called as snnTorch's are with `init_hidden`."""

    def __init__(self, dynamics: Dynamics, kind: str = "") -> None:
        super().__init__()
        self.dynamics = dynamics
        self.kind = kind
        self.reset_mem()

    def _get_name(self) -> str:
        return self.kind

    def reset_mem(self) -> None:
        self.state = FloatState()
        self.mem = ZERO

    def forward(self, current: Tensor) -> Tensor:
        self.state = self.dynamics.step(self.state, current)
        self.mem = self.state.potential.clone()
        return self.state.spikes


def is_neuron(module: nn.Module) -> bool:
    return isinstance(module, FloatNeurons | snntorch.SpikingNeuron | snntorch.LeakyParallel)


def has_synaptic_current(neuron: nn.Module) -> bool:
    return isinstance(neuron, snntorch.Synaptic | snntorch.RSynaptic)


def is_recurrent(neuron: nn.Module) -> bool:
    return isinstance(neuron, snntorch.RLeaky | snntorch.RSynaptic)


def check_kind(neuron: nn.Module, name: str) -> None:
    if isinstance(neuron, snntorch.LeakyParallel):
        raise UserError(
            f"{name} cannot be converted: it rectifies its potential and never resets it, which a "
            "circuit's neurons cannot. Train with nn.Linear and snntorch.Leaky in its place."
        )
    if not isinstance(neuron, (FloatNeurons, *_KINDS)) or type(neuron).__name__ == "DeltaLeaky":
        kinds = ", ".join(kind.__name__ for kind in _KINDS)
        raise UserError(f"{name} cannot be converted. Of snnTorch's neurons, these can: {kinds}.")


def dynamics_of(neuron: Any, name: str) -> Dynamics:
    if isinstance(neuron, FloatNeurons):
        return neuron.dynamics
    if neuron.inhibition:
        raise UserError(f"{name} lets only one neuron fire. Train it with inhibition=False.")
    if neuron.state_quant:
        raise UserError(f"{name} rounds its potential its own way. Set its state_quant to False.")

    threshold = _floats(neuron.threshold)
    alpha = _floats(neuron.alpha).clamp(0, 1) if has_synaptic_current(neuron) else ZERO
    beta = _floats(neuron.beta).clamp(0, 1)
    if isinstance(neuron, snntorch.Lapicque):
        beta = 1 - _floats(neuron.time_step / (neuron.R * neuron.C))
    if (beta + alpha + threshold).isnan().any():
        raise UserError(f"{name} has a constant that is NaN.")
    if threshold.min() <= 0:
        raise UserError(f"{name} has a threshold of 0 or less. Keep thresholds positive.")
    if beta.min() < 0:
        raise UserError(f"{name} has a time step longer than R·C.")

    noise = NoiseLevels()
    if isinstance(neuron, NoisyLIF):
        noise = NoiseLevels(neuron.phase, neuron.membrane)
    # RSynaptic ignores its reset_delay.
    delayed = getattr(neuron, "reset_delay", True) or isinstance(neuron, snntorch.RSynaptic)
    reset = _reset(neuron, delayed)
    return Dynamics(beta, threshold, reset, alpha, noise=noise, shows_reset=not delayed)


def _reset(neuron: Any, delayed: bool) -> Reset:
    """By the function that runs: setting `reset_mechanism` later does not change that."""
    function = neuron.state_function.__name__
    if function == "_base_sub":
        return "subtract_delayed" if delayed else "subtract_ahead"
    if function == "_base_zero":  # a late Leaky still resets before it takes its input
        return "zero_delayed" if delayed and not isinstance(neuron, snntorch.Leaky) else "zero"
    return "none"


def current_into(neuron: Any, given: Tensor, own_spikes: Tensor | None) -> Tensor:
    """All that joins the neurons' current in a step. `own_spikes` are of the step before."""
    if isinstance(neuron, snntorch.Lapicque):
        return given * (neuron.time_step / neuron.C)
    if is_recurrent(neuron):
        silence = torch.zeros_like(given)
        return given + neuron.recurrent(silence if own_spikes is None else own_spikes)
    return given


def held_state(neuron: Any) -> list[Tensor]:
    """What the module keeps for its next step."""
    state = [neuron.mem]
    if has_synaptic_current(neuron):
        state.append(neuron.syn)
    if is_recurrent(neuron):
        state.append(neuron.spk)
    return state


def synaptic_current(neuron: Any) -> Tensor | None:
    """After a step, if the neurons have one that lingers."""
    if isinstance(neuron, FloatNeurons):
        return neuron.state.current if neuron.dynamics.alpha.any() else None
    return neuron.syn if has_synaptic_current(neuron) else None


def stepwise(block: NeuronBlock) -> tuple[FloatNeurons, Callable[[Tensor], Tensor]]:
    """The neurons of one of our blocks, and a `forward` that takes them through one step."""
    beta = torch.tensor(1 - block.leak)
    noise = NoiseLevels(block.neuron.phase, block.neuron.membrane)
    neurons = FloatNeurons(Dynamics(beta, torch.ones(()), "zero", noise=noise, shows_reset=True))
    return neurons, lambda inputs: block.max_pool(neurons(block.drive(inputs)))


def _floats(values: Tensor) -> Tensor:
    return values.detach().cpu().float()
