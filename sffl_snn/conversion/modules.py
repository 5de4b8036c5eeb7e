"""What each kind of torch module adds to a chain."""

from collections.abc import Callable
from typing import Any

import numpy as np
import snntorch
import torch
from torch import Tensor, nn

from sffl_chip.circuit import Pooling
from sffl_chip.circuit.parts import Pair, Reset
from sffl_chip.errors import UserError
from sffl_snn.conversion.chain import Chain
from sffl_snn.conversion.linear import Filter, Unsupported
from sffl_snn.model.blocks import RateBlock, SpikingBlock
from sffl_snn.model.levels import NoiseLevels
from sffl_snn.model.neuron import NoisyLIF


def unnested(module: nn.Module, name: str = "network") -> dict[str, nn.Module]:
    """The modules in the order in which they run, named as in `network[0][2]`."""
    if not _is_plain(module, nn.Sequential):
        return {name: module}
    found: dict[str, nn.Module] = {}
    for index, child in enumerate(module):  # type: ignore[arg-type, var-annotated]
        found |= unnested(child, f"{name}[{index}]")
    return found


def add_modules(chain: Chain, modules: dict[str, nn.Module]) -> None:
    """Refuses, by its name, a module that a circuit cannot hold."""
    met = []
    for name, module in modules.items():
        subject = f"{name} ({type(module).__name__})"
        add = next((add for kind, add in _KINDS.items() if _is_plain(module, kind)), _refuse)
        try:
            if isinstance(module, snntorch.Leaky) and module in met:
                raise Unsupported("is used twice. Give each layer a neuron of its own.")
            add(chain, module)
        except Unsupported as reason:
            raise UserError(f"{subject} {reason}") from None
        except RuntimeError as error:
            raise UserError(
                f"{subject} does not fit its input, which for these examples is {chain.shape} as "
                f"(channels, height, width): {error}"
            ) from error
        met.append(module)


def _is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """A subclass with a `forward` of its own may compute anything."""
    return isinstance(module, kind) and type(module).forward is kind.forward


def _refuse(_: Chain, module: nn.Module) -> None:
    if isinstance(module, snntorch.SpikingNeuron):
        way_out = "Train it with snntorch.Leaky or NoisyLIF in its place."
    elif any(module.children()):
        way_out = "Give its parts in order, as in nn.Sequential(net.fc1, net.lif1, net.fc2, ...)."
    elif isinstance(module, nn.Softmax | nn.LogSoftmax):
        way_out = "Leave it out: `predict` takes the softmax of the scores."
    else:
        way_out = f"Build the network from {', '.join(kind.__name__ for kind in _KINDS)}."
    raise Unsupported(f"cannot be converted. {way_out}")


def _convolution(chain: Chain, conv: Any) -> None:
    padding = (0, 0) if conv.padding == "valid" else conv.padding
    if padding == "same":
        padding, uneven = np.divmod((np.array(conv.kernel_size) - 1) * conv.dilation, 2)
        if uneven.any():
            raise Unsupported("pads one side more than the other. Use a kernel of odd size.")
    if any(padding) and conv.padding_mode != "zeros":
        raise Unsupported(f"has padding_mode={conv.padding_mode!r}. Train it with 'zeros'.")
    step = Filter(_floats(conv.weight), conv.stride, _pair(padding), conv.dilation, conv.groups)
    chain.convolve(step, _bias(conv))


def _linear(chain: Chain, linear: Any) -> None:
    chain.multiply(_floats(linear.weight), _bias(linear))


def _batch_norm(chain: Chain, norm: Any) -> None:
    if norm.running_mean is None:
        raise Unsupported("depends on its batch. Train it with track_running_stats=True.")
    gain = (_floats(norm.running_var) + norm.eps).rsqrt()
    if norm.weight is not None:
        gain = gain * _floats(norm.weight)
    offset = -_floats(norm.running_mean) * gain
    if norm.bias is not None:
        offset = offset + _floats(norm.bias)
    axes = (-1,) if chain.flat else (-1, 1, 1)
    chain.scale(gain.view(axes), offset.view(axes))


