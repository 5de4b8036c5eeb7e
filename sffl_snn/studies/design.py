"""What a study is: networks to train, what to measure on each, and how to draw the values.

A *condition* is a way to train, such as "no noise". A *test* is a way to probe a network, such as
"blur", and its *level* is its strength. A *measure* is a quantity, such as "accuracy".
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sffl_snn.data import Data
from sffl_snn.learning.local import LocalLoss
from sffl_snn.recipes import Settings
from sffl_snn.runs.run import Run

Labels = Mapping[str, Any]  # values for some columns of a study's tables


class Reading(NamedTuple):
    """What one test of a network gave."""

    test: str
    level: float | None
    values: Mapping[str, float]  # by measure


MeasureFunction = Callable[[Run, Data], Iterable[Reading]]


@dataclass(frozen=True)
class Condition:
    """A network that is trained and measured once for each seed.

    All three kinds of settings apply on top of the study's recipe, so `{}` names that recipe.
    """

    name: str
    measure: MeasureFunction  # of a module, or a `partial` of one: results are stored by its name
    settings: Settings = field(default_factory=dict)
    blocks_from: Settings | None = None  # take that network's kernels, and fit only a readout
    rates_of: Settings | None = None  # move network.offset until it fires as that network does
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
    log_x: bool = False
    against: str = ""  # draw the differences from this reference, and sum them up in a sentence

    @property
    def heading(self) -> str:
        if not self.against:
            return self.title
        return f"{self.title}, against {self.against}" if self.title else f"Against {self.against}"


@dataclass(frozen=True)
class Chart:
    """One figure."""

    name: str  # in its file's name; "" for a study's main chart
    caption: str
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Design:
    """A whole study, apart from its data and seeds."""

    question: str
    conditions: Sequence[Condition]
    charts: Sequence[Chart]
    # A row is compared with the first other row that one of these changes turns it into.
    references: Sequence[Labels]
    contrasts: Sequence[tuple[str, str]] = ()  # more comparisons: a condition, and its reference
    headline: Sequence[str] = ("accuracy",)  # the measures to print
    custom_measures: bool = False  # a user's function gives them, so their names come with them

    def showing(self, measures: Sequence[str]) -> "Design":
        """With its one chart drawn for each of these measures. Later charts are numbered from 2."""
        (template,) = self.charts
        charts = []
        for number, measure in enumerate(measures, 1):
            panels = [replace(panel, measure=measure) for panel in template.panels]
            charts.append(Chart(str(number) if number > 1 else "", template.caption, panels))
        return replace(self, charts=charts, headline=measures)
