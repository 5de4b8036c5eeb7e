"""Convolutional blocks: normalise, convolve, respond, pool."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_chip.graph import Pooling
from sffl_chip.graph.layers import pool_padding
from sffl_chip.graph.parts import Pair, Signal
from sffl_snn.model.count_table import WINDOWS, CountTable
from sffl_snn.model.gradients import sum_of_squares, with_rate_gradient
from sffl_snn.model.neuron import noisy_window
from sffl_snn.model.products import fast_float
from sffl_snn.model.quantise import FloatLayer

Total = Callable[[Tensor], Tensor]  # sums a tensor over the processes that share a batch


def alone(value: Tensor) -> Tensor:
    return value


def draw_sources(inputs: int, groups: int, fan_in: int) -> Tensor | None:
    """The input channels [group, seen] of each group: random, but all about equally often.

    It is None where they see all inputs, as a lone group does.
    """
    if groups == 1 or fan_in >= inputs:
        return None
    sources, uses = torch.empty(groups, fan_in, dtype=torch.long), torch.zeros(inputs)
    for seen in sources:
        seen.copy_((uses + torch.rand(inputs)).argsort()[:fan_in].sort().values)
        uses[seen] += 1
    return sources


class Block(nn.Module):
    """Input normalisation and a convolution without bias, which may be a separable pair.

    With `sources` [group, seen], the channels come in equal groups that see only those inputs.
    In training mode each call moves the running statistics by `momentum`.
    """

    mean: Tensor
    variance: Tensor
    sources: Tensor | None

    def __init__(
        self,
        inputs: int,
        channels: int,
        kernel: int | Pair,
        pool: int,
        separable: bool,
        padding: str,
        sources: Tensor | None,
    ) -> None:
        super().__init__()
        self.channels, self.pool, self.momentum = channels, pool, 0.3
        self.floor = 0.01  # added to each input's variance, as a share of their mean
        self.total: Total = alone
        rows, columns = (kernel, kernel) if isinstance(kernel, int) else kernel
        groups, seen = (1, inputs) if sources is None else sources.shape
        self.register_buffer("sources", sources)
        self.spatial = nn.Conv2d(
            groups * seen,
            inputs if separable else channels,
            (rows, columns),
            padding=(rows // 2, columns // 2),
            groups=inputs if separable else groups,
            bias=False,
            padding_mode=padding,  # type: ignore[arg-type]
        )
        self.pointwise = nn.Conv2d(inputs, channels, 1, bias=False) if separable else None
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("variance", torch.ones(inputs))

    def convolve(self, inputs: Tensor) -> Tensor:
        """Of inputs [image, channel, y, x]."""
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        mean = self._channel_mean(inputs) if self.training else self.mean
        centred, variance = inputs - mean[:, None, None], self.variance
        if self.training:
            variance = self._channel_mean(centred, squared=True)
            self.mean.lerp_(mean.detach(), self.momentum)
            self.variance.lerp_(variance.detach(), self.momentum)
        normal = centred * inverse_spread(variance, self.floor)[:, None, None]
        if self.sources is not None:
            normal = normal.movedim(1, -1)
            seen = normal.flatten(0, 2).index_select(1, self.sources.flatten())
            normal = seen.unflatten(0, normal.shape[:3]).movedim(-1, 1)
        spatial = self.spatial(normal)
        return spatial if self.pointwise is None else self.pointwise(spatial)

    def kernel(self) -> Tensor:
        """The weights [out, seen, y, x], with a separable pair folded into one."""
        weight = self.spatial.weight
        return weight if self.pointwise is None else self.pointwise.weight * weight.transpose(0, 1)

    def max_pool(self, activity: Tensor) -> Tensor:
        """On spikes this is an OR."""
        if self.pool == 1:
            return activity
        return F.max_pool2d(activity, self.pool, 2, self._pool_padding(activity.shape))

    def mean_pool(self, activity: Tensor) -> Tensor:
        if self.pool == 1:
            return activity
        return F.avg_pool2d(activity, self.pool, 2, self._pool_padding(activity.shape))

    def _pool_padding(self, shape: Sequence[int]) -> list[int]:
        return [pool_padding(size, self.pool) for size in shape[-2:]]

    def _channel_mean(self, values: Tensor, squared: bool = False) -> Tensor:
        places = values.movedim(1, -1).flatten(0, 2)
        wide = torch.promote_types(self.mean.dtype, torch.float32)
        sums = sum_of_squares(places) if squared else places.sum(0, dtype=wide)
        totals = self.total(F.pad(sums, (0, 1), value=len(places)))
        return (totals[:-1] / totals[-1]).to(self.mean.dtype)


class ReluBlock(Block):
    """The paper's block: mirrored borders, ReLU, and max or mean pooling."""

    def __init__(
        self,
        inputs: int,
        channels: int,
        *,
        kernel: int = 3,
        pool: int = 4,
        separable: bool = False,
        mean_pooling: bool = False,
        sources: Tensor | None = None,
    ) -> None:
        super().__init__(inputs, channels, kernel, pool, separable, "reflect", sources)
        self.mean_pooling = mean_pooling

    def forward(self, inputs: Tensor) -> Tensor:
        """[image, channel, y, x] in and out."""
        activity = self.convolve(inputs).relu()
        return self.mean_pool(activity) if self.mean_pooling else self.max_pool(activity)


