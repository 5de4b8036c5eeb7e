"""Figures of a run: what it learnt, how it fires, how it trained, and what it confuses."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sffl_snn.runs.run import Run
from sffl_snn.studies.style import drawable, label, series_style

_MOST_TILES = 96
_TILE_PIXELS = 64  # a smaller tile is magnified, so that the gaps between tiles look thin
_RASTER_NEURONS = 4
_RASTER_TRIALS = 6
_RASTER_STEPS = 16  # at least, for a picture: the recipe's window may be a single step
_MOST_NAMED_CLASSES = 25
_TERMS = {  # the title and the unit of each metric that is drawn
    "ed_c": ("Consistency, ED$_c$ (lower is better)", "Effective dimensions"),
    "ed_d": ("Diversity, ED$_d$ (higher is better)", "Effective dimensions"),
    "accuracy": ("Training with labels", "Share correct"),
}


def run_figure(run: Run, image: np.ndarray | None = None) -> Figure:
    """The raster needs spiking blocks and an `image`, uint8 [frame, channel, y, x]."""
    figure = Figure(figsize=(10, 6.4), layout="constrained")
    rows = figure.add_gridspec(2, height_ratios=(1.25, 1))
    top = figure.add_subfigure(rows[0])
    bottom = figure.add_subfigure(rows[1])
    if run.executor.counts_spikes and image is not None:
        left, right = top.subplots(1, 2)
        draw_raster(right, run, image)
    else:
        left = top.subplots()
    draw_kernels(left, run, "Kernels of block 1")

    metrics = pd.DataFrame(run.metrics)
    terms = [term for term in _TERMS if term in metrics]
    for axes, term in zip(bottom.subplots(1, len(terms), squeeze=False)[0], terms, strict=True):
        draw_term(axes, metrics, term)
    return figure


def confusion_figure(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """Of counts [true class, predicted class]. Classes are numbered from 1."""
    figure = Figure(figsize=(8.4, 6.4), layout="compressed")
    axes = figure.subplots()
    size = len(classes)
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    extent = (0.5, size + 0.5, size + 0.5, 0.5)
    picture = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, extent=extent)
    figure.colorbar(picture, shrink=0.7).set_label("Share of the true class (%)", fontsize=9)
    label(axes, "Confusion matrix", "Predicted class", "True class")
    if size <= _MOST_NAMED_CLASSES:
        names = [f"{number}  {drawable(name[:24])}" for number, name in enumerate(classes, 1)]
        axes.set_xticks(range(1, size + 1))
        axes.set_yticks(range(1, size + 1), names)
        for y, x in np.argwhere(counts):
            colour = "white" if shares[y, x] > 60 else "black"
            axes.text(x + 1, y + 1, counts[y, x], color=colour, size=7, ha="center", va="center")
    return figure


def first_kernels(run: Run) -> np.ndarray:
    """The first block's float weights, with a separable pair folded: [out, in, y, x]."""
    return run.network.blocks[0].kernel().detach().cpu().numpy()


def draw_kernels(axes: Axes, run: Run, title: str) -> None:
    """The first block's kernels, side by side."""
    tiles = _kernel_tiles(run)
    peaks = np.abs(tiles).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12)
    shades = 0.5 + 0.42 * tiles / peaks  # darker than the white gaps
    zoom = np.clip(_TILE_PIXELS // max(tiles.shape[1:3]), 1, 4)
    axes.imshow(_side_by_side(shades.repeat(zoom, 1).repeat(zoom, 2)), interpolation="nearest")
    label(axes, title, "Each scaled to its largest weight; mid-grey is zero")
    axes.set(xticks=[], yticks=[], frame_on=False)


def _kernel_tiles(run: Run) -> np.ndarray:
    """[tile, y, x, RGB]. A kernel along one axis, as for sound, has a row for each input."""
    kernels = first_kernels(run)
    count, inputs, height, width = kernels.shape
    if run.trained.encoder.format.kind == "images" and inputs == 3:
        return kernels[:_MOST_TILES].transpose(0, 2, 3, 1)
    if height == 1 or width == 1:
        grey = kernels.reshape(count, inputs, height * width)
    else:  # a tile for each input channel
        grey = kernels.reshape(count * inputs, height, width)
    return grey[:_MOST_TILES, :, :, None].repeat(3, axis=3)


def _side_by_side(tiles: np.ndarray) -> np.ndarray:
    """One picture [y, x, RGB] of the tiles with white gaps, about twice as wide as it is high."""
    count, height, width, _ = tiles.shape
    columns = min(math.ceil(math.sqrt(2 * count * height / width)), count)
    rows = math.ceil(count / columns)
    sheet = np.ones((rows * (height + 1) - 1, columns * (width + 1) - 1, 3))
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        top = row * (height + 1)
        left = column * (width + 1)
        sheet[top : top + height, left : left + width] = tile
    return sheet


def draw_raster(axes: Axes, run: Run, image: np.ndarray) -> None:
    """The spikes of a few neurons of the first block, in a band of trials for each."""
    if run.trained.encoder.shape[0] == 1:  # a still picture can be shown for any time
        run = run.with_settings(steps=max(run.steps, _RASTER_STEPS))
    spikes = run.record(image[None], trials=_RASTER_TRIALS).spikes.values[:, 0]
    trains = spikes.reshape(_RASTER_TRIALS, run.steps, -1).transpose(2, 0, 1)
    neurons = _spread_of_neurons(trains.sum(axis=(1, 2)))
    band_height = _RASTER_TRIALS + 2  # with an empty row above and below
    first_rows = np.arange(len(neurons)) * band_height
    for neuron, first_row in zip(neurons, first_rows, strict=True):
        trials, steps = np.nonzero(trains[neuron])
        rows = first_row + trials
        axes.vlines(steps + 1, rows - 0.38, rows + 0.38, color="black", linewidth=1.2)
    band_tops = first_rows - 1.5
    for top in band_tops[::2]:
        axes.axhspan(top, top + band_height, color="0.92", zorder=0)
    axes.set_yticks(first_rows + (_RASTER_TRIALS - 1) / 2, map(str, neurons))
    axes.set(xlim=(0.5, run.steps + 0.5), ylim=(band_tops[0], band_tops[-1] + band_height))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    title = f"Block 1: one image, {_RASTER_TRIALS} trials"
    label(axes, title, "Time (steps)", "Neuron (one row for each trial)")


def _spread_of_neurons(totals: np.ndarray) -> np.ndarray:
    """From slow to fast among those that fire, by their numbers of spikes [neuron]."""
    firing = max(int(np.count_nonzero(totals)), _RASTER_NEURONS)
    by_rate = totals.argsort(kind="stable")[-firing:]
    quantiles = np.linspace(0.3, 0.9, _RASTER_NEURONS)
    return by_rate[(quantiles * len(by_rate)).astype(int)]


def draw_term(axes: Axes, metrics: pd.DataFrame, term: str) -> None:
    """One metric over the updates, with a curve for each stage of training that has it."""
    stages = metrics.dropna(subset=term).groupby("stage", sort=False)[term]
    for index, (stage, values) in enumerate(stages):
        style: dict[str, Any] = series_style(index) | {"marker": ""}
        axes.plot(np.arange(len(values)) + 1, values, label=stage, **style)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend(fontsize=8, frameon=False)
    title, unit = _TERMS[term]
    label(axes, title, "Update", unit)
