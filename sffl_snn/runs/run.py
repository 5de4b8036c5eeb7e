"""A network that was trained here."""

import math
import shlex
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sffl_chip.budget import ActivityMeter
from sffl_chip.circuit import Circuit
from sffl_chip.circuit.file import pack, unpack
from sffl_chip.errors import UserError, reading
from sffl_chip.graph import Executor, Graph
from sffl_chip.graph.outputs import cell_sums
from sffl_chip.graph.parts import Shape
from sffl_snn.data import DATA_DIR, NAMES, Split
from sffl_snn.engine import Engine, make_engine
from sffl_snn.inference.classifier import Classifier
from sffl_snn.inference.conditions import under_test
from sffl_snn.inference.evaluation import images_to_test
from sffl_snn.model.levels import check_noise, noise_levels
from sffl_snn.recipes import Recipe, Settings, load_recipe
from sffl_snn.recipes.schema import NoiseSettings, TestSettings
from sffl_snn.runs.folder import Saved, recipe_of, tensors_under

if TYPE_CHECKING:
    from sffl_snn.model.network import Network


@dataclass(frozen=True, eq=False)
class Run(Classifier):
    """What `train` gives: a `Classifier` with its recipe, float weights and history."""

    recipe: Recipe
    trained: Circuit  # as training left it; rate and ReLU blocks give its graph no layers
    executor: Executor
    weights: dict[str, np.ndarray] = field(repr=False)  # the float ones, under "network/"
    metrics: list[dict[str, Any]] = field(repr=False)  # one entry for each update
    warnings: list[str]  # blocks that stalled or collapsed
    source: str  # the training data's name or path
    fitted_noise: NoiseSettings  # under which the readout was fitted
    test_split: Split | None = field(default=None, repr=False)  # kept only in memory

    @classmethod
    def unpack(cls, saved: Saved, executor: Executor) -> "Run":
        """From what `pack` gave, in any format."""
        header, arrays = saved
        recipe, stated = recipe_of(header), header.get("fitted_noise")
        trained = replace(unpack(header["circuit"], arrays), steps=recipe.network.steps)
        weights = {name: array for name, array in arrays.items() if name.startswith("network/")}
        fitted = NoiseSettings(**stated) if stated else Recipe(noise=recipe.noise).test_noise
        records = header["metrics"], header["warnings"], header["source"]
        return cls(recipe, trained, executor, weights, *records, fitted_noise=fitted)

    def pack(self) -> Saved:
        circuit, arrays = pack(self.trained)
        header = {
            "recipe": self.recipe.to_dict(),
            "circuit": circuit,
            "metrics": self.metrics,
            "warnings": self.warnings,
            "source": self.source,
            "fitted_noise": self.fitted_noise.model_dump(mode="json"),
        }
        return header, arrays | self.weights

    @cached_property
    def network(self) -> "Network":
        """The blocks with their float weights. Only this needs torch."""
        from sffl_snn.model.events import EventNetwork, Timing
        from sffl_snn.model.network import make_network

        engine = self.executor if isinstance(self.executor, Engine) else make_engine()
        network: Network
        if timing := Timing.of(self.trained):
            network = EventNetwork(self.recipe, timing, engine)
        else:
            network = make_network(self.recipe, self.trained.encoder.shape[1:], engine)
        network.load_state_dict(tensors_under("network", self.weights))
        return network

    @property
    def test(self) -> TestSettings:
        return self.recipe.test

    @property
    def test_noise(self) -> NoiseSettings:
        return self.recipe.test_noise

    @property
    def shapes(self) -> list[Shape]:
        return super().shapes if self.spiking else self.network.shapes

    @property
    def noise_warning(self) -> str | None:
        """If the [test] noise is not `fitted_noise`: that, with the command that refits."""
        recipe = self.recipe
        fitted, used = (
            [
                noise_levels(noise, i, recipe.input.levels)
                for i in range(len(recipe.network.channels))
            ]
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
        if not self.spiking:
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

    def _with_test(self, changes: Settings) -> "Run":
        recipe = load_recipe(self.recipe, changes)
        check_noise(recipe)
        return replace(self, recipe=recipe)

    def _respond(
        self, graph: Graph, images: np.ndarray, seed: int, meter: ActivityMeter | None
    ) -> list[np.ndarray]:
        if self.spiking:
            return super()._respond(graph, images, seed, meter)
        trials, noise, results = self.test.trials, self.test_noise, []
        inputs = self.trained.encoder.with_looks(self.test.looks).by_trial(images, trials)
        counts = self.network.counts(
            inputs, trials=trials, seed=seed, steps=self.steps, noise=noise
        )
        for output in graph.outputs:
            cells = cell_sums(
                counts[output.layer].flatten(0, 1).cpu().numpy()[:, None], output.cells
            )
            if output.weight is not None:
                cells = np.tensordot(cells, output.weight.astype(float), ((2, 3, 4), (1, 2, 3)))
            results.append(cells)
        return results

    def _values(self, graph: Graph) -> int:
        floats = 0 if self.spiking else 16 * sum(map(math.prod, self.shapes))
        return super()._values(graph) + floats
