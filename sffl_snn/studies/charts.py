"""Draws a summary as curves or as dots: means, 95% intervals, and each seed."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from sffl_chip.batching import batches
from sffl_snn.studies.design import Chart, Panel
from sffl_snn.studies.panels import panel_points
from sffl_snn.studies.style import drawable, label, series_style
from sffl_snn.studies.units import BUNDLED, Quantities

_BARS: dict[str, Any] = {"capsize": 2, "elinewidth": 0.8}
_SEEDS: dict[str, Any] = {"s": 7, "facecolors": "white", "linewidths": 0.6, "zorder": 3}
_GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "zorder": 0.8}
_LEGEND: dict[str, Any] = {
    "loc": "upper center",
    "ncols": 3,
    "fontsize": 8,
    "title_fontsize": 8,
    "frameon": False,
    "handlelength": 3,
}
_PANEL_WIDTH = 5.4  # inches
_LEGEND_DROP = 0.7  # inches below the axes
_CURVE_GAP = 0.018  # of the range of x: curves stand side by side, so that no bar hides another
_TICK_GAP = 0.08  # of that range: levels that are so far apart each get a tick
_ROW_SHARE = 0.7  # of a dot plot's row, which its series fill


class _Series(NamedTuple):
    name: str
    style: dict[str, Any]
    points: pd.DataFrame


def draw(chart: Chart, summary: pd.DataFrame, quantities: Quantities = BUNDLED) -> Figure:
    """The chart's panels, in two columns."""
    tables = [panel_points(panel, summary, quantities) for panel in chart.panels]
    columns = min(2, len(tables))
    heights = [max(map(_height_for, tables[row])) for row in batches(len(tables), columns)]
    figure = Figure(figsize=(_PANEL_WIDTH * columns, sum(heights)), layout="constrained")
    places = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    key = "Large marks are means, and small rings are single seeds."
    if summary["low"].notna().any():
        key += " Bars are 95% intervals."
    figure.supxlabel(key, x=0.01, ha="left", fontsize=8, color="0.35")

    shared_legend = len({tuple(points["series"].unique()) for points in tables}) == 1
    bottom_left = (len(heights) - 1) * columns
    styles: dict[str | None, dict[str, int]] = defaultdict(dict)  # by the series' column
    for index, (panel, points) in enumerate(zip(chart.panels, tables, strict=True)):
        axes = figure.add_subplot(places[index])
        series = _series_of(points, styles[panel.series])
        letter = f"{ascii_lowercase[index]}  " if len(tables) > 1 else ""
        _draw_panel(axes, letter + panel.heading, panel, points, series, quantities)
        if len(series) > 1 and (not shared_legend or index == bottom_left):
            title = None if panel.series in ("condition", "test") else panel.series
            drop = _LEGEND_DROP / heights[index // columns]
            axes.legend(title=title, bbox_to_anchor=(0.5, -drop), **_LEGEND)
    return figure


def _series_of(points: pd.DataFrame, styles: dict[str, int]) -> list[_Series]:
    """Those with values. `styles` numbers them, so that each keeps its look across the panels."""
    series = []
    for name, rows in points.groupby("series", sort=False):
        style = series_style(styles.setdefault(name, len(styles)))
        if rows["y"].notna().any():
            series.append(_Series(drawable(name), style, rows))
    return series


def _draw_panel(
    axes: Axes,
    title: str,
    panel: Panel,
    points: pd.DataFrame,
    series: Sequence[_Series],
    quantities: Quantities,
) -> None:
    quantity = quantities[panel.measure]
    value_label = drawable(quantity.axis_label(difference=bool(panel.against)))
    value_label = re.sub(r"ED_([cd])", r"ED$_\1$", value_label)
    if not series:
        label(axes, title)
        axes.text(0.5, 0.5, "No values", ha="center", transform=axes.transAxes)
    elif names := _row_names(points):
        _draw_dots(axes, panel, series, names, quantity.scale)
        label(axes, title, value_label, panel.x_label)
    else:
        _draw_curves(axes, panel, series, np.unique(points["x"]), quantity.scale)
        x_label = panel.x_label or quantities[panel.x].axis_label()
        label(axes, title, x_label, textwrap.fill(value_label, 42))


def _draw_curves(
    axes: Axes, panel: Panel, series: Sequence[_Series], places: np.ndarray, scale: float
) -> None:
    x_is_measured = panel.x in BUNDLED
    gap = 0 if panel.log_x or x_is_measured else _CURVE_GAP * np.ptp(places)
    for (name, style, points), shift in zip(series, _shifts(len(series), gap), strict=True):
        points = points.assign(x=points["x"] + shift).sort_values("x")
        means, reaches, seeds = _marks(points, scale)
        axes.errorbar(points["x"], means, reaches, label=name, **style, **_BARS)
        axes.scatter(seeds["x"], seeds["y"], edgecolors=style["color"], **_SEEDS)
    if panel.log_x:
        axes.set_xscale("log")
        axes.minorticks_off()
        doubling = panel.x == "steps"
        axes.xaxis.set_major_locator(LogLocator(2) if doubling else LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    elif not x_is_measured and (np.diff(places) >= _TICK_GAP * np.ptp(places)).all():
        axes.set_xticks(places, [f"{place:g}" for place in places])
    if panel.against:
        axes.axhline(0, **_GUIDE)
    if panel.x == "confidence":  # perfect calibration
        axes.axline((100, 100), slope=1, **_GUIDE)
    axes.grid(axis="y", color="0.92")


def _draw_dots(
    axes: Axes, panel: Panel, series: Sequence[_Series], names: list[str], scale: float
) -> None:
    shifts = _shifts(len(series), _ROW_SHARE / len(series))
    for (name, style, points), shift in zip(series, shifts, strict=True):
        points = points.assign(x=points["x"].map(names.index) + shift)
        means, reaches, seeds = _marks(points, scale)
        style = style | {"linestyle": "none"}
        axes.errorbar(means, points["x"], xerr=reaches, label=name, **style, **_BARS)
        axes.scatter(seeds["y"], seeds["x"], edgecolors=style["color"], **_SEEDS)
    axes.set_yticks(range(len(names)), map(_wrapped, names))
    if panel.against:
        axes.axvline(0, **_GUIDE)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="x", color="0.92")


def _marks(points: pd.DataFrame, scale: float) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """As they are drawn: the means, their bars' reach [side, point], and a row for each seed."""
    means, lows, highs = scale * points[["y", "low", "high"]].to_numpy(float).T
    reaches = abs(np.stack([lows, highs]) - means)
    seeds = points.explode("by_seed").dropna(subset="by_seed")
    return means, reaches, seeds.assign(y=scale * seeds["by_seed"])


def _shifts(count: int, gap: float) -> np.ndarray:
    """So many places around 0."""
    return gap * (np.arange(count) - (count - 1) / 2)


def _height_for(points: pd.DataFrame) -> float:
    """Of a panel, in inches: a dot plot grows with the lines of its rows' names."""
    lines = sum(len(_wrapped(name).splitlines()) for name in _row_names(points))
    return float(np.clip(1.5 + 0.25 * lines, 3.4, 40))


def _row_names(points: pd.DataFrame) -> list[str]:
    """A dot plot's rows. There are none if x is a number."""
    return [] if pd.api.types.is_numeric_dtype(points["x"]) else list(points["x"].unique())


def _wrapped(name: str) -> str:
    unbroken = drawable(name).replace(" = ", "\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}")
    return textwrap.fill(unbroken, 30, break_long_words=False)
