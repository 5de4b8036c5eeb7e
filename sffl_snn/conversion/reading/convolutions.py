"""Finds the convolution that a linear map is, whatever operations it was made of."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from sffl_chip.graph.parts import Shape
from sffl_snn.conversion.network import InputLayout, Link
from sffl_snn.conversion.reading.linear import Affine, close
from sffl_snn.conversion.watching.tape import Node

_NEGLIGIBLE = 1e-6  # of the largest weight


class _Overlap(NamedTuple):
    """The taps of a kernel that lie on the input at one output position, along one axis."""

    output: int
    taps: slice
    inputs: slice


class _Geometry(NamedTuple):
    """Of a convolution, along one axis."""

    size: int
    stride: int
    padding: int

    def overlaps(self, inputs: int, outputs: int) -> list[_Overlap]:
        """A few that between them have every tap that is ever used; the widest first."""
        overlaps = []
        for output in range(outputs):
            start = output * self.stride - self.padding
            first = max(start, 0)
            stop = max(min(start + self.size, inputs), first)
            overlaps.append(
                _Overlap(output, slice(first - start, stop - start), slice(first, stop))
            )
        overlaps.sort(key=lambda window: window.taps.start - window.taps.stop)

        needed = []
        covered: set[int] = set()
        for window in overlaps:
            taps = set(range(window.taps.start, window.taps.stop))
            if taps - covered:
                needed.append(window)
                covered |= taps
        return needed


def fit_convolution(
    affine: Affine, leaf: Node, layout: InputLayout, output_shape: Shape
) -> Link | None:
    """From a `leaf`, which is an input of the map, to its outputs; None if it is no convolution."""
    places = torch.arange(affine.offset.numel()).view(output_shape)

    def weights_into(rows_of_places: Tensor) -> Iterator[Tensor]:
        """Batches [row, channel, y, x]."""
        return (layout.arrange(rows.flatten(1)) for rows in affine.rows(leaf, rows_of_places))

    def geometry(axis: int) -> _Geometry:
        """From the inputs that some lines of outputs see: at both ends and in the middle."""
        count = output_shape[axis]
        lines = sorted({n % count for n in (0, 1, count // 2 - 1, count // 2, -2, -1)})
        weights = torch.cat(list(weights_into(places.movedim(axis, 0)[lines].flatten(1))))
        strengths = weights.abs().movedim(axis + 1, 1).flatten(2).amax(2)  # [line, input]
        extents = {}
        for line, strength in zip(lines, strengths, strict=True):
            seen = (strength > _NEGLIGIBLE * strength.max()).nonzero()
            if len(seen):
                extents[line] = int(seen[0]), int(seen[-1])
        return _fit_geometry(extents, layout.shape[axis], count)

    down = geometry(1)
    across = geometry(2)
    weight = torch.zeros(output_shape[0], layout.shape[0], down.size, across.size)
    for row in down.overlaps(layout.shape[1], output_shape[1]):
        for column in across.overlaps(layout.shape[2], output_shape[2]):
            batches = weights_into(places[:, row.output, column.output, None])
            kernels = [batch[..., row.inputs, column.inputs].clone() for batch in batches]
            weight[..., row.taps, column.taps] = torch.cat(kernels)
    link = Link(weight, (down.stride, across.stride), (down.padding, across.padding))
    return link if _is_the_map(link, affine, leaf, layout, output_shape) else None


def _fit_geometry(extents: dict[int, tuple[int, int]], inputs: int, outputs: int) -> _Geometry:
    """From the first and the last input that some outputs see."""
    stride = 1
    for output, (first, last) in extents.items():
        if output + 1 in extents:
            next_first, next_last = extents[output + 1]
            stride = max(stride, next_first - first, next_last - last)
    padding = max([0, *(output * stride - first for output, (first, _) in extents.items())])
    last_taps = (last + padding - output * stride for output, (_, last) in extents.items())
    size = 1 + max([0, *last_taps])

    # Taps of zero make up for uneven padding, until the number of outputs is right.
    while (positions := (inputs + 2 * padding - size) // stride + 1) != outputs:
        size += 1
        if positions < outputs:
            padding += 1
    return _Geometry(size, stride, padding)


@torch.enable_grad()
def _is_the_map(
    link: Link, affine: Affine, leaf: Node, layout: InputLayout, output_shape: Shape
) -> bool:
    """Whether both have the same gradient for a random mixture of their values."""
    mixture = torch.randn(affine.shape)
    signal = torch.zeros(affine.shape[0], *layout.shape, requires_grad=True)
    (fitted,) = torch.autograd.grad(link(signal), signal, mixture.view(-1, *output_shape))
    return close(fitted, layout.arrange(affine.gradient(mixture, leaf).flatten(1)))
