"""A study's values as a tidy table, and their means over seeds."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sffl_chip.text import printable
from sffl_snn.analysis import mean_interval
from sffl_snn.studies.design import Labels
from sffl_snn.studies.words import Measure, measure_of

KEYS = ["condition", "test", "level", "measure"]  # with the seed, these identify a value
EACH = ["each", "difference_each"]  # a summary's lists of the seeds' values, for its figures
INTERVAL_SEEDS = 3  # two seeds would give one that is 13 times as wide as their distance


def summarise(
    values: pd.DataFrame, references: Sequence[Labels], contrasts: Sequence[tuple[str, str]] = ()
) -> pd.DataFrame:
    """Means with 95% intervals, and the same for each seed's difference from its reference."""
    groups: dict[tuple[Any, ...], tuple[dict[str, Any], dict[int, float]]] = {}
    for row in records(values.drop(columns="network")):
        seed, value = row.pop("seed"), row.pop("value")
        groups.setdefault(_key(row), (row, {}))[1][seed] = value

    rows = []
    for key, (labels, by_seed) in groups.items():
        reference, differences = None, []
        for change in references:
            twin = _key({**labels, **change})
            theirs = groups[twin][1] if twin != key and twin in groups else {}
            if differences := [by_seed[seed] - theirs[seed] for seed in by_seed if seed in theirs]:
                reference = ", ".join(map(str, change.values()))
                break
        measure, each = measure_of(labels["measure"]), list(by_seed.values())
        mean, low, high = _interval(each, measure.least, measure.most)
        row = labels | {"seeds": len(each), "mean": mean, "low": low, "high": high, "each": each}
        widest = measure.most - measure.least
        mean, low, high = _interval(differences, -widest, widest)
        row |= {"reference": reference, "difference": mean, "difference_each": differences}
        rows.append(row | {"difference_low": low, "difference_high": high})
    for condition, other in contrasts:
        more = summarise(values, [{"condition": other}])
        rows += more[more["condition"] == condition].to_dict("records")
    return pd.DataFrame(rows)


def _interval(values: list[float], least: float, most: float) -> tuple[float, float, float]:
    """Cut to the possible values, which leaves its chance of holding the true mean as it is."""
    mean, low, high = mean_interval(values) if values else (np.nan, np.nan, np.nan)
    if len(values) < INTERVAL_SEEDS:
        return mean, np.nan, np.nan
    return mean, max(low, least), min(high, most)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows of plain Python values, with None for what is missing."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def as_csv(table: pd.DataFrame) -> bytes:
    """A quote keeps a spreadsheet from taking a name for a formula, and a mark says UTF-8."""
    quoted = table.map(lambda x: re.sub(r"^(?=[=+@'\s-])", "'", x) if isinstance(x, str) else x)
    return quoted.to_csv(index=False).encode("utf-8-sig", "backslashreplace")


def from_csv(path: Path) -> pd.DataFrame:
    """What `as_csv` wrote. A name such as "None" is no missing value."""
    table = pd.read_csv(path, encoding="utf-8-sig", keep_default_na=False, na_values=[""])
    return table.map(lambda x: x.removeprefix("'") if isinstance(x, str) else x)


def for_reading(summary: pd.DataFrame) -> pd.DataFrame:
    """A summary as text: each mean with its interval, and shares in per cent."""
    rows = []
    for row in records(summary.sort_values("measure", kind="stable")):
        measure, level = measure_of(row["measure"]), row["level"]
        paired = [row[f"difference{end}"] for end in ("", "_low", "_high")]
        rows.append(
            {
                "measure": row["measure"] + " (%)" * (measure.unit == "%"),
                "condition": printable(row["condition"]),
                "test": row["test"],
                "level": "" if level is None else f"{level:g}",
                "seeds": row["seeds"],
                "mean": _text(measure, [row["mean"], row["low"], row["high"]], False),
                "difference": _text(measure, paired, True),
                "from": row["reference"] or "",
            }
        )
    table = pd.DataFrame(rows)
    return table.loc[:, (table != "").any()]


def _key(row: Labels) -> tuple[Any, ...]:
    return tuple(row[column] for column in KEYS)


def _text(measure: Measure, interval: list[float | None], difference: bool) -> str:
    mean, low, high = ("" if each is None else measure.text(each, difference) for each in interval)
    return f"{mean} ({low} to {high})" if low else mean
