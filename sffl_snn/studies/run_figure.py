"""One figure of a run: what it learnt, how it fires, and how it trained."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sffl_snn.runs.run import Run
from sffl_snn.studies.style import label, series_style

_KERNELS, _NEURONS, _TRIALS = 96, 6, 8


def run_figure(run: Run, image: np.ndarray | None = None) -> Figure:
    """The raster needs spiking blocks and an `image`, uint8 [frame, channel, y, x]."""
    figure = Figure(figsize=(10, 6.4), layout="constrained")
    rows = figure.add_gridspec(2, height_ratios=(1.25, 1))
    top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    if run.spiking and image is not None:
        left, right = top.subplots(1, 2)
        _draw_raster(right, run, image)
    else:
        left = top.subplots()
    _draw_kernels(left, first_kernels(run))

    metrics = pd.DataFrame(run.metrics)
    if "ed_c" in metrics:
        *terms, last = bottom.subplots(1, 3)
        names = {"ed_c": "Consistency, ED$_c$", "ed_d": "Diversity, ED$_d$"}
        for axes, (metric, name) in zip(terms, names.items(), strict=True):
            _draw_curves(axes, metrics, metric)
            label(axes, name, "Update", "Effective dimensions")
    else:
        last = bottom.subplots()
    _draw_curves(last, metrics, "loss")
    label(last, "Training with labels", "Update", "Cross-entropy (nats)")
    return figure


def first_kernels(run: Run) -> np.ndarray:
    """The first block's float weights, with a separable pair folded: [out, in, y, x]."""
    return run.network.blocks[0].kernel().detach().cpu().numpy()


def _draw_kernels(axes: Axes, kernels: np.ndarray) -> None:
    shown = kernels[:_KERNELS]
    if shown.shape[1] != 3:  # not colours: one tile for each input channel
        shown = shown.reshape(-1, 1, *shown.shape[2:])[:_KERNELS].repeat(3, axis=1)
    peaks = np.abs(shown).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12)
    columns, side = math.ceil(math.sqrt(1.5 * len(shown))), shown.shape[-1] + 1
    sheet = np.ones((-(-len(shown) // columns) * side - 1, columns * side - 1, 3))
    for index, tile in enumerate(0.5 + shown / peaks / 2):
        y, x = (side * place for place in divmod(index, columns))
        sheet[y : y + side - 1, x : x + side - 1] = tile.transpose(1, 2, 0)
    axes.imshow(sheet, interpolation="nearest")
    label(axes, "Kernels of block 1", "Each scaled to its largest weight; mid-grey is zero")
    axes.set(xticks=[], yticks=[], frame_on=False)


def _draw_raster(axes: Axes, run: Run, image: np.ndarray) -> None:
    spikes = run.record(image[None], trials=_TRIALS).spikes.values[:, 0]
    trains = spikes.reshape(*spikes.shape[:2], -1).transpose(2, 0, 1)  # [neuron, trial, step]
    totals = trains.sum(axis=(1, 2))
    ranked = totals.argsort(kind="stable")[-max(int(np.count_nonzero(totals)), _NEURONS) :]
    chosen = ranked[(np.linspace(0.4, 0.98, _NEURONS) * len(ranked)).astype(int)]
    band = _TRIALS + 2
    for place, neuron in enumerate(chosen):
        trial, step = np.nonzero(trains[neuron])
        row = place * band + trial
        axes.hlines(row, step + 0.7, step + 1.3, color="black", linewidth=2)
        if place % 2 == 0:
            axes.axhspan(place * band - 1.5, place * band + band - 1.5, color="0.92", zorder=0)
    axes.set_yticks(np.arange(_NEURONS) * band + (_TRIALS - 1) / 2, map(str, chosen))
    axes.set(xlim=(0.5, run.steps + 0.5), ylim=(-1.5, _NEURONS * band - 1.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    title = f"Spikes of block 1: one image, {_TRIALS} trials"
    label(axes, title, "Time (steps)", "Neuron (one row for each trial)")


def _draw_curves(axes: Axes, metrics: pd.DataFrame, metric: str) -> None:
    stages = metrics.dropna(subset=metric).groupby("stage", sort=False)[metric]
    for index, (stage, values) in enumerate(stages):
        style: dict[str, Any] = series_style(index) | {"marker": ""}
        axes.plot(np.arange(len(values)) + 1, values, label=stage, **style)
    axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.legend(fontsize=8, frameon=False)
