"""Spiking networks that learn from their own noise.

Names are imported when first used, so that `sffl-snn --help` does not wait for torch.
"""

import logging
import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sffl_chip.text import printable

if TYPE_CHECKING:
    from sffl_chip.errors import UserError as UserError
    from sffl_snn.conversion import convert as convert
    from sffl_snn.data import load_data as load_data
    from sffl_snn.inference.simulation import simulate as simulate
    from sffl_snn.learning.ed import ed_terms as ed_terms
    from sffl_snn.learning.ed import effective_dimensionality as effective_dimensionality
    from sffl_snn.learning.ed import trial_ed_terms as trial_ed_terms
    from sffl_snn.model.blocks import RateBlock as RateBlock
    from sffl_snn.model.blocks import SpikingBlock as SpikingBlock
    from sffl_snn.model.neuron import NoisyLIF as NoisyLIF
    from sffl_snn.model.neuron import reset as reset
    from sffl_snn.runs.loading import load as load
    from sffl_snn.runs.run import Run as Run
    from sffl_snn.runs.training import train as train
    from sffl_snn.studies.report import report as report
    from sffl_snn.studies.study import study as study

IMPORTED_AT = time.time()  # studies notice source files that are edited later

_HOMES = {
    "NoisyLIF": "sffl_snn.model.neuron",
    "RateBlock": "sffl_snn.model.blocks",
    "Run": "sffl_snn.runs.run",
    "SpikingBlock": "sffl_snn.model.blocks",
    "UserError": "sffl_chip.errors",
    "convert": "sffl_snn.conversion",
    "ed_terms": "sffl_snn.learning.ed",
    "effective_dimensionality": "sffl_snn.learning.ed",
    "load": "sffl_snn.runs.loading",
    "load_data": "sffl_snn.data",
    "report": "sffl_snn.studies.report",
    "reset": "sffl_snn.model.neuron",
    "simulate": "sffl_snn.inference.simulation",
    "study": "sffl_snn.studies.study",
    "train": "sffl_snn.runs.training",
    "trial_ed_terms": "sffl_snn.learning.ed",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__


def _as_one_line(record: logging.LogRecord) -> bool:
    record.msg = printable(record.getMessage())
    record.args = None
    return True


logging.getLogger("sffl_snn").addFilter(_as_one_line)
