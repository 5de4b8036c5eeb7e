"""NIR's neurons, whose equations are in continuous time, over one step."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sffl_chip.errors import UserError
from sffl_snn.conversion.formats.nir_settings import BY_LIBRARY, NodeSettings
from sffl_snn.conversion.network import ZERO, Dynamics
from sffl_snn.conversion.watching.neurons import FloatNeurons

NEURON_KINDS = "I", "IF", "LI", "LIF", "CubaLI", "CubaLIF"
_SNNTORCH_STEP = 1e-4  # its exporter writes r = tau / this
_ONE = ZERO + 1


class _Step(NamedTuple):
    alpha: Tensor  # the share of the current that it keeps
    beta: Tensor  # and of the potential
    gain: Tensor  # of the input


class NirNeurons:
    """The potential starts at `v_reset`, and counts from there.

    A neuron that fires several times in a step becomes a copy for each spike, along the channels.
    """

    def __init__(self, node: Any, settings: NodeSettings) -> None:
        self.shape = np.shape(node.r)
        self._fires = hasattr(node, "v_threshold")
        rest = _field(node, "v_reset", ZERO)
        threshold = _field(node, "v_threshold", ZERO + torch.inf) - rest
        if threshold.min() <= 0:
            raise UserError(f"{settings.subject} has a threshold that is not above its v_reset.")
        if is_snntorchs(node):
            settings.setdefault("dt", _SNNTORCH_STEP)
            settings.setdefault("spikes_per_step", 1)
        alpha, beta, self._gain = _step(node, settings)
        drift = (1 - beta) * (_field(node, "v_leak", rest) - rest)
        if self._fires and (self._gain > 0).all():
            # Only spikes show. So the threshold may take the gain, and whole weights stay whole.
            threshold = threshold / self._gain
            drift = drift / self._gain
            self._gain = _ONE

        reset: Any = settings.require("reset") if self._fires else "none"
        self._copies = int(settings.require("spikes_per_step")) if reset == "subtract" else 1
        dynamics = Dynamics(beta, threshold, reset, alpha, drift)
        if self._copies > 1:
            dynamics = self._with_ranks(dynamics)
        self.module = FloatNeurons(dynamics, type(node).__name__)

    def __call__(self, inputs: Tensor) -> Tensor:
        """The numbers of spikes, or the potentials of neurons that do not fire."""
        if prod(self.shape) == inputs[0].numel() > 1:
            inputs = inputs.reshape(-1, *self.shape)
        current = inputs * self._gain
        if self._copies > 1:
            spikes = self.module(torch.cat([current] * self._copies, dim=1))
            return spikes.unflatten(1, (self._copies, -1)).sum(1)
        spikes = self.module(current)
        return spikes if self._fires else self.module.mem

    def _with_ranks(self, one: Dynamics) -> Dynamics:
        shape = self.shape or (1,)

        def copied(values: Tensor) -> Tensor:
            return torch.cat([values.expand(shape)] * self._copies)

        ranks = torch.cat([torch.full(shape, rank + 1.0) for rank in range(self._copies)])
        beta, threshold, alpha, drift = map(copied, (one.beta, one.threshold, one.alpha, one.drift))
        return Dynamics(beta, threshold, one.reset, alpha, drift, ranks)


def is_snntorchs(node: Any) -> bool:
    tau = _membrane_tau(node)
    r = floats(node.r)
    return tau is not None and bool((r != 1).any()) and torch.allclose(tau, r * _SNNTORCH_STEP)


def floats(values: Any) -> Tensor:
    if isinstance(values, Tensor):  # as in a graph that Rockpool has just made
        return values.detach().cpu().float()
    return torch.tensor(np.array(values), dtype=torch.float32)


def _step(node: Any, settings: NodeSettings) -> _Step:
    r = floats(node.r)
    unit_gain = bool((r == 1).all())
    tau = _membrane_tau(node)
    if tau is None:  # most libraries write r = 1 for a gain of 1, whatever their step
        return _Step(ZERO, _ONE, r if unit_gain else r * settings.require("dt"))
    return _leaky_step(node, r, tau, settings)


def _leaky_step(node: Any, r: Tensor, tau: Tensor, settings: NodeSettings) -> _Step:
    unit_gain = bool((r == 1).all())
    dt = settings.require("dt")
    has_synapse = hasattr(node, "tau_syn")
    input_weight = _field(node, "w_in", _ONE)
    lost = dt / tau
    current_lost = dt / floats(node.tau_syn) if has_synapse else _ONE

    is_rockpools = not unit_gain and torch.allclose(r * lost, (-lost).exp())
    if is_rockpools and "decay" not in settings:  # its input decays in the step of its arrival
        beta = (-lost).exp()
        alpha = (-current_lost).exp() if has_synapse else ZERO
        return _Step(alpha, beta, alpha if has_synapse else beta)

    # Sinabs and Norse write gains of 1 whatever their neurons do.
    is_open = unit_gain and (bool((input_weight == 1).all()) if has_synapse else dt == 1)
    decay = settings.require("decay") if is_open else settings.get("decay", "euler")
    if decay.startswith("exact"):
        lost = 1 - (-lost).exp()
        current_lost = 1 - (-current_lost).exp() if has_synapse else _ONE
    if max(lost.max(), current_lost.max()) > 1 + 1e-5:
        raise UserError(f"{settings.subject} has a tau below dt = {dt:g}. {BY_LIBRARY}")

    # snnTorch writes no leak as infinite tau and r; and a beta above 1, which it clamps, as it is.
    gain = r if decay == "exact_unscaled" else (r * lost).nan_to_num(1.0)
    if not decay.endswith("unscaled"):
        gain = gain * (input_weight * current_lost).nan_to_num(1.0)
    return _Step((1 - current_lost).clamp(0, 1), (1 - lost).clamp(0, 1), gain)


def _membrane_tau(node: Any) -> Tensor | None:
    tau = getattr(node, "tau", getattr(node, "tau_mem", None))
    return None if tau is None else floats(tau)


def _field(node: Any, name: str, default: Tensor) -> Tensor:
    return floats(getattr(node, name)) if hasattr(node, name) else default
