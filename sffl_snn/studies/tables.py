"""A study's values as a tidy table, and their means over seeds."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sffl_chip.text import printable
from sffl_snn.analysis import mean_interval
from sffl_snn.studies.design import Labels
from sffl_snn.studies.units import BUNDLED, Quantities, Quantity

KEYS = ["condition", "test", "level", "measure"]  # with the seed, these identify a value
SEED_COLUMNS = ["by_seed", "difference_by_seed"]  # a summary's lists of values, for its figures
INTERVAL_SEEDS = 3  # two seeds would give one that is 13 times as wide as their distance


class _Group(NamedTuple):
    """The values that differ only in their seed."""

    labels: dict[str, Any]
    by_seed: dict[int, float]


_Groups = dict[tuple[Any, ...], _Group]  # by their `KEYS`


def summarise(
    values: pd.DataFrame,
    references: Sequence[Labels],
    contrasts: Sequence[tuple[str, str]] = (),
    quantities: Quantities = BUNDLED,
) -> pd.DataFrame:
    """Means with 95% intervals, and the same for each seed's difference from its reference.

    `references` and `contrasts` are those of a `Design`. A contrast repeats its condition's rows.
    """
    groups: _Groups = {}
    for labels in records(values.drop(columns="network")):
        seed = labels.pop("seed")
        value = labels.pop("value")
        groups.setdefault(_key(labels), _Group(labels, {})).by_seed[seed] = value

    rows = [_summary_row(group, groups, references, quantities) for group in groups.values()]
    for condition, reference in contrasts:
        rows += [
            _summary_row(group, groups, [{"condition": reference}], quantities)
            for group in groups.values()
            if group.labels["condition"] == condition
        ]
    return pd.DataFrame(rows)


def _summary_row(
    group: _Group, groups: _Groups, references: Sequence[Labels], quantities: Quantities
) -> dict[str, Any]:
    quantity = quantities[group.labels["measure"]]
    values = list(group.by_seed.values())
    mean, low, high = _interval(values, quantity.least, quantity.most)
    row = group.labels | {"seeds": len(values), "mean": mean, "low": low, "high": high}

    reference, differences = _paired_differences(group, groups, references)
    widest = quantity.most - quantity.least
    mean, low, high = _interval(differences, -widest, widest)
    row |= {"reference": reference, "difference": mean}
    row |= {"difference_low": low, "difference_high": high}
    return row | {"by_seed": values, "difference_by_seed": differences}


def _paired_differences(
    group: _Group, groups: _Groups, references: Sequence[Labels]
) -> tuple[str | None, list[float]]:
    """The name of the first reference that shares seeds with the group, and each difference."""
    for change in references:
        reference = groups.get(_key({**group.labels, **change}))
        if reference is None or reference is group:
            continue
        seeds = [seed for seed in group.by_seed if seed in reference.by_seed]
        if seeds:
            name = ", ".join(map(str, change.values()))
            return name, [group.by_seed[seed] - reference.by_seed[seed] for seed in seeds]
    return None, []


def _interval(values: list[float], least: float, most: float) -> tuple[float, float, float]:
    """Cut to the possible values, which leaves its chance of holding the true mean as it is."""
    if not values:
        return np.nan, np.nan, np.nan
    mean, low, high = mean_interval(values)
    if len(values) < INTERVAL_SEEDS:
        return mean, np.nan, np.nan
    return mean, max(low, least), min(high, most)


def _key(labels: Labels) -> tuple[Any, ...]:
    return tuple(labels[column] for column in KEYS)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows of plain Python values, with None for what is missing."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def as_csv(table: pd.DataFrame) -> bytes:
    """A quote keeps a spreadsheet from taking a name for a formula, and a mark says UTF-8."""

    def quoted(entry: Any) -> Any:
        return f"'{entry}" if isinstance(entry, str) and re.match(r"[=+@'\s-]", entry) else entry

    return table.map(quoted).to_csv(index=False).encode("utf-8-sig", "backslashreplace")


def from_csv(path: Path) -> pd.DataFrame:
    """What `as_csv` wrote. A name such as "None" or "1" stays a name."""
    names = dict.fromkeys(("condition", "test", "measure", "reference"), str)
    table = pd.read_csv(
        path, encoding="utf-8-sig", dtype=names, keep_default_na=False, na_values=[""]
    )
    return table.map(lambda entry: entry.removeprefix("'") if isinstance(entry, str) else entry)


def for_reading(summary: pd.DataFrame, quantities: Quantities = BUNDLED) -> pd.DataFrame:
    """A summary as text, without empty columns: each mean with its interval and its unit."""
    rows = []
    for row in records(summary.sort_values("measure", kind="stable")):
        quantity = quantities[row["measure"]]
        unit = f" ({quantity.unit})" if quantity.unit in ("%", "µJ") else ""
        mean = row["mean"], row["low"], row["high"]
        difference = row["difference"], row["difference_low"], row["difference_high"]
        rows.append(
            {
                "measure": printable(row["measure"]) + unit,
                "condition": printable(row["condition"]),
                "test": row["test"],
                "level": "" if row["level"] is None else f"{row['level']:g}",
                "seeds": row["seeds"],
                "mean": _interval_text(quantity, mean, difference=False),
                "difference": _interval_text(quantity, difference, difference=True),
                "from": row["reference"] or "",
            }
        )
    table = pd.DataFrame(rows)
    return table.loc[:, (table != "").any()]


def _interval_text(quantity: Quantity, interval: Sequence[float | None], difference: bool) -> str:
    mean, low, high = ("" if end is None else quantity.text(end, difference) for end in interval)
    return f"{mean} ({low} to {high})" if low else mean
