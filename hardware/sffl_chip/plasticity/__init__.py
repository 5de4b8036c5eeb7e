"""Learning as a local circuit, in integers and on NumPy alone. docs/plasticity.md describes it."""

from sffl_chip.plasticity.adaptation import HOMEOSTASIS, Adaptation
from sffl_chip.plasticity.chain import mean_activity, measure_setpoints
from sffl_chip.plasticity.homeostasis import Setpoints
from sffl_chip.plasticity.layer import PlasticLayer
from sffl_chip.plasticity.rule import Rule

__all__ = [
    "HOMEOSTASIS",
    "Adaptation",
    "PlasticLayer",
    "Rule",
    "Setpoints",
    "mean_activity",
    "measure_setpoints",
]
