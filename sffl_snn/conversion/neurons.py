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
        self.dynamics, self.kind, self.cell = dynamics, kind, FloatState()

    def _get_name(self) -> str:
        return self.kind

    def reset_mem(self) -> None:
        self.cell = FloatState()

    def forward(self, current: Tensor) -> Tensor:
        self.cell = self.dynamics.step(self.cell, current)
        self.mem = self.cell.reached.clone()
        return self.cell.spikes


def is_neuron(module: nn.Module) -> bool:
    return isinstance(module, FloatNeurons | snntorch.SpikingNeuron)


def dynamics_of(neuron: Any, name: str) -> Dynamics:
    if isinstance(neuron, FloatNeurons):
        return neuron.dynamics
    if not isinstance(neuron, _KINDS) or type(neuron).__name__ == "DeltaLeaky":
        kinds = ", ".join(kind.__name__ for kind in _KINDS)
        raise UserError(f"{name} cannot be converted. Of snnTorch's neurons, these can: {kinds}.")
    beta, threshold = _floats(neuron.beta).clamp(0, 1), _floats(neuron.threshold)
    alpha = _floats(getattr(neuron, "alpha", ZERO)).clamp(0, 1)
    if isinstance(neuron, snntorch.Lapicque):
        beta = 1 - _floats(neuron.time_step / (neuron.R * neuron.C))
    for faulty, reason in (
        (neuron.inhibition, "lets only one neuron fire. Train it with inhibition=False."),
        (neuron.state_quant, "rounds its potential its own way. Set its state_quant to False."),
        ((beta + alpha + threshold).isnan().any(), "has a constant that is NaN."),
        (threshold.min() <= 0, "has a threshold of 0 or less. Keep thresholds positive."),
        (beta.min() < 0, "has a time step longer than R·C."),
    ):
        if faulty:
            raise UserError(f"{name} {reason}")
    noisy = isinstance(neuron, NoisyLIF)
    noise = NoiseLevels(neuron.phase, neuron.membrane) if noisy else NoiseLevels()
    # RSynaptic ignores reset_delay.
    at_once = not (getattr(neuron, "reset_delay", True) or isinstance(neuron, snntorch.RSynaptic))
    return Dynamics(
        beta, threshold, _reset(neuron, at_once), alpha, noise=noise, shows_reset=at_once
    )


def _reset(neuron: Any, at_once: bool) -> Reset:
    """By the function that runs: setting `reset_mechanism` later does not change that."""
    function = neuron.state_function.__name__
    if function == "_base_sub":
        return "subtract_ahead" if at_once else "subtract_delayed"
    if function == "_base_zero":
        return "zero" if at_once or isinstance(neuron, snntorch.Leaky) else "zero_delayed"
    return "none"


def current_of(neuron: Any, given: Tensor, spikes: Tensor | None) -> Tensor:
    """All that joins the neurons' current in a step. `spikes` are their own of the step before."""
    if isinstance(neuron, snntorch.Lapicque):
        return given * (neuron.time_step / neuron.C)
    if isinstance(neuron, snntorch.RLeaky | snntorch.RSynaptic):
        return given + neuron.recurrent(torch.zeros_like(given) if spikes is None else spikes)
    return given


def stepwise(block: NeuronBlock) -> tuple[FloatNeurons, Callable[[Tensor], Tensor]]:
    """The neurons of one of our blocks, and a `forward` that takes them through one step."""
    beta, noise = (
        torch.tensor(1 - block.leak),
        NoiseLevels(block.neuron.phase, block.neuron.membrane),
    )
    cells = FloatNeurons(Dynamics(beta, torch.ones(()), "zero", noise=noise))
    return cells, lambda inputs: block.max_pool(cells(block.drive(inputs)))


def _floats(values: Tensor) -> Tensor:
    return values.detach().cpu().float()