def _max_pool(chain: Chain, pool: Any) -> None:
    if _pair(pool.dilation) != (1, 1):
        raise Unsupported("is dilated. Train it with dilation=1.")
    chain.pool_largest(_window(chain, pool))


def _mean_pool(chain: Chain, pool: Any) -> None:
    window = _window(chain, pool)
    if any(window.padding) and not (pool.count_include_pad or pool.divisor_override):
        raise Unsupported("divides by less at the border. Train it with count_include_pad=True.")
    chain.pool_sum(window, pool.divisor_override or window.area)


def _adaptive_mean_pool(chain: Chain, pool: Any) -> None:
    size, rest = np.divmod(chain.shape[1:], _pair(pool.output_size))
    if rest.any():
        raise Unsupported(f"has windows of unequal size on {chain.shape[1:]}. Use nn.AvgPool2d.")
    chain.pool_sum(Pooling("sum", _pair(size), _pair(size)), int(size.prod()))


def _window(chain: Chain, pool: Any) -> Pooling:
    window = Pooling("or", *map(_pair, (pool.kernel_size, pool.stride, pool.padding)))
    if pool(torch.zeros(1, *chain.shape[1:])).shape[1:] != window.output_shape(chain.shape)[1:]:
        raise Unsupported("pads one side more than the other. Train it with ceil_mode=False.")
    return window


def _flatten(chain: Chain, flatten: Any) -> None:
    if not chain.flat and (flatten.start_dim % 4, flatten.end_dim % 4) != (1, 3):
        raise Unsupported("must flatten each whole image. Use nn.Flatten().")
    chain.flat = True


def _neuron(chain: Chain, neuron: Any) -> None:
    beta, threshold = _floats(neuron.beta).clamp(0, 1), _floats(neuron.threshold)
    for faulty, reason in (
        (neuron.inhibition, "lets only one neuron fire. Train it with inhibition=False."),
        (neuron.state_quant, "rounds its potential its own way. Set its state_quant to False."),
        (beta.max() - beta.min() > 1e-6, "has several betas. Train it with one for the layer."),
        (threshold.min() <= 0, "has a threshold of 0 or less. Keep thresholds positive."),
        (
            neuron.reset_mechanism == "none",
            "never resets. Use 'subtract' or 'zero', or end the network with the Linear before it.",
        ),
    ):
        if faulty:
            raise Unsupported(reason)
    subtraction: Reset = "subtract_delayed" if neuron.reset_delay else "subtract"
    reset: Reset = "zero" if neuron.reset_mechanism == "zero" else subtraction
    noisy = isinstance(neuron, NoisyLIF)
    noise = NoiseLevels(neuron.phase, neuron.membrane) if noisy else NoiseLevels()
    chain.scale(1 / threshold)
    chain.fire(1 - float(beta.mean()), reset, noise)
    chain.scale(_floats(neuron.graded_spikes_factor))


def _nothing(*_: Any) -> None:
    pass


def _floats(values: Tensor) -> Tensor:
    return values.detach().cpu().double()


def _bias(module: Any) -> Tensor | None:
    return None if module.bias is None else _floats(module.bias)


def _pair(values: Any) -> Pair:
    down, across = np.broadcast_to(values, 2).tolist()
    return down, across


_KINDS: dict[type[nn.Module], Callable[[Chain, Any], None]] = {
    nn.Conv2d: _convolution,
    nn.Linear: _linear,
    nn.BatchNorm1d: _batch_norm,
    nn.BatchNorm2d: _batch_norm,
    nn.MaxPool2d: _max_pool,
    nn.AvgPool2d: _mean_pool,
    nn.AdaptiveAvgPool2d: _adaptive_mean_pool,
    nn.Flatten: _flatten,
    nn.Dropout: _nothing,
    nn.Dropout2d: _nothing,
    nn.Identity: _nothing,
    snntorch.Leaky: _neuron,
    NoisyLIF: _neuron,
    SpikingBlock: Chain.add_block,
    RateBlock: Chain.add_block,
}
