"""A circuit without a run behind it: one that was converted, or read from its file."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sffl_chip.circuit import Circuit
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor
from sffl_snn.data import DATA_DIR, Split
from sffl_snn.inference.classifier import Classifier
from sffl_snn.inference.conditions import under_test
from sffl_snn.inference.evaluation import images_to_test
from sffl_snn.model.levels import noise_settings
from sffl_snn.recipes import Recipe, Settings, load_recipe
from sffl_snn.recipes.schema import NoiseSettings, TestSettings


@dataclass(frozen=True, eq=False)
class Deployed(Classifier):
    """`test.noise.input` is a share of the largest input here: 1 turns each value into spikes."""

    trained: Circuit
    executor: Executor
    settings: TestSettings

    @property
    def test(self) -> TestSettings:
        return self.settings

    @property
    def test_noise(self) -> NoiseSettings:
        asked = self.test.noise.model_dump(exclude_unset=True)
        return noise_settings(self.trained.graph).model_copy(update=asked)

    @property
    def noise_warning(self) -> str | None:
        """If the test's noise is not the circuit's own."""
        pairs = zip(self.circuit.layers, self.trained.layers, strict=True)
        if all(tested.noise == own.noise for tested, own in pairs):
            return None
        return "The circuit was made for other noise than this, which can cost much accuracy."

    @cached_property
    def circuit(self) -> Circuit:
        return under_test(self.trained, self.test, self.test_noise, self.trained.graph.input.limit)

    def test_images(self, data: Any = None, data_dir: str | Path = DATA_DIR) -> Split:
        if data is None:
            raise UserError("A circuit has no data of its own: say which to test on, with --data.")
        return images_to_test(self.trained, data, data_dir)

    def _with_test(self, changes: Settings) -> "Deployed":
        return replace(self, settings=load_recipe(Recipe(test=self.test), changes).test)
