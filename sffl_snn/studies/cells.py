"""A cell is one trained network and what is measured on it. This is the work of a worker."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from sffl_chip.errors import UserError
from sffl_snn.data import Data, load_data
from sffl_snn.engine import make_engine
from sffl_snn.learning.local import LocalLoss
from sffl_snn.recipes import Recipe
from sffl_snn.recipes.schema import TestSettings
from sffl_snn.runs.folder import Saved
from sffl_snn.runs.run import Run
from sffl_snn.runs.training import train
from sffl_snn.studies.design import Condition
from sffl_snn.studies.fingerprints import fingerprint, function_code, source_code
from sffl_snn.studies.matching import match_rates

# Training seeds torch's global generator, which the threads of a Dask worker would share.
_ALONE = threading.Lock()
_READOUT: Any = {"readout": True, "input": {"camera"}}  # settings that no label-free block sees


@dataclass(frozen=True, eq=False)
class Training:
    """All that decides a network's weights, so its recipe has no [test] settings."""

    recipe: Recipe
    images: str  # the fingerprint of the training split
    start: "Training | None" = None  # whose kernels it takes
    rates_of: Recipe | None = None  # whose firing rates its untrained blocks are to have
    loss: LocalLoss | None = None
    code: str = field(default_factory=source_code)

    def __post_init__(self) -> None:
        object.__setattr__(self, "recipe", self.recipe.model_copy(update={"test": TestSettings()}))

    @cached_property
    def blocks(self) -> str:
        """The key of all that decides the blocks. Networks that share it learn them once."""
        learning = self.recipe.learning
        labelled = learning.rule == "backprop" or learning.group_by_label
        unused: Any = {"quiet": True, "test": True} | ({} if labelled else _READOUT)
        recipes = [r and r.model_dump_json(exclude=unused) for r in (self.recipe, self.rates_of)]
        start = self.start and self.start.blocks
        return fingerprint(self.code, recipes, self.images, start, function_code(self.loss))

    @cached_property
    def key(self) -> str:
        return f"{self.blocks}-{fingerprint(self.recipe.model_dump_json(include=_READOUT))[:8]}"


@dataclass(frozen=True, eq=False)
class Cell:
    condition: Condition
    training: Training
    test: TestSettings
    images: str  # the fingerprint of the test split

    @cached_property
    def key(self) -> str:
        noise = self.test.noise.model_dump_json(exclude_unset=True)
        test = self.test.model_dump_json(exclude={"noise"})
        code = function_code(self.condition.measurement)
        return fingerprint(self.training.key, test, noise, self.images, source_code(True), code)


class Outcome(NamedTuple):
    network: str  # its key
    saved: Saved | None  # if it was trained just now
    results: dict[str, dict[str, Any]]  # by cell


def work(
    training: Training,
    cells: Sequence[Cell],
    data: Data,
    stored: Saved | None,
    trained: bool,
    device: str,
) -> Outcome:
    """Measure a network's cells. `stored` is that network if `trained`, or lends its blocks."""
    if training.code != source_code():
        raise UserError("A worker has other source code of sffl-snn. Update it, and restart it.")
    with _ALONE:
        data = load_data(data, **training.recipe.input.reading())
        run = Run.unpack(stored, make_engine(device=device)) if stored else None
        try:
            if run is None or not trained:
                run = _train(training, data, run, device)
            results = {
                cell.key: {"rows": _measure(run, cell, data), "warnings": run.warnings}
                for cell in cells
            }
        except UserError as error:
            name = cells[0].condition.name if cells else "shared blocks"
            raise UserError(f"In '{name}', seed {training.recipe.seed}: {error}") from error
        return Outcome(training.key, None if trained else run.pack(), results)


def _train(training: Training, data: Data, lender: Run | None, device: str) -> Run:
    recipe, fit = training.recipe, partial(train, loss=training.loss, device=device, progress=False)
    if lender and training.start:
        run = fit(recipe, data, start=lender)
        return replace(run, warnings=lender.warnings + run.warnings)
    if lender:  # its offsets may have been matched
        recipe = recipe.model_copy(update={"network": lender.recipe.network})
    elif training.rates_of:
        recipe = match_rates(recipe, training.rates_of, data, device)
    return fit(recipe, data, start=lender, frozen=bool(lender))


def _measure(run: Run, cell: Cell, data: Data) -> list[tuple[str, float | None, str, float]]:
    run = replace(run, recipe=run.recipe.model_copy(update={"test": cell.test}))
    return [
        (test, level, measure, float(value))
        for test, level, values in cell.condition.measurement(run, data)
        for measure, value in values.items()
    ]
