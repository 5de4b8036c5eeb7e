"""Finds the convolution that a linear map is, whatever operations it was made of."""

import torch
from torch import Tensor

from sffl_chip.graph.parts import Shape
from sffl_snn.conversion.affine import Affine, close
from sffl_snn.conversion.network import Link
from sffl_snn.conversion.tape import Node


def fit_kernel(
    affine: Affine, leaf: Node, order: Tensor | None, taken: Shape, given: Shape
) -> Link | None:
    """The one from a leaf, whose flat values in this `order` have the shape `taken`; or None."""
    places = torch.arange(affine.offset.numel()).view(given)

    def arranged(weights: Tensor) -> Tensor:
        weights = weights.flatten(1)
        return (weights if order is None else weights[:, order]).view(-1, *taken)

    def geometry(axis: int) -> tuple[int, int, int]:
        count = given[axis]
        some = sorted({n % count for n in (0, 1, count // 2 - 1, count // 2, -2, -1)})
        lines = places.movedim(axis, 0)[some].flatten(1)
        sizes = torch.cat(
            [arranged(each).abs().amax((1, 4 - axis)) for each in affine.rows(leaf, lines)]
        )
        seen = {
            n: (size > 1e-6 * size.max()).nonzero() for n, size in zip(some, sizes, strict=True)
        }
        reach = {n: (int(each[0]), int(each[-1])) for n, each in seen.items() if len(each)}
        return _geometry(reach, taken[axis], count)

    size, stride, padding = zip(geometry(1), geometry(2), strict=True)
    weight = torch.zeros(given[0], taken[0], *size)
    rows, columns = map(_views, size, stride, padding, taken[1:], given[1:])
    for y, taps_y, seen_y in rows:
        for x, taps_x, seen_x in columns:
            parts = affine.rows(leaf, places[:, y, x, None])
            weight[..., taps_y, taps_x] = torch.cat(
                [arranged(p)[..., seen_y, seen_x].clone() for p in parts]
            )
    link = Link(0, 0, weight, (stride[0], stride[1]), (padding[0], padding[1]))
    mixture, signal = torch.randn(affine.shape), torch.zeros(affine.shape[0], *taken)
    with torch.enable_grad():
        (fitted,) = torch.autograd.grad(
            link(signal.requires_grad_()), signal, mixture.view(-1, *given)
        )
    return link if close(fitted, arranged(affine.pull_one(mixture, leaf))) else None


def _geometry(reach: dict[int, tuple[int, int]], inputs: int, outputs: int) -> tuple[int, int, int]:
    """A kernel's size, stride and padding, from the first and last input that outputs see."""
    moves = (
        b - a for n in reach if n + 1 in reach for a, b in zip(reach[n], reach[n + 1], strict=True)
    )
    stride = max([1, *moves])
    padding = max([0, *(n * stride - first for n, (first, _) in reach.items())])
    size = 1 + max([0, *(last + padding - n * stride for n, (_, last) in reach.items())])
    while excess := (inputs + 2 * padding - size) // stride + 1 - outputs:
        size, padding = size + 1, padding + (excess < 0)  # taps of zero make up for uneven padding
    return size, stride, padding


def _views(
    size: int, stride: int, padding: int, inputs: int, outputs: int
) -> list[tuple[int, slice, slice]]:
    """Outputs that between them use all of a kernel's taps; with those taps, and their inputs."""
    views = []
    for output in dict.fromkeys((outputs // 2, 0, outputs - 1)):
        start = output * stride - padding
        first, stop = max(start, 0), min(start + size, inputs)
        if first < stop:
            views.append((output, slice(first - start, stop - start), slice(first, stop)))
        if stop - first == size:
            return views[-1:]
    return views
