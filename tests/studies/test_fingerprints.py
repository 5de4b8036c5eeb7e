"""A study's cache must notice every edit that can change a result, and no edit to a figure."""

import importlib
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import sffl_chip
import sffl_snn
from sffl_chip.errors import UserError
from sffl_snn.studies import cells
from sffl_snn.studies.fingerprints import check_unedited, function_code, source_code
from small_study import DATA, RECIPE

SOURCES = {
    "own_loss": """
import dataclasses, functools, logging
import numpy as np, torch
import own_helper

LEVELS, CAPTION, log = {"a": np.array([1])}, "caption", logging.getLogger()
WEIGHT = torch.tensor([8.0])

@dataclasses.dataclass
class Scorer:
    name: str = "x"
    @property
    def score(self): return super().__str__(), 2

@functools.cache
def cached(n): return 3 if n in {"x", "y", "z", "w"} else cached("x")

def loss(counts, trials=4):
    from own_late import late
    log.info(WEIGHT)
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
    ("file", "trains", "measures"),
    [
        ("sffl_snn/learning/ed.py", True, True),
        ("sffl_snn/studies/matching.py", True, True),
        ("sffl_chip/errors.py", True, True),
        ("sffl_snn/studies/designs/sweep.py", False, True),
        ("sffl_snn/analysis/probes.py", False, True),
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
    ours, theirs = cells.Training(RECIPE, ""), cells.Training(RECIPE, "", code="other")
    assert ours.key != theirs.key
    with pytest.raises(UserError, match="other source code"):
        cells.work(theirs, [], DATA, None, False, "cpu")


def test_a_loss_is_known_by_all_that_it_refers_to_in_any_process(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def code(old="", new=""):
        for name, text in SOURCES.items():
            Path(tmp_path, f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return function_code(importlib.import_module("own_loss").loss)

    assert len({code(), *(code(digit, "9") for digit in "12345678")}) == 9
    assert code("caption", "other") == code("def loss", "# a comment\ndef loss") == code()
    script = f"import sys; sys.path.append({str(tmp_path)!r}); import own_loss\n"
    script += "from sffl_snn.studies.fingerprints import *; print(function_code(own_loss.loss))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == code()


def test_a_notebooks_loss_is_known_whatever_its_cells_file():
    def code(file, factor):
        names = {"__name__": "__main__"}
        exec(compile(f"def loss(counts): return {factor} * counts", file, "exec"), names)
        return function_code(names["loss"])

    assert code("kernel_1/a.py", 2) == code("kernel_2/b.py", 2) != code("kernel_1/a.py", 3)


def test_a_loss_that_cannot_be_read_is_never_taken_for_another():
    lock = threading.Lock()
    assert function_code(loss := lambda counts: lock) != function_code(loss)
