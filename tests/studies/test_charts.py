"""Summaries, figures and conclusions, from values whose intervals are worked by hand."""

import numpy as np
import pandas as pd
import pytest

from sffl_snn.studies.charts import draw
from sffl_snn.studies.conclusions import conclude
from sffl_snn.studies.design import Chart, Panel
from sffl_snn.studies.tables import for_reading, summarise

ABSOLUTE = Panel("Overall", "accuracy")
PAIRED = Panel("Against a", "accuracy", paired=True)
A = [0.5, 0.6, 0.7]  # t(0.975, 2) = 4.303, so an interval reaches 2.484 standard deviations


def summary_of(conditions, measure="accuracy"):
    common = {"test": "t", "level": np.nan, "measure": measure, "network": ""}
    rows = [
        {"condition": name, "seed": seed, "value": value, "noise.scale": place} | common
        for place, (name, values) in enumerate(conditions.items())
        for seed, value in enumerate(values)
    ]
    return summarise(pd.DataFrame(rows), [{"condition": "absent"}, {"condition": "a"}])


def test_a_paired_difference_removes_what_the_seeds_share():
    table = for_reading(summary_of({"a": A, "b": [0.51, 0.62, 0.73]}))
    assert table[["mean", "difference", "from"]].values.tolist() == [
        ["60.00 (35.16 to 84.84)", "", ""],
        ["62.00 (34.67 to 89.33)", "+2.00 (-0.48 to +4.48)", "a"],
    ]


@pytest.mark.parametrize(
    ("measure", "values", "text"),
    [
        ("accuracy", [0.15, 0.3634], "25.67"),
        ("accuracy", [0.7, 0.8, 0.9], "80.00 (55.16 to 100.00)"),
        ("fano_factor", [1, 2, 3], "2.000 (0.000 to 4.484)"),
        ("a_users_own", [1, 2, 3], "2.000 (-0.484 to 4.484)"),
    ],
)
def test_an_interval_holds_only_possible_values(measure, values, text):
    assert for_reading(summary_of({"a": values}, measure))["mean"].tolist() == [text]


@pytest.mark.parametrize(
    ("panel", "others", "expected"),
    [
        (PAIRED, {"b": [0.59, 0.7, 0.81]}, "clearly higher: +10.00 points (b; 95% interval +7.52"),
        (PAIRED, {"b": [0.41, 0.5, 0.59]}, "clearly lower: -10.00 points"),
        (PAIRED, {"b": [0.51, 0.62, 0.73]}, "not clearly different: +2.00 points"),
        (PAIRED, {"b": [0.51, 0.62, 0.73], "c": A}, "between -0.48 points and +4.48 points"),
        (PAIRED, {"b": [0.9, 0.5, 1], "c": [0.59, 0.7, 0.81]}, "1 of 2 comparisons, by up to +10"),
        (PAIRED, {"b": [0.6, 0.7]}, "differs by +10.00 points (b); it takes 3 seeds"),
        (PAIRED, {}, "could not be measured"),
        (ABSOLUTE, {"b": [0.1, 0.11, 0.12]}, "the difference is clear"),
        (ABSOLUTE, {"b": [0.4, 0.41, 0.42]}, "the difference is not clear"),
    ],
)
def test_the_conclusion_follows_the_intervals(panel, others, expected):
    assert expected in conclude(Chart("", "", [panel]), summary_of({"a": A} | others))


def test_a_figure_has_each_seed_whole_bars_words_and_its_conclusion():
    summary = summary_of({"a": A, "noise.membrane = 0.1": [0.1, 0.9, 1.0]})
    curve = Panel("By noise.scale", "accuracy", "noise.scale")
    figure = draw(Chart("", "", [curve, PAIRED]), summary, "So it is.")
    curves, dots = figure.axes
    assert curves.collections[-1].get_offsets()[:, 1].tolist() == [50, 60, 70, 10, 90, 100]
    assert dots.collections[-1].get_offsets()[:, 0].tolist() == pytest.approx([-40, 30, 30])
    assert curves.get_ylim()[0] < 0 and curves.get_ylim()[1] > 100
    assert dots.get_xlim()[0] < summary["difference_low"][1] * 100 < -90
    assert curves.get_xlabel() == "Noise strength"
    assert curves.get_title("left") == "a  By noise strength"
    assert dots.get_yticklabels()[1].get_text().split() == ["membrane", "noise", "=", "0.1"]
    assert figure.texts[-1].get_text() == "So it is."
