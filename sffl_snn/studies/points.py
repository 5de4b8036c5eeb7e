"""The values that a panel shows."""

import pandas as pd

from sffl_snn.studies.design import Panel
from sffl_snn.studies.words import capitalised, in_words, measure_of


def panel_points(panel: Panel, summary: pd.DataFrame) -> pd.DataFrame:
    """Columns: series, x, y, low, high, and each, which lists the seeds' values.

    In a paired panel, a reference has no y.
    """
    for column, wanted in panel.where.items():
        summary = summary[summary[column].isin(wanted if isinstance(wanted, list) else [wanted])]
    rows = summary[summary["measure"] == panel.measure]
    if panel.x not in rows:
        along = summary[summary["measure"] == panel.x]
        along = along.assign(**{panel.x: along["mean"] * measure_of(panel.x).scale})
        keys = ["condition", "test", "level"]
        rows = rows.merge(along[[*keys, panel.x]], on=keys)
    prefix = "difference_" if panel.paired else ""
    points = {
        "series": rows[panel.series].map(_name, na_action="ignore") if panel.series else "",
        "x": rows[panel.x].map(_name) if is_named(rows[panel.x]) else rows[panel.x],
        "y": rows["difference" if panel.paired else "mean"],
        **{column: rows[prefix + column] for column in ("low", "high", "each")},
    }
    return pd.DataFrame(points)[rows[panel.x].notna()].dropna(subset="series")


def is_named(places: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(places)


def x_label(panel: Panel) -> str:
    return capitalised(in_words(panel.x_label)) or measure_of(in_words(panel.x)).axis()


def _name(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else in_words(str(value))
