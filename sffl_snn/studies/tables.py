"""A study's values as a tidy table, and their means over seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from sffl_snn.analysis import mean_interval
from sffl_snn.analysis.confidence import Interval
from sffl_snn.studies.design import Labels

KEYS = ["condition", "test", "level", "measure"]  # with the seed, these identify a value

# Each measure's name on an axis. A name that ends in (%) is of a share, which is drawn times 100.
AXES = {
    "accuracy": "Accuracy (%)",
    "accuracy_lost": "Accuracy lost (%)",
    "auroc_errors": "AUROC for errors",
    "auroc_foreign": "AUROC for foreign images",
    "calibration_error": "Expected calibration error (%)",
    "confidence": "Confidence (%)",
    "cos": "COS of the first kernels",
    "ed_ratio": "ED$_d$ / ED$_c$",
    "fano_factor": "Fano factor",
    "firing_rate": "Steps with a spike (%)",
    "information": "Information (bits)",
    "noise_correlation": "Mean noise correlation (r)",
    "output_variance": "Variance of Y across trials",
    "probe_accuracy": "Probe accuracy (%)",
    "share_correct": "Correct predictions (%)",
    "single_trial_accuracy": "Accuracy of one trial (%)",
    "steps": "Steps × trials per image",
    "synaptic_events": "Synaptic events per image",
}


def is_share(measure: str) -> bool:
    return AXES.get(measure, "").endswith("(%)")


def summarise(values: pd.DataFrame, references: Sequence[Labels]) -> pd.DataFrame:
    """Means with 95% intervals, and the same for each seed's difference from its reference."""
    groups: dict[tuple[Any, ...], tuple[dict[str, Any], dict[int, float]]] = {}
    for row in records(values.drop(columns="network")):
        seed, value = row.pop("seed"), row.pop("value")
        groups.setdefault(_key(row), (row, {}))[1][seed] = value

    rows = []
    for key, (labels, by_seed) in groups.items():
        row = labels | {"seeds": len(by_seed)} | mean_interval(list(by_seed.values()))._asdict()
        reference, paired = None, Interval(np.nan, np.nan, np.nan)
        for change in references:
            other = _key({**labels, **change})
            theirs = groups[other][1] if other != key and other in groups else {}
            if differences := [by_seed[seed] - theirs[seed] for seed in by_seed if seed in theirs]:
                reference = ", ".join(str(value) for value in change.values())
                paired = mean_interval(differences)
                break
        names = ("difference", "difference_low", "difference_high")
        rows.append(row | {"reference": reference} | dict(zip(names, paired, strict=True)))
    return pd.DataFrame(rows)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows of plain Python values, with None for what is missing."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def for_reading(summary: pd.DataFrame) -> pd.DataFrame:
    """A summary as text: each mean ± half its interval, with shares in per cent."""
    rows = []
    for row in records(summary.sort_values("measure", kind="stable")):
        share, level = is_share(row["measure"]), row["level"]
        difference = _text(row["difference"], row["difference_high"], share, "+")
        rows.append(
            {
                "measure": row["measure"] + " (%)" * share,
                "condition": row["condition"],
                "test": row["test"],
                "level": "" if level is None else f"{level:g}",
                "mean": _text(row["mean"], row["high"], share, ""),
                "difference": difference,
                "from": row["reference"] or "",
            }
        )
    table = pd.DataFrame(rows)
    return table.loc[:, (table != "").any()]


def _key(row: Labels) -> tuple[Any, ...]:
    return tuple(row[column] for column in KEYS)


def _text(mean: float | None, high: float | None, share: bool, sign: str) -> str:
    if mean is None:
        return ""
    scale, form = (100, ".2f") if share else (1, ",.0f" if abs(mean) >= 1000 else ".3f")
    text = f"{mean * scale:{sign}{form}}"
    return text if high is None else f"{text} ± {(high - mean) * scale:{form}}"
