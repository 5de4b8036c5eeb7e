"""A network that was trained here."""

import shlex
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.file import pack, unpack
from sffl_chip.errors import UserError, reading
from sffl_chip.graph import Executor
from sffl_snn.data import DATA_DIR, NAMES, Split
from sffl_snn.engine import Engine, make_engine
from sffl_snn.inference.deployment import Deployment
from sffl_snn.inference.inputs import read_test
from sffl_snn.model.levels import check_noise, noise_levels
from sffl_snn.recipes import Recipe, Settings, load_recipe
from sffl_snn.recipes.schema import NoiseSettings, TestSettings
from sffl_snn.runs.folder import Saved, recipe_of, tensors_under

if TYPE_CHECKING:
    from typing_extensions import Self

    from sffl_snn.model.network import Network
    from sffl_snn.module import SpikingClassifier


@dataclass(frozen=True, eq=False)
class Run(Deployment):
    """What `train` gives: a `Deployment` with its recipe, float weights and history."""

    test: TestSettings = field(init=False)  # the recipe's
    recipe: Recipe
    weights: dict[str, np.ndarray] = field(repr=False)  # the float ones, under "network/"
    metrics: list[dict[str, Any]] = field(repr=False)  # one entry for each update
    warnings: list[str]  # blocks that stalled or collapsed
    source: str  # the training data's name or path
    fitted_noise: NoiseSettings  # under which the readout was fitted
    test_split: Split | None = field(default=None, repr=False)  # kept only in memory

    def __post_init__(self) -> None:
        object.__setattr__(self, "test", self.recipe.test)

    @staticmethod
    def unpack(saved: Saved, executor: Executor) -> "Run":
        """From what `pack` gave, in any format."""
        header, arrays = saved
        recipe = recipe_of(header)
        fitted_noise = Recipe(noise=recipe.noise).test_noise  # format 1 knew no other
        if "fitted_noise" in header:
            fitted_noise = NoiseSettings(**header["fitted_noise"])
        return make_run(
            trained=replace(unpack(header["circuit"], arrays), steps=recipe.network.steps),
            executor=executor,
            recipe=recipe,
            weights={name: array for name, array in arrays.items() if name.startswith("network/")},
            metrics=header["metrics"],
            warnings=header["warnings"],
            source=header["source"],
            fitted_noise=fitted_noise,
        )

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
        from sffl_snn.model.network import make_network

        engine = self.executor if isinstance(self.executor, Engine) else make_engine()
        network = make_network(self.recipe, self.trained.graph.input, engine)
        network.load_state_dict(tensors_under("network", self.weights))
        return network

    def module(self) -> "SpikingClassifier":
        """A new `nn.Module` of convolutions and snnTorch's neurons, under the `test` settings.

        It takes floats from 0 to 1, [image, channel, y, x], and gives scores [image, class].
        Fine-tuning keeps its zeros, and `convert` makes a circuit of it again.
        """
        from sffl_snn.module import SpikingClassifier

        return SpikingClassifier(self.circuit)

    @property
    def test_noise(self) -> NoiseSettings:
        return self.recipe.test_noise

    @cached_property
    def noise_warning(self) -> str | None:
        """If the test's noise is not `fitted_noise`: that, with the command that refits."""
        recipe = self.recipe

        def levels(noise: NoiseSettings) -> list[Any]:
            blocks = range(len(recipe.network.channels))
            return [noise_levels(noise, block, self._input_levels) for block in blocks]

        if levels(self.fitted_noise) == levels(self.test_noise) or recipe.network.blocks == "relu":
            return None
        command = ["sffl-snn", "train", "RUN/recipe.toml", "--start", "RUN", "--out", "NEW"]
        command += ["--data", self.source or "DATA", "--kind", self.trained.encoder.format.kind]
        command += ["--set", "learning.updates=0"]
        for key, value in recipe.to_settings().items():
            if key.startswith("test.noise."):
                command += ["--set", f"{key}={value}".replace(" ", "")]
        return (
            "The readout was fitted under other noise than this, which can cost much accuracy. "
            f"To fit one for this noise: {shlex.join(command)}"
        )

    def test_images(self, data: Any = None, data_dir: str | Path = DATA_DIR) -> Split:
        if data is not None:
            return read_test(data, self.trained, data_dir, self.source)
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

    @property
    def _input_levels(self) -> float:
        return self.recipe.input.levels

    def _with_test(self, changes: Settings) -> "Self":
        recipe = load_recipe(self.recipe, changes)
        check_noise(recipe)
        return replace(self, recipe=recipe)


class RateRun(Run):
    """A run of rate or ReLU blocks. Its executor is their float network, which has no spikes."""

    @property
    def circuit(self) -> Circuit:
        raise UserError(
            f"This run has {self.recipe.network.blocks} blocks, which have no spikes. Carry its "
            "weights into spiking ones: train its recipe with --start RUN "
            "--set network.blocks=spiking --set learning.updates=0."
        )

    def on_own_blocks(self) -> "Self":
        """The graph then has their rounded kernels, which give the shapes and the input's noise."""
        trained = self.trained
        if not trained.layers:  # formats 1 to 3 stored none
            trained = trained.with_layers(self.network.layers())
        return replace(self, trained=trained, executor=self.network.executor(self.test_noise))

    def _with_test(self, changes: Settings) -> "Self":
        return super()._with_test(changes).on_own_blocks()


def make_run(recipe: Recipe, **fields: Any) -> Run:
    """Of the class that suits the recipe's blocks. The `fields` are those of a `Run`."""
    if recipe.network.blocks == "spiking":
        return Run(recipe=recipe, **fields)
    return RateRun(recipe=recipe, **fields).on_own_blocks()
