"""A study's cache must notice every edit that can change a result, and no edit to a figure."""

import importlib
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

import sffl_chip
import sffl_snn
from sffl_chip.errors import UserError
from sffl_snn.studies import cells
from sffl_snn.studies.fingerprints import check_unedited, function_code, training_code
from small_study import DATA, RECIPE

SOURCES = {
    "own_study": """
import functools, threading
import numpy as np
import own_helper

LEVELS, LOCK, CAPTION = {"a": np.array([1])}, threading.Lock(), "caption"

class Scorer:
    @property
    def score(self): return 2

@functools.cache
def cached(n): return 3 if n in {"x", "y"} else cached("x")

def measure(run, data, trials=4):
    from own_late import late
    with LOCK:
        return [LEVELS[each] for each in "a"], Scorer().score, cached(0), own_helper.helper(), 5
""",
    "own_helper": "def helper(): return 6",
    "own_late": "def late(): return 7",
}


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """The packages' source, in a place where it may be edited."""
    for package in (sffl_chip, sffl_snn):
        copy = tmp_path / package.__name__
        shutil.copytree(package.__path__[0], copy, ignore=shutil.ignore_patterns("*.n[pb]*"))
        monkeypatch.setattr(package, "__path__", [str(copy)])
    return tmp_path


@pytest.mark.parametrize(
    ("file", "trains"),
    [
        ("sffl_snn/learning/ed.py", True),
        ("sffl_snn/studies/matching.py", True),
        ("sffl_chip/circuit/stream.py", True),
        ("sffl_snn/studies/charts.py", False),
        ("sffl_snn/studies/designs/sweep.py", False),
    ],
)
def test_only_code_that_trains_is_in_a_networks_key(copied, file, trains):
    assert training_code.__wrapped__() == training_code()
    with (copied / file).open("a") as source:
        source.write("EDITED = True\n")
    assert (training_code.__wrapped__() != training_code()) == trains


def test_an_edit_that_python_has_not_loaded_is_refused(copied):
    check_unedited()
    os.utime(copied / "sffl_snn/learning/ed.py", (time.time() - 0.01,) * 2)
    with pytest.raises(UserError, match=r"ed\.py was edited"):
        check_unedited()


def test_other_code_has_other_keys_and_its_worker_refuses():
    ours, theirs = cells.Training(RECIPE, ""), cells.Training(RECIPE, "", code="other")
    assert ours.key != theirs.key
    with pytest.raises(UserError, match="other source code"):
        cells.work(theirs, [], DATA, None, [], "cpu")


def test_a_measurement_is_known_by_all_that_it_refers_to(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def code(old="", new=""):
        for name, text in SOURCES.items():
            Path(tmp_path, f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return function_code(importlib.import_module("own_study").measure)

    assert code() == code("caption", "other") == code("class", "# a comment\nclass")
    assert len({code(), *(code(digit, "9") for digit in "1234567")}) == 8
