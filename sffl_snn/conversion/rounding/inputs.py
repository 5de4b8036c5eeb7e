"""How a converted model's inputs become integers. Nothing that the examples contain is clipped."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT, Events, Graded, Spikes
from sffl_chip.graph.parts import Shape, Signal
from sffl_chip.graph.ranges import EVENT_LIMIT, GRADED_LIMIT, MAX_STEPS
from sffl_chip.inputs.format import InputFormat
from sffl_snn.conversion.network import ZERO, FloatNetwork, Link

_LEAST_HEADROOM = 1.25  # the range, over the examples' largest value
_MOST_HEADROOM = 3
_SAMPLED_VALUES = 2**20
_BACKGROUND = 0.25  # of all values: if so many are the lowest, that becomes zero and costs no work
_FAR = 4  # a feature that lies so many of its widths from zero is measured from its middle
_ALIKE = 4  # ranges that differ by no more than this factor become one


def fit_encoder(
    network: FloatNetwork, examples: Tensor, time_axis: int | None, pixels: Any
) -> ValueEncoder:
    """For examples [input, frame, *features]."""
    layout = network.input
    frames = examples.shape[1]
    encoder = ValueEncoder(
        features=tuple(examples.shape[2:]),
        signal=Graded(layout.shape, GRADED_LIMIT, signed=False),
        unit=np.ones((), np.float32),
        origin=np.zeros((), np.float32),
        time_axis=time_axis,
        frames=min(frames, MAX_STEPS) if network.any_length else frames,
        any_length=network.any_length,
        order=None if layout.order is None else layout.order.numpy(),
        longest=network.longest,
        most_clipped=0,
    )
    values = layout.arrange(examples.flatten(0, 1).flatten(1))
    if pixels is not None:  # every picture must lie in the range
        encoder = with_pixels(encoder, pixels)
        greys = np.stack([np.full(encoder.format.shape, grey, np.uint8) for grey in (0, 1, 255)])
        grey_values = torch.tensor(encoder.from_bytes(greys), dtype=torch.float32)
        values = torch.cat([values, grey_values.reshape(-1, *layout.shape)])

    if signal := _signal_of_counts(values, layout.shape, time_axis is not None):
        return replace(encoder, signal=signal, counts=True)
    if time_axis is None and layout.order is None and (white := _white_of_pixels(values)):
        encoder = replace(encoder, unit=np.array(white / GRADED_LIMIT, np.float32))
        is_picture = pixels is None and len(encoder.features) <= 3
        return with_pixels(encoder, (0, white)) if is_picture else encoder

    links = [link for layer in network.layers for link in layer.links if link.source == INPUT]
    origin = _origin(values, links)
    reach = _reach(values - origin, links)
    unit = reach * _headroom((values - origin) / reach) / GRADED_LIMIT
    signal = Graded(layout.shape, GRADED_LIMIT, signed=bool((values < origin).any()))
    return replace(encoder, signal=signal, unit=unit.numpy(), origin=origin.numpy())


def with_remainders(encoder: ValueEncoder) -> ValueEncoder:
    """With twice the channels, which give each value 15 bits."""
    channels, height, width = encoder.signal.shape
    signal = Graded((2 * channels, height, width), GRADED_LIMIT, signed=True)
    return replace(encoder, signal=signal, remainders=True)


def with_pixels(encoder: ValueEncoder, pixels: Any) -> ValueEncoder:
    """`pixels` are the values of black and of white: each a number, or one for each channel."""
    if encoder.time_axis is not None or encoder.order is not None or len(encoder.features) > 3:
        raise UserError("pixels= is for still pictures, as [channel, y, x] or flat.")
    channels = replace(encoder, pixels=np.zeros(0)).format.shape[1]
    try:
        black, white = (np.broadcast_to(np.float32(each), channels) for each in pixels)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"pixels is {pixels!r}. Give (black, white), each with 1 or {channels} values."
        ) from error
    return replace(encoder, pixels=np.stack([black, white])[..., None, None])


def with_recordings(encoder: ValueEncoder, data: Any) -> ValueEncoder:
    """It reads sound or events as `data` was read, which is a data set or its format."""
    reading = getattr(data, "format", data)
    if not isinstance(reading, InputFormat) or reading.kind != "events":
        raise UserError("recordings= takes what load_data gives for sound or events.")
    frames, *frame_shape = reading.shape
    if encoder.time_axis is None or not encoder.counts or encoder.signal.signed:
        raise UserError(
            "With recordings=, the examples must be the data's own counts, with time_axis=. Scale "
            "them inside the model."
        )
    sides = [side for side in encoder.features if side > 1]
    if sides not in ([side for side in frame_shape if side > 1], [prod(frame_shape)]):
        raise UserError(
            f"A frame of the recordings is {frame_shape}, but a step of the examples is "
            f"{list(encoder.features)}. The model must take the frames as they are, or flat."
        )
    if frames != encoder.frames:
        raise UserError(f"The recordings have {frames} frames, but the examples {encoder.frames}.")
    return replace(encoder, recordings=reading)


def _signal_of_counts(values: Tensor, shape: Shape, has_time: bool) -> Signal | None:
    """If the values are small whole numbers. It has room for counts that are twice as large."""
    low, high = map(float, values.aminmax())
    largest = max(-low, high)
    if largest > GRADED_LIMIT or not values.equal(values.round()):
        return None
    if low >= 0 and high == 1:
        return Spikes(shape)
    if low >= 0 and 2 * high <= EVENT_LIMIT and has_time:
        return Events(shape, EVENT_LIMIT)
    room = 2 if low < 0 else 4
    return Graded(shape, min(int(room * largest), GRADED_LIMIT), signed=low < 0)


def _white_of_pixels(values: Tensor) -> int | None:
    """255 if the values are bytes, and 1 if they are bytes divided by 255."""
    low, high = map(float, values.aminmax())
    white = 1 if high <= 1 else 255
    as_bytes = _sample(values) * (255 / white)
    are_pixels = low >= 0 and high <= white and (as_bytes - as_bytes.round()).abs().max() < 1e-3
    return white if are_pixels else None


def _origin(values: Tensor, links: Sequence[Link]) -> Tensor:
    """The value that becomes zero. Unless there is a reason, it is zero: silence stays exact."""
    if any(link.delay or (link.pooling and any(link.padding)) for link in links):
        return ZERO  # these take zeros before the first step, or beyond the border
    lowest = values.min()
    if lowest < values.max() and (_sample(values) == lowest).float().mean() > _BACKGROUND:
        return lowest
    shared = _shared_axes(values, links)
    low = values.amin(shared, keepdim=True)[0]
    high = values.amax(shared, keepdim=True)[0]
    middle = (low + high) / 2
    is_far = (middle.abs() > _FAR * (high - low)) & (high > low)
    return middle * is_far if is_far.any() else ZERO


def _reach(values: Tensor, links: Sequence[Link]) -> Tensor:
    """How far each feature may go from its origin; under a convolution, each channel.

    That is as far as it can without having more effect than the strongest feature. So features in
    the same units share a range, and any with large weights get a small one.
    """
    shared = _shared_axes(values, links)
    squares = sum((link.weight.square().sum(shared, keepdim=True)[0] for link in links), ZERO)
    effect = squares.sqrt().clamp(min=1e-15)
    largest = values.abs().amax(shared, keepdim=True)[0]
    reach = ((largest * effect).max() / effect).clamp(max=largest.max()).maximum(largest)
    return reach.max() if reach.max() <= _ALIKE * reach.min() else reach


def _headroom(values: Tensor) -> float:
    """The more the largest value stands out, the likelier a later one is larger still."""
    sizes = _sample(values).abs()
    sizes = sizes[sizes > 0]
    prominence = float(values.abs().max() / sizes.quantile(0.99)) if len(sizes) else torch.inf
    return min(_LEAST_HEADROOM * prominence, _MOST_HEADROOM)


def _shared_axes(values: Tensor, links: Sequence[Link]) -> tuple[int, ...]:
    """Of [example, channel, y, x], those along which a range must be the same."""
    return (0,) if all(link.is_dense(values.shape[1:]) for link in links) else (0, 2, 3)


def _sample(values: Tensor) -> Tensor:
    return values[:: values.numel() // _SAMPLED_VALUES + 1]
