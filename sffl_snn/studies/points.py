"""The values that a panel shows, and a sentence that sums them up."""

import pandas as pd

from sffl_snn.studies.design import Panel
from sffl_snn.studies.tables import EACH, INTERVAL_SEEDS
from sffl_snn.studies.words import measure_of

_NAMED = 4  # comparisons of each kind in a sentence
_LABELS = ["condition", "test", "level"]


def panel_points(panel: Panel, summary: pd.DataFrame) -> pd.DataFrame:
    """Rows of the summary, with the columns series, x, y, low, high and each (the seeds' values).

    Against a reference, the rows that are not compared with it have no y.
    """
    for column, wanted in panel.where.items():
        summary = summary[summary[column].isin(wanted if isinstance(wanted, list) else [wanted])]
    rows = summary[summary["measure"] == panel.measure]
    if panel.x not in rows:
        along = summary[summary["measure"] == panel.x]
        along = along.assign(**{panel.x: along["mean"] * measure_of(panel.x).scale})
        rows = rows.merge(along[[*_LABELS, panel.x]], on=_LABELS)
    rows = rows.dropna(subset=[panel.x, panel.series or panel.x])
    rows = rows.sort_values("reference", key=lambda names: names != panel.against, kind="stable")
    rows = rows.drop_duplicates(_LABELS).sort_index()  # a value may have several references
    values = rows[["mean", "low", "high", EACH[0]]]
    if panel.against:
        values = rows[["difference", "difference_low", "difference_high", EACH[1]]]
        values = values[rows["reference"] == panel.against]
    values = values.set_axis(["y", "low", "high", "each"], axis=1)
    series = rows[panel.series].map(_name) if panel.series else ""
    return rows[_LABELS].assign(series=series, x=rows[panel.x]).join(values)


def conclusion(panel: Panel, summary: pd.DataFrame) -> str:
    """Of every difference in a panel. One is clear if its interval leaves out zero."""
    points, measure = panel_points(panel, summary).dropna(subset="y"), measure_of(panel.measure)
    points = points.sort_values("y", key=abs, ascending=False, kind="stable")
    telling = [column for column in _LABELS if points[column].nunique() > 1] or _LABELS[:1]
    unit = {"%": " points", "bits": " bits"}.get(measure.unit, "")

    def listed(rows: pd.DataFrame) -> str:
        named = [
            f"{', '.join(row[telling].dropna().map(_name))}: {measure.text(row['y'], True)}{unit}"
            for _, row in rows[:_NAMED].iterrows()
        ]
        return "; ".join(named + ["…"] * (len(rows) > _NAMED))

    verdicts = {
        "clearly higher": points["low"] > 0,
        "clearly lower": points["high"] < 0,
        "not clearly different": (points["low"] <= 0) & (points["high"] >= 0),
        f"not judged, with fewer than {INTERVAL_SEEDS} seeds,": points["low"].isna(),
    }
    findings = [
        f"{verdict} in {holds.sum()} of {len(points)} ({listed(points[holds])})"
        for verdict, holds in verdicts.items()
        if holds.any()
    ]
    return f"{panel.heading}, {measure.name} is {', and '.join(findings) or 'not measured'}."


def _name(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
