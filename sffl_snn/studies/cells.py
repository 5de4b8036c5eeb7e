"""A cell is one trained network and what is measured on it. This is the work of a worker."""

import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sffl_chip.errors import UserError
from sffl_snn.data import Data, load_data
from sffl_snn.learning.local import LocalLoss
from sffl_snn.recipes import Recipe
from sffl_snn.recipes.schema import TestSettings
from sffl_snn.runs import folder
from sffl_snn.runs.run import Run
from sffl_snn.runs.training import train
from sffl_snn.studies.design import Condition
from sffl_snn.studies.fingerprints import fingerprint, function_code, training_code
from sffl_snn.studies.matching import match_rates

# Training seeds torch's global generator, which the threads of a Dask worker would share.
_ALONE = threading.Lock()


@dataclass(frozen=True, eq=False)
class Training:
    """All that decides a network's weights, so its recipe has no [test] settings."""

    recipe: Recipe
    images: str  # the fingerprint of the training split
    start: "Training | None" = None
    rates_of: "Training | None" = None
    loss: LocalLoss | None = None
    code: str = field(default_factory=training_code)

    def __post_init__(self) -> None:
        object.__setattr__(self, "recipe", self.recipe.model_copy(update={"test": TestSettings()}))

    @cached_property
    def key(self) -> str:
        others = [each and each.key for each in (self.start, self.rates_of)]
        loss = self.loss and function_code(self.loss)
        return fingerprint(self.code, self.recipe.model_dump_json(), self.images, others, loss)

    @property
    def needs(self) -> list["Training"]:
        """The networks to train first: its start, and then the one whose rates it takes."""
        return [each for each in (self.start, self.start and self.rates_of) if each]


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
        return fingerprint(self.training.key, test, noise, self.images, code)


Files = dict[str, bytes]  # a run's folder, by file name


class Outcome(NamedTuple):
    network: str  # its key
    files: Files | None  # if it was trained just now
    results: dict[str, dict[str, Any]]  # by cell


def work(
    training: Training,
    cells: Sequence[Cell],
    data: Data,
    trained: Files | None,
    needed: Sequence[Files],
    device: str,
) -> Outcome:
    """Train a network, unless it comes `trained`, and measure its cells."""
    if training.code != training_code():
        raise UserError("A worker has other source code of sffl-snn. Update it, and restart it.")
    with _ALONE:
        data = load_data(data, **training.recipe.input.reading())
        kernels, target = [*(_opened(each, device) for each in needed), None, None][:2]
        try:
            files = trained or _train(training, data, kernels, target, device)
            run = _opened(files, device)
            warnings = (kernels.warnings if kernels else []) + run.warnings
            results = {
                cell.key: {"rows": _measure(run, cell, data), "warnings": warnings}
                for cell in cells
            }
        except UserError as error:
            name = cells[0].condition.name if cells else "shared blocks"
            raise UserError(f"In '{name}', seed {training.recipe.seed}: {error}") from error
        return Outcome(training.key, None if trained else files, results)


def _train(
    training: Training, data: Data, kernels: Run | None, target: Run | None, device: str
) -> Files:
    recipe = training.recipe
    if training.rates_of:
        recipe = match_rates(recipe, target or training.rates_of.recipe, data, kernels, device)
    with tempfile.TemporaryDirectory() as path:
        train(recipe, data, path, loss=training.loss, start=kernels, device=device, progress=False)
        return read_files(Path(path))


def _measure(run: Run, cell: Cell, data: Data) -> list[tuple[str, float | None, str, float]]:
    run = replace(run, recipe=run.recipe.model_copy(update={"test": cell.test}))
    return [
        (test, level, measure, float(value))
        for test, level, values in cell.condition.measurement(run, data)
        for measure, value in values.items()
    ]


def read_files(path: Path) -> Files:
    """The weights come last: once they are written, a run is whole."""
    return {name: (path / name).read_bytes() for name in (folder.RECIPE, folder.WEIGHTS)}


def _opened(files: Files, device: str) -> Run:
    with tempfile.TemporaryDirectory() as path:
        for name, content in files.items():
            Path(path, name).write_bytes(content)
        return folder.load(path, device=device)
