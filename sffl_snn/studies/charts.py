"""Draws a summary: curves against a number, or a dot for each name, with 95% intervals."""

from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from sffl_snn.studies.design import Chart, Panel
from sffl_snn.studies.style import label, series_style
from sffl_snn.studies.tables import AXES, is_share

_BARS: dict[str, Any] = {"capsize": 2, "elinewidth": 0.8}
_Series = list[tuple[str, dict[str, Any], pd.DataFrame]]  # each with its name and style


def draw(chart: Chart, summary: pd.DataFrame) -> Figure:
    panels = [(panel, _points(panel, summary)) for panel in chart.panels]
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    names = max(0 if _is_numeric(points) else points["x"].nunique() for _, points in panels)
    height = min(max(3.6, 1.5 + 0.27 * names), 40)
    figure = Figure(figsize=(5.4 * columns, height * rows), layout="constrained")
    styles: dict[str | None, dict[str, int]] = {}  # a series keeps its look across the panels
    for index, (panel, points) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        known = styles.setdefault(panel.series, {})
        series = [
            (name, series_style(known.setdefault(name, len(known))), part)
            for name, part in points.groupby("series", sort=False)
        ]
        title = f"{ascii_lowercase[index]}  {panel.title}" if len(panels) > 1 else panel.title
        if points.empty:
            label(axes, title)
            axes.text(0.5, 0.5, "No values", ha="center", transform=axes.transAxes)
        elif _is_numeric(points):
            _draw_curves(axes, panel, series, np.unique(points["x"]))
            label(axes, title, panel.x_label or AXES.get(panel.x, panel.x), _value_label(panel))
        else:
            _draw_dots(axes, panel, series, list(points["x"].unique()))
            label(axes, title, _value_label(panel), panel.x_label)
        if len(series) > 1:
            below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.65 / height)}
            axes.legend(fontsize=8, frameon=False, ncols=2, handlelength=3, **below)
    return figure


def _points(panel: Panel, summary: pd.DataFrame) -> pd.DataFrame:
    """Columns: series, x, y, and reach, which is half the interval."""
    for column, wanted in panel.where.items():
        summary = summary[summary[column].isin(wanted if isinstance(wanted, list) else [wanted])]
    rows = summary[summary["measure"] == panel.measure]
    if panel.x not in rows:
        along = summary[summary["measure"] == panel.x]
        along = along.assign(**{panel.x: along["mean"] * _scale(panel.x)})
        keys = ["condition", "test", "level"]
        rows = rows.merge(along[[*keys, panel.x]], on=keys)
    middle, high = ("difference", "difference_high") if panel.paired else ("mean", "high")
    points = {
        "series": rows[panel.series] if panel.series else "",
        "x": rows[panel.x],
        "y": rows[middle] * _scale(panel.measure),
        "reach": (rows[high] - rows[middle]) * _scale(panel.measure),
    }
    return pd.DataFrame(points).dropna(subset=["series", "x", "y"])


def _draw_curves(axes: Axes, panel: Panel, series: _Series, places: np.ndarray) -> None:
    for name, style, points in series:
        points = points.sort_values("x")
        axes.errorbar(points["x"], points["y"], points["reach"], label=name, **style, **_BARS)
    if panel.log:
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    elif len(places) <= 6 and panel.x not in AXES:
        axes.set_xticks(places, [f"{place:g}" for place in places])
    if panel.paired:
        axes.axhline(0, color="0.5", linewidth=0.8, zorder=0)
    if panel.x == "confidence":
        axes.axline((100, 100), slope=1, color="0.5", linewidth=0.8, zorder=0)
    axes.grid(axis="y", color="0.92")


def _draw_dots(axes: Axes, panel: Panel, series: _Series, names: list[str]) -> None:
    for index, (name, style, points) in enumerate(series):
        shift = (index - (len(series) - 1) / 2) * 0.6 / len(series)
        places = points["x"].map(names.index) + shift
        style = style | {"linestyle": "none"}
        axes.errorbar(points["y"], places, xerr=points["reach"], label=name, **style, **_BARS)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    if panel.paired:
        axes.axvline(0, color="0.5", linewidth=0.8, zorder=0)
    axes.grid(axis="x", color="0.92")


def _is_numeric(points: pd.DataFrame) -> bool:
    return pd.api.types.is_numeric_dtype(points["x"])


def _scale(measure: str) -> int:
    return 100 if is_share(measure) else 1


def _value_label(panel: Panel) -> str:
    name = AXES[panel.measure]
    return f"Δ {name.replace('(%)', '(points)')}" if panel.paired else name
