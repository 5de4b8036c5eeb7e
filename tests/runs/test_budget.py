"""Training to a budget, judged by what `inspect` then says."""

import json
import re
from functools import cache

import pytest

import sffl_snn
from sffl_chip.errors import UserError
from sffl_snn.cli import app

SHORT = {"learning.updates": 10, "readout.views": 1}


@cache
def data():
    return sffl_snn.load_data("sample").subset(600, 200)


def train(settings, out=None, **options):
    return sffl_snn.train("quick", data(), out, SHORT | settings, progress=False, **options)


def inspected(folder, capsys):
    capsys.readouterr()
    app(["inspect", str(folder), "--data=sample", "--json"], standalone_mode=False)
    return json.loads(capsys.readouterr().out)


def test_it_fills_the_budget_and_says_what_it_chose_and_resumes(tmp_path, capsys, caplog):
    run = train({"budget.microjoules": 3}, tmp_path)
    assert 1.5 < inspected(tmp_path, capsys)["chips"][0]["estimated_microjoules_per_image"] <= 3
    assert f"{run.recipe.network.channels[-1]} channels" in caplog.text
    assert run.evaluate(progress=False).accuracy > 0.7
    assert train({"budget.microjoules": 3}, tmp_path, resume=True).recipe == run.recipe


def test_a_budget_of_cores(tmp_path, capsys):
    train({"budget.cores": 4}, tmp_path)
    loihi_2 = inspected(tmp_path, capsys)["chips"][1]
    assert loihi_2["fits"] and 2 <= loihi_2["cores"] <= 4


def test_a_recipe_that_fits_is_left_as_it_is():
    small = {"network.channels": [8, 16]}
    assert train(small | {"budget.microjoules": 500}).recipe.network == train(small).recipe.network


def test_an_impossible_budget_is_refused_with_one_that_will_do():
    with pytest.raises(UserError, match="The least that would do") as refusal:
        train({"budget.microjoules": 0.0001})
    least = float(re.search(r"microjoules=([\d.]*\d)", str(refusal.value))[1])
    assert train({"budget.microjoules": least}).evaluate(progress=False).costs.microjoules <= least
    with pytest.raises(UserError, match="The least that would do"):
        train({"budget.microjoules": 0.8 * least})


def test_a_recipe_that_cannot_be_pruned_is_narrowed():
    settings = {"budget.microjoules": 5, "learning.updates": 3, "readout.epochs": 1}
    run = sffl_snn.train("plastic", data(), None, settings, progress=False)
    assert run.evaluate(progress=False).costs.microjoules <= 5
