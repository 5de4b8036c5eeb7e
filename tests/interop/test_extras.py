import importlib
import sys

import pytest

from sffl_chip.errors import UserError


@pytest.mark.parametrize(
    ("extra", "package"), [("neo", "neo"), ("nir", "nir"), ("neurobench", "neurobench.benchmarks")]
)
def test_a_missing_package_names_its_extra(extra, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"sffl_snn.interop.{extra}", raising=False)
    with pytest.raises(UserError, match=rf'pip install "\.\[{extra}\]"'):
        importlib.import_module(f"sffl_snn.interop.{extra}")
