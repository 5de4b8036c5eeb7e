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

_KERNELS, _NEURONS, _TRIALS = 96, 4, 6
_NAMED_CLASSES = 25
_TERMS = {
    "ed_c": ("Consistency, ED$_c$ (lower is better)", "Effective dimensions"),
    "ed_d": ("Diversity, ED$_d$ (higher is better)", "Effective dimensions"),
    "accuracy": ("Training with labels", "Share correct"),
}


def run_figure(run: Run, image: np.ndarray | None = None) -> Figure:
    """The raster needs spiking blocks and an `image`, uint8 [frame, channel, y, x]."""
    figure = Figure(figsize=(10, 6.4), layout="constrained")
    rows = figure.add_gridspec(2, height_ratios=(1.25, 1))
    top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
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
    axes, size = figure.subplots(), len(classes)
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    extent = (0.5, size + 0.5, size + 0.5, 0.5)
    picture = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, extent=extent)
    figure.colorbar(picture, shrink=0.7).set_label("Share of the true class (%)", fontsize=9)
    label(axes, "Confusion matrix", "Predicted class", "True class")
    if size <= _NAMED_CLASSES:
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
    shown = first_kernels(run)[:_KERNELS]
    if shown.shape[1] != 3:  # not colours: one tile for each input channel
        shown = shown.reshape(-1, 1, *shown.shape[2:])[:_KERNELS].repeat(3, axis=1)
    peaks = np.abs(shown).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12)
    tiles = np.kron(0.5 + 0.42 * shown / peaks, np.ones((4, 4)))  # darker than the thin white gaps
    columns, side = math.ceil(math.sqrt(2 * len(shown))), tiles.shape[-1] + 1
    sheet = np.ones((-(-len(shown) // columns) * side - 1, columns * side - 1, 3))
    for index, tile in enumerate(tiles):
        y, x = (side * place for place in divmod(index, columns))
        sheet[y : y + side - 1, x : x + side - 1] = tile.transpose(1, 2, 0)
    axes.imshow(sheet, interpolation="nearest")
    label(axes, title, "Each scaled to its largest weight; mid-grey is zero")
    axes.set(xticks=[], yticks=[], frame_on=False)


def draw_raster(axes: Axes, run: Run, image: np.ndarray) -> None:
    spikes = run.record(image[None], trials=_TRIALS).spikes.values[:, 0]
    trains = spikes.reshape(*spikes.shape[:2], -1).transpose(2, 0, 1)  # [neuron, trial, step]
    totals = trains.sum(axis=(1, 2))
    ranked = totals.argsort(kind="stable")[-max(int(np.count_nonzero(totals)), _NEURONS) :]
    chosen = ranked[(np.linspace(0.3, 0.9, _NEURONS) * len(ranked)).astype(int)]
    band = _TRIALS + 2
    for place, neuron in enumerate(chosen):
        trial, step = np.nonzero(trains[neuron])
        row = place * band + trial
        axes.vlines(step + 1, row - 0.38, row + 0.38, color="black", linewidth=1.2)
        if place % 2 == 0:
            axes.axhspan(place * band - 1.5, place * band + band - 1.5, color="0.92", zorder=0)
    axes.set_yticks(np.arange(_NEURONS) * band + (_TRIALS - 1) / 2, map(str, chosen))
    axes.set(xlim=(0.5, run.steps + 0.5), ylim=(-1.5, _NEURONS * band - 1.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    title = f"Block 1: one image, {_TRIALS} trials"
    label(axes, title, "Time (steps)", "Neuron (one row for each trial)")


def draw_term(axes: Axes, metrics: pd.DataFrame, term: str) -> None:
    stages = metrics.dropna(subset=term).groupby("stage", sort=False)[term]
    for index, (stage, values) in enumerate(stages):
        style: dict[str, Any] = series_style(index) | {"marker": ""}
        axes.plot(np.arange(len(values)) + 1, values, label=stage, **style)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend(fontsize=8, frameon=False)
    label(axes, _TERMS[term][0], "Update", _TERMS[term][1])
