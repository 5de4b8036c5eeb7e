"""What a study is: networks to train, what to measure on each, and how to draw the values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sffl_snn.data import Data
from sffl_snn.learning.local import LocalLoss
from sffl_snn.recipes import Settings
from sffl_snn.runs.run import Run

Labels = Mapping[str, Any]  # values for some columns of a study's tables


class Reading(NamedTuple):
    """Values by measure, from one test of a network. `level` is the test's own variable."""

    test: str
    level: float | None
    values: Mapping[str, float]


# A module-level function, or a `functools.partial` of one: its code and arguments identify a cell.
Measurement = Callable[[Run, Data], Iterable[Reading]]


@dataclass(frozen=True)
class Condition:
    """A network that is trained and measured once for each seed."""

    name: str
    measurement: Measurement
    settings: Settings = field(default_factory=dict)  # on top of the study's recipe
    blocks_from: Settings | None = None  # take that network's kernels, and fit only a readout
    matched: bool = False  # move network.offset until, untrained, it fires as the recipe does
    factors: Labels = field(default_factory=dict)  # further columns for the tables
    loss: LocalLoss | None = None  # the function, if learning.rule is "custom"


@dataclass(frozen=True)
class Panel:
    """One measure against `x`: a column, or another measure. Text in `x` gives a dot plot."""

    title: str
    measure: str
    x: str = "condition"
    series: str | None = None  # the column that tells the curves apart
    where: Labels = field(default_factory=dict)  # a list keeps rows with any of its values
    x_label: str = ""
    log: bool = False  # of x
    against: str = ""  # draw the differences from this reference, and sum them up in a sentence

    @property
    def heading(self) -> str:
        if not self.against:
            return self.title
        return f"{self.title}, against {self.against}" if self.title else f"Against {self.against}"


@dataclass(frozen=True)
class Chart:
    name: str  # in its file's name; "" for a study's only chart
    caption: str
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Design:
    question: str
    conditions: Sequence[Condition]
    charts: Sequence[Chart]
    # A row is compared with the first other row that one of these changes turns it into.
    references: Sequence[Labels]
    contrasts: Sequence[tuple[str, str]] = ()  # more comparisons: a condition, and its reference
    headline: Sequence[str] = ("accuracy",)  # the measures to print
