"""A trained network, and all that can be done with it."""

import logging
import math
import shlex
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from sffl_chip.circuit import Circuit, check_ranges, check_stock, save_circuit
from sffl_chip.circuit.mismatch import with_mismatch, with_weight_bits
from sffl_chip.errors import UserError, reading
from sffl_chip.progress import progress_bar
from sffl_snn.data import DATA_DIR, NAMES, Split, as_images
from sffl_snn.data.limits import check_memory
from sffl_snn.engine import Response
from sffl_snn.engine.readout import cell_sums, readout_sums
from sffl_snn.model.levels import noise_levels
from sffl_snn.model.network import Network
from sffl_snn.recipes import Recipe, Settings, load_recipe
from sffl_snn.recipes.schema import NoiseSettings, of_block
from sffl_snn.runs.classification import count_seen
from sffl_snn.runs.evaluation import ActivityMeter, Evaluation, first_images, images_to_test
from sffl_snn.runs.limits import check_noise

if TYPE_CHECKING:
    import xarray

_VALUES_AT_ONCE = 2**22  # of the blocks' counts, on a CPU
log = logging.getLogger("sffl_snn")


class Prediction(NamedTuple):
    label: str
    confidence: float


@dataclass(frozen=True, eq=False)
class Run:
    """`images` arguments take files, PIL images, arrays or Datasets; `seed` is the noise's."""

    recipe: Recipe
    network: Network  # the float weights, and the engine that runs them
    trained: Circuit  # as training left it; without layers unless the blocks are spiking
    metrics: list[dict[str, Any]] = field(repr=False)  # one entry for each update
    warnings: list[str]  # blocks that stalled or collapsed
    source: str  # the training data's name or path
    fitted_noise: NoiseSettings  # under which the readout was fitted
    test_split: Split | None = field(default=None, repr=False)  # kept only in memory

    @property
    def classes(self) -> tuple[str, ...]:
        return self.trained.classes

    @property
    def spiking(self) -> bool:
        return self.recipe.network.blocks == "spiking"

    @property
    def steps(self) -> int:
        return self.recipe.test.steps or self.recipe.network.steps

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
        command += ["--data", self.source or "DATA", "--kind", self.trained.encoder.kind]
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
        test, noise = self.recipe.test, self.recipe.test_noise
        layers = tuple(
            replace(layer, noise=self.network.noise(index, noise).rounded(layer.threshold))
            for index, layer in enumerate(self.trained.layers)
        )
        circuit = replace(self.trained, layers=layers, steps=self.steps, trials=test.trials)
        check_ranges(circuit)
        spreads = {
            name: [of_block(getattr(test.mismatch, name), index) for index in range(len(layers))]
            for name in ("thresholds", "weights", "dead")
        }
        circuit = with_weight_bits(circuit, test.mismatch.weight_bits)
        return with_mismatch(circuit, **spreads, chip_seed=test.mismatch.chip_seed)

    def with_settings(
        self,
        settings: Settings | None = None,
        *,
        trials: int | None = None,
        steps: int | None = None,
    ) -> "Run":
        """The same network under other `test.*` settings, such as {"test.noise.scale": 0}."""
        named = {"test.trials": trials, "test.steps": steps}
        changes = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
        if not changes:
            return self
        recipe = load_recipe(self.recipe, changes)
        for key in changes:
            if key.partition(".")[0] != "test":
                raise UserError(f"{key} is fixed by training; only test.* settings can change.")
        check_noise(recipe)
        asked = [key for key, value in changes.items() if "noise." in key and np.any(value)]
        if asked and not recipe.test_noise.scale:
            log.warning(
                "%s has no effect while the noise's scale is 0: set test.noise.scale.", asked[0]
            )
        return replace(self, recipe=recipe)

    def evaluate(
        self,
        data: Any = None,
        *,
        limit: int | None = None,
        trials: int | None = None,
        steps: int | None = None,
        seed: int = 0,
        data_dir: str | Path = DATA_DIR,
        progress: bool = True,
    ) -> Evaluation:
        """On a `Split`, or on the test images of `data`: by default, the training data's."""
        run = self.with_settings(trials=trials, steps=steps)
        split = first_images(self.test_images(data, data_dir), limit)
        if progress:
            run.warn_of_noise()
        meter = ActivityMeter(run.circuit) if self.spiking else None
        started, readout = time.perf_counter(), self.trained.readout
        sums = run._sums(split.images, seed, meter, progress)
        return Evaluation(
            split.labels,
            readout.scores(sums, run.steps),
            self.classes,
            time.perf_counter() - started,
            outputs=readout.outputs(sums, run.steps),
            steps=run.steps,
            meter=meter,
            seen_in_training=count_seen(self.trained, split),
            noise_warning=run.noise_warning,
        )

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

    def predict(self, images: Any, *, seed: int = 0) -> list[Prediction]:
        """Each image's class, with the softmax of its score."""
        self.warn_of_noise()
        readout = self.trained.readout
        chances = softmax(readout.scores(self._sums(images, seed), self.steps), axis=1)
        return [Prediction(self.classes[row.argmax()], float(row.max())) for row in chances]

    def features(self, images: Any, *, seed: int = 0) -> np.ndarray:
        """What the readout sees, averaged over trials: float32 [image, feature]."""
        taps = self.trained.readout.taps

        def measure(_: np.ndarray, response: Response) -> list[np.ndarray]:
            cells = [cell_sums(response.counts[tap.layer], tap.weight.shape[2:]) for tap in taps]
            means = [part.mean(0, keepdim=True).flatten(2) for part in cells]
            return [torch.cat(means, 2).cpu().numpy()]

        return self._gather(images, seed, measure)[0][0]

    def counts(self, images: Any, *, seed: int = 0) -> list[np.ndarray]:
        """Each block's pooled spike counts, [trial, image, channel, y, x]."""
        return self._gather(
            images, seed, lambda _, response: [counts.cpu().numpy() for counts in response.counts]
        )

    def record(
        self, images: Any, block: int = 1, *, trials: int | None = None, seed: int = 0
    ) -> "xarray.Dataset":
        """Spikes, membrane potentials and counts of a block, numbered from 1, with named axes."""
        from sffl_snn.runs.recording import record

        circuit = self.with_settings(trials=trials).circuit
        return record(circuit, as_images(images, circuit.encoder.format), block, seed)

    def export(self, path: str | Path) -> None:
        """Write the circuit file, unless Lava would compute the circuit differently."""
        check_stock(self.circuit)
        save_circuit(self.circuit, path)
        self.warn_of_noise()

    def warn_of_noise(self) -> None:
        """Log `noise_warning`, if there is one."""
        if warning := self.noise_warning:
            log.warning("%s", warning)

    def _sums(
        self, images: Any, seed: int, meter: ActivityMeter | None = None, progress: bool = False
    ) -> np.ndarray:
        """The readout's integer sums, [trial, image, class]."""

        def measure(inputs: np.ndarray, response: Response) -> list[np.ndarray]:
            if meter:
                meter.add(inputs, seed, response.counts, response.fired)
            return [readout_sums(self.trained.readout, response.counts)]

        return self._gather(images, seed, measure, progress)[0]

    def _gather(
        self,
        images: Any,
        seed: int,
        measure: Callable[[np.ndarray, Response], list[np.ndarray]],
        progress: bool = False,
    ) -> list[np.ndarray]:
        """Joins the arrays [trial, image, ...] that `measure` makes of each batch."""
        images = as_images(images, self.trained.encoder.format)
        if not len(images):
            raise UserError("There are no images.")
        wholes: list[np.ndarray] = []
        done = 0
        with progress_bar(total=len(images), desc="evaluate", unit="image", shown=progress) as bar:
            for inputs, response in self._responses(images, seed):
                parts = measure(inputs, response)
                size = len(images) * sum(part[:, 0].nbytes for part in parts)
                check_memory(f"The result for {len(images):,} images", size, "images or trials")
                # Allocated once, since small arrays kept for each batch would pin the heap's gaps.
                wholes = wholes or [
                    np.empty((len(part), len(images), *part.shape[2:]), part.dtype)
                    for part in parts
                ]
                for whole, part in zip(wholes, parts, strict=True):
                    whole[:, done : done + len(inputs)] = part
                done += len(inputs)
                bar.update(len(inputs))
        return wholes

    def _responses(self, images: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, Response]]:
        """Encoded inputs and the response to them, in batches of bounded memory."""
        engine, trials = self.network.engine, self.recipe.test.trials
        room = _VALUES_AT_ONCE * (1 if engine.device.type == "cpu" else 32)
        size = max(2, room // (trials * sum(map(math.prod, self.network.shapes))))
        for start in range(0, len(images), size):
            inputs = self.trained.encoder(images[start : start + size])
            if self.spiking:
                layers = self.circuit.layers
                yield inputs, engine.run(layers, inputs, steps=self.steps, trials=trials, seed=seed)
            else:
                counts = self.network.counts(
                    inputs, trials=trials, seed=seed, steps=self.steps, noise=self.recipe.test_noise
                )
                yield inputs, Response(counts, [], [], [])
