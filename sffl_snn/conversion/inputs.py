"""The encoding of a converted model's input, fitted to examples."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit.values import ValueEncoder
from sffl_chip.errors import UserError
from sffl_chip.graph import Events, Graded, Spikes
from sffl_chip.graph.parts import Shape, Signal
from sffl_chip.graph.ranges import EVENT_LIMIT, GRADED_LIMIT
from sffl_snn.conversion.network import Link

_VALUES = 2**21  # at most, to choose the range
_HEADROOM = 1.25  # over the examples' largest values


def as_examples(given: Any, time_axis: int | None) -> tuple[Tensor, int | None]:
    """float32 [input, frame, *features], and `time_axis` counted from the front."""
    if not isinstance(given, Tensor) and not (
        isinstance(given, np.ndarray) and given.dtype.kind in "buif"
    ):
        raise UserError("The examples must be one batch, as a tensor or an array of numbers.")
    values = (
        given.detach().cpu() if isinstance(given, Tensor) else torch.tensor(given.copy())
    ).float()
    if values.ndim < 2 or not values.numel():
        raise UserError(
            f"The examples have the shape {list(values.shape)}. Give a batch of inputs."
        )
    if time_axis not in (None, *range(-values.ndim, values.ndim)):
        raise UserError(f"time_axis is {time_axis!r}, but the examples have {values.ndim} axes.")
    low, high = values.aminmax()
    if not (low.isfinite() and high.isfinite()):
        raise UserError("The examples have values that are NaN or infinite.")
    if low == high == 0:
        raise UserError("The examples are all zero, which gives no range.")
    if time_axis is None:
        return values[:, None], None
    return values.movedim(time_axis, 1), time_axis % values.ndim


def fit_encoder(
    examples: Tensor, time_axis: int | None, shape: Shape, order: Tensor | None, links: list[Link]
) -> ValueEncoder:
    """For a signal of this `shape`, with the flat features in this `order`, that `links` take."""
    values = examples.reshape(-1, examples[0, 0].numel())
    values = (values if order is None else values[:, order]).view(-1, *shape)
    low, high, whole = float(values.min()), float(values.max()), values.eq(values.round()).all()
    largest, unit, origin = max(-low, high), torch.ones(()), torch.zeros(())
    signal: Signal = Graded(shape, GRADED_LIMIT, low < 0)
    counts = bool(whole) and largest <= GRADED_LIMIT
    white = 255 if whole and high > GRADED_LIMIT else 1
    bytes_ = values[:: len(values) // 256 + 1] * (255 / white)
    pictures = time_axis is None and order is None and not counts and low >= 0 and high <= white
    pictures = pictures and bool((bytes_ - bytes_.round()).abs().max() < 1e-3)
    if counts and (low, high) in ((0, 1), (1, 1)):
        signal = Spikes(shape)
    elif counts and low >= 0 and largest <= EVENT_LIMIT // 2 and time_axis is not None:
        signal = Events(shape, EVENT_LIMIT)
    elif counts:
        limit = int(largest) * (2 if low < 0 else 4)
        signal = Graded(shape, min(limit, GRADED_LIMIT), low < 0)
    elif pictures:
        unit = unit * white / GRADED_LIMIT
    else:
        origin, reach = _ranges(values, links)
        signal, unit = (
            Graded(shape, GRADED_LIMIT, bool((values < origin).any())),
            reach / GRADED_LIMIT,
        )
    encoder = ValueEncoder(
        tuple(examples.shape[2:]),
        signal,
        unit.numpy(),
        origin.numpy(),
        time_axis,
        examples.shape[1],
    )
    encoder = replace(encoder, counts=counts, order=None if order is None else order.numpy())
    return with_pixels(encoder, (0, white)) if pictures and len(encoder.features) <= 3 else encoder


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


def _ranges(values: Tensor, links: list[Link]) -> tuple[Tensor, Tensor]:
    """Each feature's origin and reach; under a convolution, each channel's.

    A feature reaches as far as it can without having more effect than the strongest. So features
    in the same units share a range, and any with large weights get a small one. Outliers are
    clipped only where that at least halves the error.
    """
    dense = all(n.weight.shape[1:] == values.shape[1:] and not any(n.padding) for n in links)
    shared = (0,) if dense else (0, 2, 3)
    effect = sum(n.weight.square().sum(shared, True)[0] + 1e-30 for n in links) ** 0.5
    origin, some = torch.zeros(()), values[:: values.numel() // _VALUES + 1]
    if not any(n.delay or (n.pooling and any(n.padding)) for n in links):  # those need a true zero
        if (some == values.min()).float().mean() > 0.25:
            origin = values.min() * (values.min() < values.max())  # a background costs no work
        elif len(values) >= 16 and (some == 0).float().mean() < 0.25:
            origin = torch.tensor(
                np.quantile(some, (0.01, 0.99), shared, keepdims=True).mean((0, 1))
            )
    origin, some = origin.float(), (some - origin).abs()
    own = (values - origin).abs().amax(shared, True)[0] * _HEADROOM
    whole = (some * effect).sum((1, 2, 3)).quantile(0.9)

    def error(reach: Tensor) -> float:
        """An input with an outlier can be no more than wholly lost."""
        lost = ((some - reach).clamp(min=0) + reach / GRADED_LIMIT / 4) * effect
        return float(lost.sum((1, 2, 3)).clamp(max=whole).sum())

    widest = (own * effect).max() / effect
    reaches = [(widest / 2 ** (n / 2)).clamp(max=own.max()) for n in range(24)]
    errors = [*map(error, reaches)]
    reach = reaches[np.argmin(errors) if 2 * min(errors) < errors[0] else 0]
    return origin, reach.max() if reach.max() <= 4 * reach.min() else reach
