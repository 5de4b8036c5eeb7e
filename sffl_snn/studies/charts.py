"""Draws a summary: curves against a number, or a dot for each name, with 95% intervals."""

import textwrap
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import EngFormatter, LogLocator

from sffl_snn.studies.design import Chart, Panel
from sffl_snn.studies.style import label, series_style
from sffl_snn.studies.tables import AXES, is_share

_BARS: dict[str, Any] = {"capsize": 2, "elinewidth": 0.8}
_GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "zorder": 0}
_LEGEND: dict[str, Any] = {"fontsize": 8, "frameon": False, "handlelength": 3}
_Series = list[tuple[str, dict[str, Any], pd.DataFrame]]  # each with its name and style


def draw(chart: Chart, summary: pd.DataFrame) -> Figure:
    panels = [(panel, _points(panel, summary)) for panel in chart.panels]
    columns = min(2, len(panels))
    rows = -(-len(panels) // columns)
    lines = max(sum(name.count("\n") + 1 for name in _names(points)) for _, points in panels)
    height = min(max(3.4, 1.5 + 0.25 * lines), 40)
    figure = Figure(
        figsize=(5.4 * columns, height * rows), layout=ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.1)
    )
    one_legend = len({tuple(points["series"].unique()) for _, points in panels}) == 1
    styles: dict[str | None, dict[str, int]] = {}  # a series keeps its look across the panels
    for index, (panel, points) in enumerate(panels):
        axes, known = (
            figure.add_subplot(rows, columns, index + 1),
            styles.setdefault(panel.series, {}),
        )
        series = [
            (name, series_style(known.setdefault(name, len(known))), part)
            for name, part in points.groupby("series", sort=False)
        ]
        series = [each for each in series if each[2]["y"].notna().any()]
        title = f"{ascii_lowercase[index]}  {panel.title}" if len(panels) > 1 else panel.title
        if not series:
            label(axes, title)
            axes.text(0.5, 0.5, "No values", ha="center", transform=axes.transAxes)
        elif names := _names(points):
            _draw_dots(axes, panel, series, names)
            label(axes, title, _value_label(panel), panel.x_label)
        else:
            _draw_curves(axes, panel, series, np.unique(points["x"]))
            label(axes, title, panel.x_label or AXES.get(panel.x, panel.x), _value_label(panel))
        if len(series) > 1 and not one_legend:
            axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.7 / height), ncols=3, **_LEGEND)
        elif len(series) > 1 and index == 0:
            figure.legend(loc="outside lower center", ncols=6, **_LEGEND)
    return figure


def _points(panel: Panel, summary: pd.DataFrame) -> pd.DataFrame:
    """Columns: series, x, y, and reach, which is half the interval. A reference has no y."""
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
    return pd.DataFrame(points).dropna(subset=["series", "x"])


def _names(points: pd.DataFrame) -> list[str]:
    """A dot plot's rows. There are none if x is a number."""
    if pd.api.types.is_numeric_dtype(points["x"]):
        return []
    return [_wrapped(name) for name in points["x"].unique()]


def _wrapped(name: str) -> str:
    return textwrap.fill(name.replace(" = ", "\xa0=\xa0"), 30, break_long_words=False)


def _draw_curves(axes: Axes, panel: Panel, series: _Series, places: np.ndarray) -> None:
    for name, style, points in series:
        points = points.sort_values("x")
        axes.errorbar(points["x"], points["y"], points["reach"], label=name, **style, **_BARS)
    if panel.log:
        axes.set_xscale("log")
        axes.minorticks_off()
        doubling = panel.x == "steps"
        axes.xaxis.set_major_locator(LogLocator(2) if doubling else LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    elif len(places) <= 6 and panel.x not in AXES:
        axes.set_xticks(places, [f"{place:g}" for place in places])
    if panel.paired:
        axes.axhline(0, **_GUIDE)
    if panel.x == "confidence":
        axes.axline((100, 100), slope=1, **_GUIDE)
    axes.set_ylim(_possible(panel, axes.get_ylim()))
    axes.grid(axis="y", color="0.92")


def _draw_dots(axes: Axes, panel: Panel, series: _Series, names: list[str]) -> None:
    for index, (name, style, points) in enumerate(series):
        shift = (index - (len(series) - 1) / 2) * 0.5 / len(series)
        places = points["x"].map(_wrapped).map(names.index) + shift
        style = style | {"linestyle": "none"}
        axes.errorbar(points["y"], places, xerr=points["reach"], label=name, **style, **_BARS)
    axes.set_yticks(range(len(names)), names)
    if panel.paired:
        axes.axvline(0, **_GUIDE)
    axes.set(xlim=_possible(panel, axes.get_xlim()), ylim=(len(names) - 0.5, -0.5))
    axes.grid(axis="x", color="0.92")


def _possible(panel: Panel, limits: tuple[float, float]) -> tuple[float, float]:
    """With few seeds, an interval can reach far past the values that a share can take."""
    if not is_share(panel.measure):
        return limits
    return max(limits[0], -102 if panel.paired else -2), min(limits[1], 102)


def _scale(measure: str) -> int:
    return 100 if is_share(measure) else 1


def _value_label(panel: Panel) -> str:
    name = AXES[panel.measure]
    return f"Δ {name.replace('(%)', '(points)')}" if panel.paired else name
