"""A circuit without a run behind it: one that was converted, or read from its file."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sffl_chip.circuit import Circuit, load_circuit, save_circuit
from sffl_chip.circuit.network import Shape
from sffl_chip.errors import UserError, reading
from sffl_snn.data import DATA_DIR, Split
from sffl_snn.engine import Engine, EngineName, make_engine
from sffl_snn.model.levels import noise_settings
from sffl_snn.recipes import Recipe, Settings, load_recipe
from sffl_snn.recipes.schema import NoiseSettings, TestSettings
from sffl_snn.runs import folder
from sffl_snn.runs.classifier import Classifier
from sffl_snn.runs.conditions import under_test
from sffl_snn.runs.evaluation import images_to_test
from sffl_snn.runs.run import Run


@dataclass(frozen=True, eq=False)
class Deployed(Classifier):
    """`test.noise.input` is a share of the largest input here: 1 turns each value into spikes."""

    trained: Circuit
    executor: Engine
    settings: TestSettings

    @property
    def engine(self) -> Engine:
        return self.executor

    @property
    def test(self) -> TestSettings:
        return self.settings

    @property
    def test_noise(self) -> NoiseSettings:
        asked = self.test.noise.model_dump(exclude_unset=True)
        return noise_settings(self.trained.layers).model_copy(update=asked)

    @property
    def steps(self) -> int:
        return self.test.steps or self.trained.steps

    @property
    def shapes(self) -> list[Shape]:
        layers = self.trained.layers
        return [layers[0].input.shape, *(layer.output_shape for layer in layers)]

    @property
    def noise_warning(self) -> str | None:
        """If the test's noise is not the circuit's own."""
        pairs = zip(self.circuit.layers, self.trained.layers, strict=True)
        if all(tested.noise == own.noise for tested, own in pairs):
            return None
        return "The circuit was made for other noise than this, which can cost much accuracy."

    @cached_property
    def circuit(self) -> Circuit:
        limit = self.trained.layers[0].input.limit
        return under_test(self.trained, self.test, self.test_noise, limit)

    def test_images(self, data: Any = None, data_dir: str | Path = DATA_DIR) -> Split:
        if data is None:
            raise UserError("A circuit has no data of its own: say which to test on, with --data.")
        return images_to_test(self.trained, data, data_dir)

    def export(self, path: str | Path) -> None:
        """Write the circuit file, with the test's noise and mismatch."""
        save_circuit(self.circuit, path)
        self.warn_of_noise()

    def _with_test(self, changes: Settings) -> "Deployed":
        return replace(self, settings=load_recipe(Recipe(test=self.test), changes).test)


def load(
    source: Circuit | str | Path, *, engine: EngineName = "fused", device: str = "cpu"
) -> Run | Deployed:
    """Open a finished run's folder, a circuit file or a `Circuit`. No file is ever executed.

    Either result has `evaluate`, `predict`, `counts`, `record`, `with_settings` and `export`. The
    `engine`, "fused" or "snntorch", runs it on the `device`, "cpu" or "cuda".
    """
    if not isinstance(source, Circuit):
        with reading(source):
            is_file = Path(source).expanduser().is_file()
        if not is_file:
            return folder.load(source, engine=engine, device=device)
        source = load_circuit(source)
    return Deployed(source, make_engine(engine, device), TestSettings(trials=source.trials))
