"""A study's cache must notice every edit that can change a result, and no edit to a figure."""

import os
import shutil
import subprocess
import sys
import time

import pytest

import sffl_chip
import sffl_snn
from sffl_chip.errors import UserError
from sffl_snn.studies import tasks
from sffl_snn.studies.fingerprints import check_unedited, source_code
from small_study import DATA, RECIPE


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """The packages' source, in a place where it may be edited."""
    for package in (sffl_chip, sffl_snn):
        copy = tmp_path / package.__name__
        shutil.copytree(package.__path__[0], copy, ignore=shutil.ignore_patterns("*.n[pb]*"))
        monkeypatch.setattr(package, "__path__", [str(copy)])
    return tmp_path


@pytest.mark.parametrize(
    ("file", "trains", "measures"),
    [
        ("sffl_snn/learning/ed.py", True, True),
        ("sffl_snn/studies/matching.py", True, True),
        ("sffl_chip/errors.py", True, True),
        ("sffl_snn/studies/designs/sweep.py", False, True),
        ("sffl_snn/analysis/decoding.py", False, True),
        ("sffl_snn/studies/charts.py", False, False),
    ],
)
def test_an_edit_outdates_only_what_it_can_change(copied, file, trains, measures):
    before = [source_code.__wrapped__(measuring) for measuring in (False, True)]
    with (copied / file).open("a") as source:
        source.write("EDITED = True\n")
    assert (source_code.__wrapped__(False) != before[0]) == trains
    assert (source_code.__wrapped__(True) != before[1]) == measures


def test_an_edit_that_python_has_not_loaded_is_refused(copied):
    check_unedited()
    os.utime(copied / "sffl_snn/learning/ed.py", (time.time() - 0.01,) * 2)
    with pytest.raises(UserError, match=r"ed\.py was edited"):
        check_unedited()


def test_other_code_has_other_keys_and_its_worker_refuses():
    ours, theirs = tasks.Training(RECIPE, ""), tasks.Training(RECIPE, "", code="other")
    assert ours.key != theirs.key
    with pytest.raises(UserError, match="other source code"):
        tasks.work(theirs, [], DATA, None, False, "cpu")


def test_another_process_gives_a_measurement_the_same_key():
    script = """
from sffl_snn.recipes import load_recipe
from sffl_snn.studies.designs import make_design
from sffl_snn.studies.tasks import Measurement, Training

recipe = load_recipe("plastic")
conditions = make_design("adaptation", recipe).conditions
keys = [Measurement(one, Training(recipe, ""), recipe.test, "", True).key for one in conditions]
"""
    here = {}
    exec(script, here)
    there = subprocess.check_output([sys.executable, "-c", script + "print(*keys)"], text=True)
    assert there.split() == here["keys"] and len(set(here["keys"])) == 4
