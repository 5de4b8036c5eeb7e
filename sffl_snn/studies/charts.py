"""Draws a summary as curves or as dots: means, 95% intervals, and each seed."""

import re
import textwrap
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from sffl_snn.studies.design import Chart, Panel
from sffl_snn.studies.points import panel_points
from sffl_snn.studies.style import drawable, label, series_style
from sffl_snn.studies.words import MEASURES, measure_of

_BARS: dict[str, Any] = {"capsize": 2, "elinewidth": 0.8}
_SEEDS: dict[str, Any] = {"s": 7, "facecolors": "white", "linewidths": 0.6, "zorder": 3}
_GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "zorder": 0.8}
_LEGEND: dict[str, Any] = {"fontsize": 8, "frameon": False, "handlelength": 3}
_LEGEND |= {"loc": "upper center", "ncols": 3, "title_fontsize": 8}
_Series = list[tuple[str, dict[str, Any], pd.DataFrame]]  # each with its name and style


def draw(chart: Chart, summary: pd.DataFrame) -> Figure:
    panels = [(panel, panel_points(panel, summary)) for panel in chart.panels]
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    lines = max(sum(_wrapped(name).count("\n") + 1 for name in _rows(p)) for _, p in panels)
    height = min(max(3.4, 1.5 + 0.25 * lines), 40)
    figure = Figure(figsize=(5.4 * columns, height * rows), layout="constrained")
    key = "Large marks are means, and small rings are single seeds."
    key += " Bars are 95% intervals." * bool(summary["low"].notna().any())
    figure.supxlabel(key, x=0.01, ha="left", fontsize=8, color="0.35")
    one_legend = len({tuple(points["series"].unique()) for _, points in panels}) == 1
    styles: dict[str | None, dict[str, int]] = {}  # a series keeps its look across the panels
    for index, (panel, points) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        known = styles.setdefault(panel.series, {})
        series = [
            (name, series_style(known.setdefault(name, len(known))), part)
            for name, part in points.groupby("series", sort=False)
        ]
        series = [each for each in series if each[2]["y"].notna().any()]
        title = f"{ascii_lowercase[index]}  " * (len(panels) > 1) + panel.heading
        value = re.sub(r"ED_(.)", r"ED$_\1$", measure_of(panel.measure).axis(bool(panel.against)))
        if not series:
            label(axes, title)
            axes.text(0.5, 0.5, "No values", ha="center", transform=axes.transAxes)
        elif names := _rows(points):
            _draw_dots(axes, panel, series, names)
            label(axes, title, value, panel.x_label)
        else:
            _draw_curves(axes, panel, series, np.unique(points["x"]))
            along = panel.x_label or measure_of(panel.x).axis()
            label(axes, title, along, textwrap.fill(value, 42))
        if len(series) > 1 and (not one_legend or index == 2 * rows - 2):
            named = None if panel.series in ("condition", "test") else panel.series
            axes.legend(title=named, bbox_to_anchor=(0.5, -0.7 / height), **_LEGEND)
    return figure


def _rows(points: pd.DataFrame) -> list[str]:
    """A dot plot's rows. There are none if x is a number."""
    return [] if pd.api.types.is_numeric_dtype(points["x"]) else list(points["x"].unique())


def _wrapped(name: str) -> str:
    return textwrap.fill(drawable(name).replace(" = ", "\xa0=\xa0"), 30, break_long_words=False)


def _marks(panel: Panel, points: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """As they are drawn: the means, their bars' reach [side, point], and a row for each seed."""
    scale, seeds = measure_of(panel.measure).scale, points.explode("each").dropna(subset="each")
    mean, low, high = scale * points[["y", "low", "high"]].to_numpy(float).T
    return mean, abs(np.stack([low, high]) - mean), seeds.assign(y=scale * seeds["each"])


def _draw_curves(axes: Axes, panel: Panel, series: _Series, places: np.ndarray) -> None:
    # Curves stand side by side, so that no bar hides another; a measured x stays where it is.
    gap = 0 if panel.log or panel.x in MEASURES else 0.018 * np.ptp(places)
    for index, (name, style, points) in enumerate(series):
        points = points.assign(x=points["x"] + gap * (index - (len(series) - 1) / 2))
        points = points.sort_values("x")
        mean, reach, seeds = _marks(panel, points)
        axes.errorbar(points["x"], mean, reach, label=name, **style, **_BARS)
        axes.scatter(seeds["x"], seeds["y"], edgecolors=style["color"], **_SEEDS)
    if panel.log:
        axes.set_xscale("log")
        axes.minorticks_off()
        doubling = panel.x == "steps"
        axes.xaxis.set_major_locator(LogLocator(2) if doubling else LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    elif len(places) <= 6 and panel.x not in MEASURES:
        axes.set_xticks(places, [f"{place:g}" for place in places])
    if panel.against:
        axes.axhline(0, **_GUIDE)
    if panel.x == "confidence":
        axes.axline((100, 100), slope=1, **_GUIDE)
    axes.grid(axis="y", color="0.92")


def _draw_dots(axes: Axes, panel: Panel, series: _Series, names: list[str]) -> None:
    for index, (name, style, points) in enumerate(series):
        shift = (index - (len(series) - 1) / 2) * 0.7 / len(series)
        points = points.assign(x=points["x"].map(names.index) + shift)
        mean, reach, seeds = _marks(panel, points)
        style = style | {"linestyle": "none"}
        axes.errorbar(mean, points["x"], xerr=reach, label=name, **style, **_BARS)
        axes.scatter(seeds["y"], seeds["x"], edgecolors=style["color"], **_SEEDS)
    axes.set_yticks(range(len(names)), map(_wrapped, names))
    if panel.against:
        axes.axvline(0, **_GUIDE)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="x", color="0.92")
