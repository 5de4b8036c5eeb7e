"""A worker's task: to train one network, and to make the measurements that are wanted of it."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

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
from sffl_snn.studies.fingerprints import fingerprint, source_code
from sffl_snn.studies.matching import match_rates

# Training seeds torch's global generator, which the threads of a Dask worker would share.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, eq=False)
class Training:
    """All that decides one network."""

    recipe: Recipe
    images: str  # the fingerprint of the training split
    start: "Training | None" = None  # whose kernels it takes
    rates_of: Recipe | None = None  # whose firing rates its blocks are to have before they learn
    loss: LocalLoss | None = None  # a user's own
    loss_name: str = ""
    code: str = field(default_factory=source_code)

    @cached_property
    def blocks_key(self) -> str:
        """The fingerprint of all that decides the blocks. Networks that share it learn once."""
        start = self.start and self.start.blocks_key
        rates_of = self.rates_of and _block_settings(self.rates_of)
        settings = _block_settings(self.recipe)
        return fingerprint(self.code, settings, self.images, start, rates_of, self.loss_name)

    @cached_property
    def key(self) -> str:
        """The name of the network's folder."""
        return f"{self.blocks_key}-{fingerprint(_readout_settings(self.recipe))[:8]}"


@dataclass(frozen=True, eq=False)
class Measurement:
    """One condition with one seed: a network, and what is measured on it."""

    condition: Condition
    training: Training
    test: TestSettings
    images: str  # the fingerprint of the test split
    reusable: bool  # it is not if it depends on a user's function, which may have been edited

    @cached_property
    def key(self) -> str:
        test = self.test.model_dump_json(exclude={"noise"})  # that is in the network's key
        function = self.condition.measure if self.reusable else None
        code = source_code(measuring=True)
        return fingerprint(self.training.key, test, self.images, code, function)


class Outcome(NamedTuple):
    """What a worker sends back."""

    network: str  # its key
    saved: Saved | None  # if it was trained just now
    results: dict[str, dict[str, Any]]  # "rows" and "warnings", by the measurement's key


def work(
    training: Training,
    measurements: Sequence[Measurement],
    data: Data,
    stored: Saved | None,
    is_trained: bool,
    device: str,
) -> Outcome:
    """`stored` is the network itself if it `is_trained`, and else one whose blocks it takes."""
    if training.code != source_code():
        raise UserError("A worker has other source code of sffl-snn. Update it, and restart it.")
    with _ONE_AT_A_TIME:
        data = load_data(data, **training.recipe.input.reading())
        run = Run.unpack(stored, make_engine(device=device)) if stored else None
        try:
            if run is None or not is_trained:
                run = _train(training, data, run, device)
            results = {wanted.key: _measure(run, wanted, data) for wanted in measurements}
        except UserError as error:
            name = measurements[0].condition.name if measurements else "shared blocks"
            raise UserError(f"In '{name}', seed {training.recipe.seed}: {error}") from error
        return Outcome(training.key, None if is_trained else run.pack(), results)


def _train(training: Training, data: Data, stored: Run | None, device: str) -> Run:
    """`stored` is the training's `start`, or without one a network that has the same blocks."""
    fit = partial(train, data=data, loss=training.loss, device=device, progress=False)
    if stored and not training.start:
        return fit(training.recipe, start=stored, frozen=True)
    recipe = training.recipe
    if training.rates_of:
        recipe = match_rates(recipe, training.rates_of, data, stored, device)
    run = fit(recipe, start=stored)
    return replace(run, warnings=stored.warnings + run.warnings) if stored else run


def _measure(run: Run, measurement: Measurement, data: Data) -> dict[str, Any]:
    recipe = run.recipe.model_copy(update={"test": measurement.test})
    run = replace(run, recipe=recipe, test_split=data.test)
    rows = []
    warnings = list(run.warnings)
    for test, level, values in measurement.condition.measure(run, data):
        for measure, value in values.items():
            if np.isfinite(value):
                rows.append((test, level, measure, float(value)))
            else:
                warnings.append(f"{measure} is {value}, and is left out.")
    return {"rows": rows, "warnings": warnings}


def _block_settings(recipe: Recipe) -> list[str]:
    """All that can change a recipe's blocks, as JSON."""
    unseen: Any = dict.fromkeys(("quiet", "noisy", "test", "readout"), True) | {"input": {"camera"}}
    settings = [recipe.model_dump_json(exclude=unseen)]
    learning = recipe.learning
    uses_labels = learning.rule == "backprop" or learning.group_by_label or recipe.tuning.updates
    if uses_labels or recipe.budget.is_set:  # the readout and the trials count towards a budget
        settings += _readout_settings(recipe)
    return settings


def _readout_settings(recipe: Recipe) -> list[str]:
    """The rest: a readout is fitted under the test's noise, and calibrated for its trials."""
    return [
        recipe.model_dump_json(include={"readout": True, "input": {"camera"}}),
        recipe.test_noise.model_dump_json(),
        recipe.test.model_dump_json(exclude={"noise"}),
    ]