class NeuronBlock(Block):
    """A block of noisy neurons under gain control.

    ED ignores scale and a threshold does not, so each channel's drive is held at an RMS of
    `gain` thresholds around `offset`. That holds its firing rate.

    `inputs` and `channels` count the channels in and out. `kernel` is the odd side of the
    convolution, which may be `separable` into a depthwise and a 1×1 part. `pool` is the side of
    the pooling window, whose stride is 2; 1 is no pooling. `leak` is the share of the potential
    that is lost at each step. `phase` and `membrane` are the noise of `NoisyLIF`, in thresholds.
    A still image is shown for `steps` steps. `sources` are as in `Block`.
    """

    power: Tensor

    def __init__(
        self,
        inputs: int,
        channels: int,
        *,
        kernel: int | Pair = 3,
        pool: int = 2,
        separable: bool = False,
        gain: float = 0.4,
        offset: float = -0.2,
        leak: float = 0.0,
        phase: float = 1.0,
        membrane: float = 0.2,
        steps: int = 16,
        sources: Tensor | None = None,
    ) -> None:
        super().__init__(inputs, channels, kernel, pool, separable, "zeros", sources)
        self.gain, self.offset, self.leak, self.steps = gain, offset, leak, steps
        self.phase, self.membrane = phase, membrane
        self.gain_gradient = True  # whether the gradient knows that a larger current is scaled back
        self.register_buffer("power", torch.ones(channels))
        for weight in self.parameters():  # scale is free, so one learning rate suits every width
            nn.init.normal_(weight, std=0.1)

    def gains(self, power: Tensor) -> Tensor:
        """Each channel's factor from current to drive, capped by the floor under its power."""
        return self.gain * (power + 1e-8).rsqrt()

    def drive(self, inputs: Tensor, pooled: bool = False) -> Tensor:
        """In thresholds a step, for inputs [image, channel, y, x].

        `pooled` keeps only the strongest drive of each pooling window.
        """
        current, power = self.convolve(inputs), self.power
        if self.training:
            measured = current if self.gain_gradient else current.detach()
            power = self._channel_mean(measured, squared=True)
            self.power.lerp_(power.detach(), self.momentum)
        current = self.max_pool(current) if pooled else current
        return (current * self.gains(power).to(current.dtype)[:, None, None]).add_(self.offset)

    @torch.no_grad()
    def folded(self, taken: Signal) -> FloatLayer:
        """Its normalisation, convolutions and gain as one layer, for that input."""
        weight = self.kernel() * self._scale()
        for axis, side in zip((2, 3), taken.shape[1:], strict=True):
            if (spare := weight.shape[axis] // 2 + 1 - side) > 0:
                # These taps never meet the input, and must not set the scale of the rounding.
                weight.narrow(axis, 0, spare).zero_()
                weight.narrow(axis, -spare, spare).zero_()
        top, left = self._pool_padding(taken.shape)
        pooling = Pooling("or", (self.pool, self.pool), (2, 2), (top, left))
        return FloatLayer(
            taken,
            weight,
            self.offset,
            self.mean,
            padding=(weight.shape[2] // 2, weight.shape[3] // 2),
            leak=self.leak,
            pooling=pooling if self.pool > 1 else None,
            channels=None if self.sources is None else self.sources.int().cpu().numpy(),
        )

    @torch.no_grad()
    def unfold(self, weight: Tensor, centre: Tensor) -> None:
        """Take the kernel and the mean input for which `folded` gives these. Not if separable."""
        self.spatial.weight.copy_(weight.to(self.mean) / self._scale())
        self.mean.copy_(centre)

    def _scale(self) -> Tensor:
        inverse = inverse_spread(self.variance, self.floor)
        if self.sources is not None:
            inverse = inverse[self.sources].repeat_interleave(self.channels // len(self.sources), 0)
        return (self.gains(self.power)[:, None] * inverse)[:, :, None, None]


class SpikingBlock(NeuronBlock):
    """Normalise, convolve, spike with noise, and pool. Its arguments are `NeuronBlock`'s.

    Gradients flow through time, by snnTorch's surrogate.
    """

    def forward(self, inputs: Tensor, counts: Tensor | None = None, steps: int = 0) -> Tensor:
        """One window, [step, image, channel, y, x] in and out. A still image has no step axis.

        Training runs the window on an engine, and gives the `counts` of its `steps` steps with
        the mean inputs, both [trial, image, channel, y, x]. It gets those counts back, with the
        gradient of a smooth firing rate.
        """
        if counts is not None:
            # The drive only gives the slope, for which a short float will do.
            with torch.autocast("cpu", enabled=fast_float(inputs.device) == torch.bfloat16):
                drive = self.drive(inputs.flatten(0, 1), pooled=True).unflatten(0, inputs.shape[:2])
            return with_rate_gradient(counts, drive, steps or self.steps)
        if inputs.ndim == 4:
            drives = self.drive(inputs).expand(self.steps, -1, -1, -1, -1)
        else:
            drives = self.drive(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
        window = noisy_window(drives, 1 - self.leak, self.phase, self.membrane)
        return torch.stack([self.max_pool(spikes) for spikes in window])


class RateBlock(NeuronBlock):
    """A `SpikingBlock` without time steps: each count is drawn as the spiking neuron's would be."""

    def forward(
        self, rates: Tensor, table: CountTable | None = None, draws: Tensor | None = None
    ) -> Tensor:
        """Spikes per step, [image, channel, y, x] in and out.

        Training gives the `table` of the neurons' counts, and each one's random draw.
        """
        drive = self.drive(rates)
        table = table or CountTable(self.steps, 1 - self.leak, self.phase, self.membrane)
        if draws is None:
            draws = torch.randint_like(drive, WINDOWS, dtype=torch.int32)
        silent = 1 - table.counts(drive.detach(), draws) / table.steps
        # The OR of independent spike trains is silent when all of them are.
        pooled = 1 - (self.mean_pool(silent.clamp(min=1e-9).log()) * self.pool**2).exp()
        if not drive.requires_grad:
            return pooled
        return with_rate_gradient(pooled, self.max_pool(drive), steps=1)


def inverse_spread(variance: Tensor, floor: float) -> Tensor:
    """Capped, so that an almost silent channel is not blown up."""
    return (variance + floor * variance.mean() + 1e-8).rsqrt()
