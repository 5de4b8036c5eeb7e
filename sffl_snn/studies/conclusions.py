"""What a chart shows, in a sentence. A difference is clear if its interval leaves out zero."""

import re

import pandas as pd

from sffl_snn.studies.design import Chart, Panel
from sffl_snn.studies.points import panel_points, x_label
from sffl_snn.studies.tables import INTERVAL_SEEDS
from sffl_snn.studies.words import in_words, measure_of

_TOO_FEW = f"it takes {INTERVAL_SEEDS} seeds to tell that from chance"


def conclude(chart: Chart, summary: pd.DataFrame) -> str:
    paired = [panel for panel in chart.panels if panel.paired]
    panels = chart.conclusions or paired[:1] or chart.panels[:1]
    return " ".join(_sentence(panel, summary) for panel in panels)


def _sentence(panel: Panel, summary: pd.DataFrame) -> str:
    points = panel_points(panel, summary).dropna(subset="y").sort_values("y", kind="stable")
    describe = _differences if panel.paired else _extremes
    finding = "could not be measured" if points.empty else describe(panel, points)
    return f"{in_words(panel.title)}, {measure_of(panel.measure).name} {finding}."


def _differences(panel: Panel, points: pd.DataFrame) -> str:
    if points["low"].isna().all():
        return f"differs by {_span(panel, points)}; {_TOO_FEW}"
    higher, lower = points[points["low"] > 0], points[points["high"] < 0]
    if len(points) == 1:
        side = "higher" if len(higher) else "lower" if len(lower) else ""
        verdict = f"clearly {side}" if side else "not clearly different"
        return f"is {verdict}: {_point(panel, points.iloc[0])}"
    if higher.empty and lower.empty:
        bounds = (_value(panel, each) for each in (points["low"].min(), points["high"].max()))
        return (
            f"is not clearly different in any of {len(points)} comparisons, whose 95% intervals "
            f"lie between {' and '.join(bounds)}"
        )
    sides = [
        f"clearly {side} in {len(clear)} of {len(points)} comparisons, by up to "
        + _point(panel, clear.iloc[end])
        for side, clear, end in (("higher", higher, -1), ("lower", lower, 0))
        if len(clear)
    ]
    if len(sides) == 1 and len(higher) + len(lower) < len(points):
        sides.append("not clearly different in the rest")
    return f"is {', and '.join(sides)}"


def _extremes(panel: Panel, points: pd.DataFrame) -> str:
    if len(points) == 1:
        return f"is {_span(panel, points)}"
    lowest, highest = points.iloc[0], points.iloc[-1]
    if pd.isna(lowest["high"]) or pd.isna(highest["low"]):
        verdict = _TOO_FEW
    elif lowest["high"] < highest["low"]:
        verdict = "the intervals are apart, so the difference is clear"
    else:
        verdict = "the intervals overlap, so the difference is not clear"
    return f"ranges from {_span(panel, points)}; {verdict}"


def _span(panel: Panel, points: pd.DataFrame) -> str:
    ends = (0,) if len(points) == 1 else (0, -1)
    return " to ".join(_point(panel, points.iloc[end]) for end in ends)


def _point(panel: Panel, point: pd.Series) -> str:
    """Such as: +1.20 points (4 trials, noise strength 2; 95% interval +0.40 to +2.00)."""
    place, text = point["x"], measure_of(panel.measure).text
    if not isinstance(place, str):
        name = re.split(r" \(|,", x_label(panel))[0]  # without its unit
        place = f"{name.lower()} {place:g}"
    about = ", ".join(filter(None, (point["series"], place)))
    if pd.notna(point["low"]):
        low, high = (text(point[end], panel.paired) for end in ("low", "high"))
        about += f"; 95% interval {low} to {high}"
    return f"{_value(panel, point['y'])} ({about})"


def _value(panel: Panel, value: float) -> str:
    measure = measure_of(panel.measure)
    unit = {"%": " points" if panel.paired else "%", "bits": " bits"}.get(measure.unit, "")
    return measure.text(value, panel.paired) + unit
