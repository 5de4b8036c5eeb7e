"""The points that a panel shows, and a sentence that sums them up."""

import pandas as pd

from sffl_snn.studies.design import Panel
from sffl_snn.studies.tables import INTERVAL_SEEDS
from sffl_snn.studies.units import BUNDLED, Quantities, Quantity

_MOST_NAMED = 4  # comparisons of each kind in a sentence
_LABELS = ["condition", "test", "level"]


def panel_points(panel: Panel, summary: pd.DataFrame, quantities: Quantities) -> pd.DataFrame:
    """Rows of the summary, with the columns series, x, y, low, high and by_seed.

    Against a reference, the rows that are not compared with it have no y.
    """
    for column, wanted in panel.where.items():
        summary = summary[summary[column].isin(wanted if isinstance(wanted, list) else [wanted])]
    rows = summary[summary["measure"] == panel.measure]
    if panel.x not in rows:  # it is another measure
        along = summary[summary["measure"] == panel.x]
        along = along.assign(**{panel.x: along["mean"] * quantities[panel.x].scale})
        rows = rows.merge(along[[*_LABELS, panel.x]], on=_LABELS)
    rows = rows.dropna(subset=[panel.x, panel.series or panel.x])
    # A value may have several references. Keep one row for it, with the panel's if there is one.
    rows = rows.sort_values("reference", key=lambda names: names != panel.against, kind="stable")
    rows = rows.drop_duplicates(_LABELS).sort_index()
    if panel.against:
        compared = rows[rows["reference"] == panel.against]
        values = compared[["difference", "difference_low", "difference_high", "difference_by_seed"]]
    else:
        values = rows[["mean", "low", "high", "by_seed"]]
    values = values.set_axis(["y", "low", "high", "by_seed"], axis=1)
    series = rows[panel.series].map(_label_text) if panel.series else ""
    return rows[_LABELS].assign(series=series, x=rows[panel.x]).join(values)


def conclusion(panel: Panel, summary: pd.DataFrame, quantities: Quantities = BUNDLED) -> str:
    """Of every difference in a panel. One is clear if its interval leaves out zero."""
    quantity = quantities[panel.measure]
    points = panel_points(panel, summary, quantities).dropna(subset="y")
    points = points.sort_values("y", key=abs, ascending=False, kind="stable")
    varying = [column for column in _LABELS if points[column].nunique() > 1] or ["condition"]
    by_verdict = {
        "clearly higher": points[points["low"] > 0],
        "clearly lower": points[points["high"] < 0],
        "not clearly different": points[(points["low"] <= 0) & (points["high"] >= 0)],
        f"not judged, with fewer than {INTERVAL_SEEDS} seeds,": points[points["low"].isna()],
    }
    clauses = [
        f"{verdict} in {len(rows)} of {len(points)} ({_listed(rows, varying, quantity)})"
        for verdict, rows in by_verdict.items()
        if len(rows)
    ]
    return f"{panel.heading}, {quantity.name} is {', and '.join(clauses) or 'not measured'}."


def _listed(points: pd.DataFrame, columns: list[str], quantity: Quantity) -> str:
    """The first few differences, each named by its labels in those columns."""
    entries = []
    for _, point in points[:_MOST_NAMED].iterrows():
        name = ", ".join(point[columns].dropna().map(_label_text))
        size = quantity.text(point["y"], difference=True)
        entries.append(f"{name}: {size} {quantity.unit_of(difference=True)}".rstrip())
    if len(points) > _MOST_NAMED:
        entries.append("…")
    return "; ".join(entries)


def _label_text(label: object) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)
