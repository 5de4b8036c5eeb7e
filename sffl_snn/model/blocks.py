"""Convolutional blocks: normalise, convolve, respond, pool."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_chip.graph import Pooling
from sffl_chip.graph.layers import pool_padding
from sffl_chip.graph.parts import Pair, Signal
from sffl_snn.model.count_table import WINDOWS, CountTable
from sffl_snn.model.gradients import sum_of_squares, with_rate_gradient
from sffl_snn.model.neuron import NoisyLIF
from sffl_snn.model.products import fast_float
from sffl_snn.model.quantise import FloatLayer

Total = Callable[[Tensor], Tensor]  # sums a tensor over the processes that share a batch

_TINY = 1e-8  # under a variance, so that a constant signal is not divided by zero
_FIRST_WEIGHTS = 0.1  # their spread. Scale is free, so one learning rate suits every width.


def alone(value: Tensor) -> Tensor:
    """The `Total` of a single process."""
    return value


def draw_sources(inputs: int, groups: int, fan_in: int) -> Tensor | None:
    """The input channels [group, seen] of each group: random, but all about equally often.

    It is None where they see all inputs, as a lone group does.
    """
    if groups == 1 or fan_in >= inputs:
        return None
    sources = torch.empty(groups, fan_in, dtype=torch.long)
    uses = torch.zeros(inputs)
    for seen in sources:
        least_used = (uses + torch.rand(inputs)).argsort()[:fan_in]
        seen.copy_(least_used.sort().values)
        uses[seen] += 1
    return sources


class Block(nn.Module):
    """What all blocks share: input normalisation, a convolution without bias, and pooling.

    `inputs` and `channels` count the channels in and out. The convolution has the odd side
    `kernel`, a `stride`, and by default the `padding` that keeps the size. It may be `separable`
    into a depthwise and a 1×1 part. With `sources` [group, seen], the channels come in equal groups
    that see only those inputs. `pool` is the side of the pooling window, whose stride is 2; 1 is no
    pooling. In training mode each call moves the running statistics by `momentum`.
    """

    mean: Tensor  # of each input channel
    variance: Tensor
    sources: Tensor | None
    border = "zeros"  # what the padding holds
    offset = 0.0
    leak = 0.0

    def __init__(
        self,
        inputs: int,
        channels: int,
        *,
        kernel: int | Pair = 3,
        stride: int = 1,
        padding: Pair | None = None,
        pool: int = 2,
        separable: bool = False,
        sources: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.channels = channels
        self.pool = pool
        self.momentum = 0.3
        self.floor = 0.01  # added to each input's variance, as a share of their mean
        self.total: Total = alone
        rows, columns = (kernel, kernel) if isinstance(kernel, int) else kernel
        groups, seen = (1, inputs) if sources is None else sources.shape
        self.register_buffer("sources", sources)
        self.spatial = nn.Conv2d(
            groups * seen,
            inputs if separable else channels,
            (rows, columns),
            stride=stride,
            padding=padding or (rows // 2, columns // 2),
            groups=inputs if separable else groups,
            bias=False,
            padding_mode=self.border,  # type: ignore[arg-type]
        )
        self.pointwise = nn.Conv2d(inputs, channels, 1, bias=False) if separable else None
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("variance", torch.ones(inputs))

    def convolve(self, inputs: Tensor) -> Tensor:
        """Of the normalised inputs [image, channel, y, x]."""
        normal = self._normalised(inputs.contiguous(memory_format=torch.channels_last))
        if self.sources is not None:
            places = normal.movedim(1, -1)
            seen = places.flatten(0, 2).index_select(1, self.sources.flatten())
            normal = seen.unflatten(0, places.shape[:3]).movedim(-1, 1)
        spatial = self.spatial(normal)
        return spatial if self.pointwise is None else self.pointwise(spatial)

    def max_pool(self, activity: Tensor) -> Tensor:
        """On spikes this is an OR."""
        if self.pool == 1:
            return activity
        return F.max_pool2d(activity, self.pool, 2, self._pool_padding(activity))

    def mean_pool(self, activity: Tensor) -> Tensor:
        if self.pool == 1:
            return activity
        return F.avg_pool2d(activity, self.pool, 2, self._pool_padding(activity))

    def kernel(self) -> Tensor:
        """The weights [out, seen, y, x], with a separable pair folded into one."""
        weight = self.spatial.weight
        return weight if self.pointwise is None else self.pointwise.weight * weight.transpose(0, 1)

    def gains(self) -> Tensor:
        """Each channel's factor from the convolution's result to its drive."""
        return self.mean.new_ones(self.channels)

    @torch.no_grad()
    def prune(self, synapses: int, sides: Pair) -> None:
        """Keep only so many of each neuron's weights: the largest that meet an input of `sides`."""
        weight = self.spatial.weight.mul_(self._taps_in_use(sides)).flatten(1)
        if synapses < weight.shape[1]:
            largest = weight.abs().topk(synapses, sorted=False).indices
            weight.mul_(torch.zeros_like(weight).scatter_(1, largest, 1))

    @torch.no_grad()
    def folded(self, signal: Signal) -> FloatLayer:
        """Its normalisation, convolutions and gain as one layer, for that input."""
        # Taps that never meet the input must not set the scale of the rounding.
        weight = self.kernel() * self._weight_scale() * self._taps_in_use(signal.shape[1:])
        top, left = self._pool_padding(self._inside(signal.shape[1:]))
        pooling = Pooling("or", (self.pool, self.pool), (2, 2), (top, left))
        return FloatLayer(
            signal,
            weight,
            bias=self.offset,
            centre=self.mean,
            stride=self.spatial.stride,  # type: ignore[arg-type]
            padding=self.spatial.padding,  # type: ignore[arg-type]
            leak=self.leak,
            pooling=pooling if self.pool > 1 else None,
            channels=None if self.sources is None else self.sources.int().cpu().numpy(),
        )

    @torch.no_grad()
    def unfold(self, weight: Tensor, centre: Tensor) -> None:
        """Take the kernel and the mean input for which `folded` gives these. Not if separable."""
        self.spatial.weight.copy_(weight.to(self.mean) / self._weight_scale())
        self.mean.copy_(centre)

    def _normalised(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return (inputs - _by_channel(self.mean)) * _by_channel(self._inverse_spread())
        mean = self._channel_mean(inputs)
        centred = inputs - _by_channel(mean)
        variance = self._channel_mean(centred, squared=True)
        self.mean.lerp_(mean.detach(), self.momentum)
        self.variance.lerp_(variance.detach(), self.momentum)
        return centred * _by_channel(self._inverse_spread(variance))

    def _inverse_spread(self, variance: Tensor | None = None) -> Tensor:
        """Of each input. It is capped, so that an almost silent channel is not blown up."""
        variance = self.variance if variance is None else variance
        return (variance + self.floor * variance.mean() + _TINY).rsqrt()

    def _weight_scale(self) -> Tensor:
        """[out, seen, 1, 1]: what normalisation and gain multiply each weight by."""
        inverse = self._inverse_spread()
        if self.sources is not None:
            group_size = self.channels // len(self.sources)
            inverse = inverse[self.sources].repeat_interleave(group_size, 0)
        return _by_channel(self.gains()[:, None] * inverse)

    def _inside(self, sides: Pair) -> Tensor:
        """[tap y, tap x, y, x]: 1 where a neuron's tap lies on an input of this size."""
        conv = self.spatial
        top, left = map(int, conv.padding)
        padded = F.pad(conv.weight.new_ones(sides), (left, left, top, top))
        for axis in (0, 1):
            padded = padded.unfold(axis, conv.kernel_size[axis], conv.stride[axis])
        return padded.permute(2, 3, 0, 1)

    def _taps_in_use(self, sides: Pair) -> Tensor:
        return self._inside(sides).amax((2, 3))

    def _pool_padding(self, activity: Tensor) -> list[int]:
        return [pool_padding(size, self.pool) for size in activity.shape[-2:]]

    def _channel_mean(self, values: Tensor, squared: bool = False) -> Tensor:
        """Over the images and positions of all processes."""
        places = values.movedim(1, -1).flatten(0, 2)
        wide = torch.promote_types(self.mean.dtype, torch.float32)
        sums = sum_of_squares(places) if squared else places.sum(0, dtype=wide)
        totals = self.total(F.pad(sums, (0, 1), value=len(places)))
        return (totals[:-1] / totals[-1]).to(self.mean.dtype)


class ReluBlock(Block):
    """The paper's block: mirrored borders, ReLU, and max or mean pooling."""

    border = "reflect"

    def __init__(
        self, inputs: int, channels: int, *, mean_pooling: bool = False, **wiring: Any
    ) -> None:
        super().__init__(inputs, channels, **wiring)
        self.mean_pooling = mean_pooling

    def forward(self, inputs: Tensor) -> Tensor:
        """[image, channel, y, x] in and out."""
        activity = self.convolve(inputs).relu()
        return self.mean_pool(activity) if self.mean_pooling else self.max_pool(activity)


class NeuronBlock(Block):
    """A block of noisy neurons under gain control. Other arguments are those of `Block`.

    ED ignores scale and a threshold does not, so each channel's drive is held at an RMS of
    `gain` thresholds around `offset`. That holds its firing rate.

    `leak` is the share of the potential that is lost at each step. `phase` and `membrane` are the
    noise of its `neuron`, a `NoisyLIF`, in thresholds. A still image is shown for `steps` steps.
    """

    power: Tensor  # the mean square of each channel's current

    def __init__(
        self,
        inputs: int,
        channels: int,
        *,
        gain: float = 0.4,
        offset: float = -0.2,
        leak: float = 0.0,
        phase: float = 1.0,
        membrane: float = 0.2,
        steps: int = 16,
        **wiring: Any,
    ) -> None:
        super().__init__(inputs, channels, **wiring)
        self.gain = gain
        self.offset = offset
        self.leak = leak
        self.neuron = NoisyLIF(1.0 - leak, phase=phase, membrane=membrane)
        for name, constant in list(self.neuron.named_buffers()):  # the arguments set them again
            self.neuron.register_buffer(name, constant, persistent=False)
        self.steps = steps
        self.gain_gradient = True  # whether the gradient knows that a larger current is scaled back
        self.least_power = 0.0  # that gain control assumes, as a share of the channels' mean
        self.register_buffer("power", torch.ones(channels))
        for weight in self.parameters():
            nn.init.normal_(weight, std=_FIRST_WEIGHTS)

    def gains(self, power: Tensor | None = None) -> Tensor:
        power = self.power if power is None else power
        if self.least_power:
            power = power.maximum(self.least_power * power.mean())
        return self.gain * (power + _TINY).rsqrt()

    def drive(self, inputs: Tensor, pooled: bool = False) -> Tensor:
        """In thresholds a step, for inputs [image, channel, y, x].

        `pooled` keeps only the strongest drive of each pooling window.
        """
        current = self.convolve(inputs)
        power = self.power
        if self.training:
            measured = current if self.gain_gradient else current.detach()
            power = self._channel_mean(measured, squared=True)
            self.power.lerp_(power.detach(), self.momentum)
        if pooled:
            current = self.max_pool(current)
        return (current * _by_channel(self.gains(power).to(current.dtype))).add_(self.offset)


class SpikingBlock(NeuronBlock):
    """Normalise, convolve, spike with noise, and pool. Its arguments are `NeuronBlock`'s.

    Gradients flow through time, by snnTorch's surrogate.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        """One window, [step, image, channel, y, x] in and out. A still image has no step axis."""
        if inputs.ndim == 4:
            drives = self.drive(inputs).expand(self.steps, -1, -1, -1, -1)
        else:
            drives = self.drive(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
        return torch.stack([self.max_pool(spikes) for spikes in self.neuron.window(drives)])

    def with_gradient(self, counts: Tensor, rates: Tensor, steps: Tensor) -> Tensor:
        """The `counts` that an engine gave for this block, with the gradient of a smooth rate.

        `rates` are the mean inputs a step. Both are [trial, image, bin, channel, y, x], and one
        trial's rates may serve all. `steps` are the lengths of the time bins.
        """
        # The drive only gives the slope, for which a short float will do.
        with torch.autocast("cpu", enabled=fast_float(rates.device) == torch.bfloat16):
            drive = self.drive(rates.flatten(0, 2), pooled=True).unflatten(0, rates.shape[:3])
        return with_rate_gradient(counts, drive, steps[:, None, None, None])


class RateBlock(NeuronBlock):
    """A `SpikingBlock` without time steps: each count is drawn as the spiking neuron's would be."""

    def forward(
        self, rates: Tensor, table: CountTable | None = None, draws: Tensor | None = None
    ) -> Tensor:
        """Spikes per step, [image, channel, y, x] in and out.

        Training gives the `table` of the neurons' counts, and each one's random draw.
        """
        drive = self.drive(rates)
        noise = self.neuron.phase, self.neuron.membrane
        table = table or CountTable(self.steps, 1 - self.leak, *noise)
        if draws is None:
            draws = torch.randint_like(drive, WINDOWS, dtype=torch.int32)
        silent = 1 - table.counts(drive.detach(), draws) / table.steps
        # The OR of independent spike trains is silent when all of them are.
        pooled = 1 - (self.mean_pool(silent.clamp(min=1e-9).log()) * self.pool**2).exp()
        if not drive.requires_grad:
            return pooled
        return with_rate_gradient(pooled, self.max_pool(drive), steps=1)


def _by_channel(values: Tensor) -> Tensor:
    """So that they broadcast over y and x."""
    return values[..., None, None]
