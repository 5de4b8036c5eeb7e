"""Draws a summary as curves or as dots: means, 95% intervals, each seed, and the conclusion."""

import re
import textwrap
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import EngFormatter, LogLocator

from sffl_snn.recipes.loading import KEYS
from sffl_snn.studies.design import Chart, Panel
from sffl_snn.studies.points import is_named, panel_points, x_label
from sffl_snn.studies.style import label, series_style
from sffl_snn.studies.words import MEASURES, in_words, measure_of, setting_name

_BARS: dict[str, Any] = {"capsize": 2, "elinewidth": 0.8}
_SEEDS: dict[str, Any] = {"s": 7, "facecolors": "white", "linewidths": 0.6, "zorder": 3}
_GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "zorder": 0.8}
_LEGEND: dict[str, Any] = {"fontsize": 8, "frameon": False, "handlelength": 3}
_LEGEND |= {"loc": "upper center", "ncols": 3, "title_fontsize": 8}
_WIDTH, _LETTERS, _LINE = 5.4, 70, 0.19  # a panel's inches and letters; a line's inches
_Series = list[tuple[str, dict[str, Any], pd.DataFrame]]  # each with its name and style


def draw(chart: Chart, summary: pd.DataFrame, conclusion: str) -> Figure:
    panels = [(panel, panel_points(panel, summary)) for panel in chart.panels]
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    lines = max(sum(name.count("\n") + 1 for name in _names(points)) for _, points in panels)
    height = min(max(3.4, 1.5 + 0.25 * lines), 40)
    key = "Large marks are means, and small rings are single seeds."
    key += " Bars are 95% intervals." * bool(summary["low"].notna().any())
    figure = _page(columns, height * rows, key, conclusion)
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
        title = f"{ascii_lowercase[index]}  {panel.title}" if len(panels) > 1 else panel.title
        title, value = in_words(title), _typeset(measure_of(panel.measure).axis(panel.paired))
        if not series:
            label(axes, title)
            axes.text(0.5, 0.5, "No values", ha="center", transform=axes.transAxes)
        elif names := _names(points):
            _draw_dots(axes, panel, series, names)
            label(axes, title, value, panel.x_label)
        else:
            _draw_curves(axes, panel, series, np.unique(points["x"]))
            label(axes, title, _typeset(x_label(panel)), textwrap.fill(value, 42))
        if len(series) > 1 and (not one_legend or index == 2 * rows - 2):
            named = setting_name(panel.series) if panel.series in KEYS else None
            axes.legend(title=named, bbox_to_anchor=(0.5, -0.7 / height), **_LEGEND)
    return figure


def _page(columns: int, height: float, key: str, conclusion: str) -> Figure:
    """A figure with `height` inches for panels, above the key and the conclusion."""
    text = textwrap.wrap(conclusion, _LETTERS * columns)
    footer = _LINE * (len(text) + 2)
    share = footer / (height + footer)
    layout = ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.1, rect=(0, share, 1, 1 - share))
    figure = Figure(figsize=(_WIDTH * columns, height + footer), layout=layout)
    inches: dict[str, Any] = {"transform": figure.dpi_scale_trans, "va": "top"}
    figure.text(0.15, footer, key, fontsize=8, color="0.35", **inches)
    figure.text(0.15, footer - 1.3 * _LINE, _typeset("\n".join(text)), fontsize=9.5, **inches)
    return figure


def _typeset(text: str) -> str:
    return re.sub(r"ED_([cd])", r"ED$_\1$", text)


def _names(points: pd.DataFrame) -> list[str]:
    """A dot plot's rows. There are none if x is a number."""
    return [_wrapped(name) for name in points["x"].unique()] if is_named(points["x"]) else []


def _wrapped(name: str) -> str:
    return textwrap.fill(name.replace(" = ", "\xa0=\xa0"), 30, break_long_words=False)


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
    if panel.paired:
        axes.axhline(0, **_GUIDE)
    if panel.x == "confidence":
        axes.axline((100, 100), slope=1, **_GUIDE)
    axes.grid(axis="y", color="0.92")


def _draw_dots(axes: Axes, panel: Panel, series: _Series, names: list[str]) -> None:
    for index, (name, style, points) in enumerate(series):
        shift = (index - (len(series) - 1) / 2) * 0.7 / len(series)
        points = points.assign(x=points["x"].map(_wrapped).map(names.index) + shift)
        mean, reach, seeds = _marks(panel, points)
        style = style | {"linestyle": "none"}
        axes.errorbar(mean, points["x"], xerr=reach, label=name, **style, **_BARS)
        axes.scatter(seeds["y"], seeds["x"], edgecolors=style["color"], **_SEEDS)
    axes.set_yticks(range(len(names)), names)
    if panel.paired:
        axes.axvline(0, **_GUIDE)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="x", color="0.92")
