"""Summaries, figures and conclusions, from values whose intervals are worked by hand."""

import numpy as np
import pandas as pd
import pytest

from sffl_snn.studies.charts import draw
from sffl_snn.studies.design import Chart, Panel
from sffl_snn.studies.panels import conclusion
from sffl_snn.studies.style import rendered
from sffl_snn.studies.tables import for_reading, summarise

PAIRED = Panel("", "accuracy", against="a")
A = [0.5, 0.6, 0.7]  # t(0.975, 2) = 4.303, so an interval reaches 2.484 standard deviations


def summary_of(conditions, measure="accuracy", contrasts=()):
    common = {"test": "t", "level": np.nan, "measure": measure, "network": ""}
    rows = [
        {"condition": name, "seed": seed, "value": value, "noise.scale": place} | common
        for place, (name, values) in enumerate(conditions.items())
        for seed, value in enumerate(values)
    ]
    return summarise(pd.DataFrame(rows), [{"condition": "absent"}, {"condition": "a"}], contrasts)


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
        ("a_users_own", [1, 2, 3], "2 (-0.4841 to 4.484)"),
    ],
)
def test_an_interval_holds_only_possible_values(measure, values, text):
    assert for_reading(summary_of({"a": values}, measure))["mean"].tolist() == [text]


def test_each_row_states_its_own_seeds():
    assert for_reading(summary_of({"a": A, "b": [0.9]}))["seeds"].tolist() == [3, 1]


def test_a_conclusion_names_every_comparison_of_its_panel():
    others = {"b": [0.59, 0.7, 0.81], "c": [0.41, 0.5, 0.59], "d": [0.478, 0.579, 0.68]}
    others |= {"e": [0.51, 0.62, 0.73], "f": [0.6, 0.7]}
    assert conclusion(PAIRED, summary_of({"a": A} | others)) == (
        "Against a, accuracy is clearly higher in 1 of 5 (b: +10.00 points), "
        "and clearly lower in 2 of 5 (c: -10.00 points; d: -2.10 points), "
        "and not clearly different in 1 of 5 (e: +2.00 points), "
        "and not judged, with fewer than 3 seeds, in 1 of 5 (f: +10.00 points)."
    )
    assert conclusion(PAIRED, summary_of({"a": A})) == "Against a, accuracy is not measured."


def test_a_value_with_two_references_is_drawn_once_against_each():
    conditions = {"a": A, "b": [0.6, 0.7, 0.8], "c": [0.9, 1, 1.1]}
    panels = [Panel("", "accuracy"), PAIRED, Panel("", "accuracy", against="b")]
    figure = draw(Chart("", "", panels), summary_of(conditions, contrasts=[("c", "b")]))
    means = [[round(x) for x in a.lines[0].get_xdata() if np.isfinite(x)] for a in figure.axes]
    assert means == [[60, 70, 100], [10, 40], [30]]


@pytest.mark.filterwarnings("error")
def test_a_figure_has_each_seed_whole_bars_names_as_text_and_real_fonts():
    summary = summary_of({"a": A, "$\\ED_c$ 猫\x1b": [0.1, 0.9, 1.0]})
    figure = draw(Chart("", "", [Panel("Curve", "accuracy", "noise.scale"), PAIRED]), summary)
    curves, dots = figure.axes
    assert curves.collections[-1].get_offsets()[:, 1].tolist() == [50, 60, 70, 10, 90, 100]
    assert dots.collections[-1].get_offsets()[:, 0].tolist() == pytest.approx([-40, 30, 30])
    assert curves.get_ylim()[0] < 0 and curves.get_ylim()[1] > 100
    assert dots.get_xlim()[0] < summary["difference_low"][1] * 100 < -90
    assert dots.get_title("left") == "b  Against a"
    assert dots.get_yticklabels()[1].get_text() == r"\$\ED_c\$ \u732b\x1b"
    pdf = rendered(figure, "pdf")
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
