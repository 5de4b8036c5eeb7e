"""A network that was trained here."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.circuit import Circuit, check_stock, save_circuit
from sffl_chip.circuit.network import Shape
from sffl_chip.errors import UserError, reading
from sffl_snn.data import DATA_DIR, NAMES, Split
from sffl_snn.engine import Engine, Response
from sffl_snn.model.levels import noise_levels
from sffl_snn.model.network import Network
from sffl_snn.recipes import Recipe, Settings, load_recipe
from sffl_snn.recipes.schema import NoiseSettings, TestSettings
from sffl_snn.runs.classifier import Classifier
from sffl_snn.runs.conditions import under_test
from sffl_snn.runs.evaluation import images_to_test
from sffl_snn.runs.limits import check_noise
from sffl_snn.runs.periphery import Periphery


@dataclass(frozen=True, eq=False)
class Run(Classifier):
    """What `train` gives: a `Classifier` with its recipe, float weights and history."""

    recipe: Recipe
    network: Network  # the float weights, and the engine that runs them
    trained: Circuit | Periphery  # as training left it; only spiking blocks make a Circuit
    metrics: list[dict[str, Any]] = field(repr=False)  # one entry for each update
    warnings: list[str]  # blocks that stalled or collapsed
    source: str  # the training data's name or path
    fitted_noise: NoiseSettings  # under which the readout was fitted
    test_split: Split | None = field(default=None, repr=False)  # kept only in memory

    @property
    def engine(self) -> Engine:
        return self.network.engine

    @property
    def test(self) -> TestSettings:
        return self.recipe.test

    @property
    def test_noise(self) -> NoiseSettings:
        return self.recipe.test_noise

    @property
    def steps(self) -> int:
        return self.test.steps or self.recipe.network.steps

    @property
    def shapes(self) -> list[Shape]:
        return self.network.shapes

    @property
    def noise_warning(self) -> str | None:
        """If the [test] noise is not `fitted_noise`: that, with the command that refits."""
        recipe = self.recipe
        fitted, used = (
            [noise_levels(noise, i, recipe.input.levels) for i in range(len(self.network.blocks))]
            for noise in (self.fitted_noise, recipe.test_noise)
        )
        if fitted == used or recipe.network.blocks == "relu":
            return None
        noise = {k: v for k, v in recipe.to_settings().items() if k.startswith("test.noise.")}
        command = ["sffl-snn", "train", "RUN/recipe.toml", "--start", "RUN", "--out", "NEW"]
        command += ["--data", self.source or "DATA", "--kind", self.trained.encoder.format.kind]
        for key, value in ({"learning.updates": 0} | noise).items():
            command += ["--set", f"{key}={value}".replace(" ", "")]
        return (
            "The readout was fitted under other noise than this, which can cost much accuracy. "
            f"To fit one for this noise: {shlex.join(command)}"
        )

    @cached_property
    def circuit(self) -> Circuit:
        """The integer network under the recipe's [test] settings."""
        if not isinstance(self.trained, Circuit):
            raise UserError(
                f"This run has {self.recipe.network.blocks} blocks, which have no spikes. Carry "
                "its weights into spiking ones: train its recipe with --start RUN "
                "--set network.blocks=spiking --set learning.updates=0."
            )
        return under_test(self.trained, self.test, self.test_noise, self.recipe.input.levels)

    def test_images(self, data: Any = None, data_dir: str | Path = DATA_DIR) -> Split:
        if data is not None:
            return images_to_test(self.trained, data, data_dir, self.source)
        if self.test_split is not None:
            return self.test_split
        if not self.source:
            raise UserError("This run was trained on data in memory: say which data to test on.")
        with reading(self.source):
            gone = self.source not in NAMES and not Path(self.source).exists()
        if gone:
            raise UserError(
                f"This run's data is no longer at {self.source}: say where, with --data."
            )
        return self.test_images(self.source, data_dir)

    def export(self, path: str | Path) -> None:
        """Write the circuit file, unless Lava would compute the circuit differently."""
        check_stock(self.circuit, "Turn it off to export, or simulate the run itself.")
        save_circuit(self.circuit, path)
        self.warn_of_noise()

    def _with_test(self, changes: Settings) -> "Run":
        recipe = load_recipe(self.recipe, changes)
        check_noise(recipe)
        return replace(self, recipe=recipe)

    def _respond(self, inputs: np.ndarray, seed: int, bins: Sequence[int]) -> Response:
        if self.spiking:
            return super()._respond(inputs, seed, bins)
        counts = self.network.counts(
            inputs,
            trials=self.test.trials,
            seed=seed,
            steps=self.steps,
            noise=self.recipe.test_noise,
        )
        return Response(counts, [], [], [])
