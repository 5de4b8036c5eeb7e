"""All that can be done with a finished network, whether a run or a circuit alone."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sffl_chip.budget import ActivityMeter
from sffl_chip.circuit import Circuit, save_circuit
from sffl_chip.circuit.readout import Prediction, predictions
from sffl_chip.circuit.whole import first_steps
from sffl_chip.errors import UserError
from sffl_chip.graph import Events, Executor, Graph, Output
from sffl_chip.graph.parts import Shape
from sffl_chip.graph.ranges import check_bins
from sffl_chip.progress import progress_bar
from sffl_chip.streaming import Stream
from sffl_snn.data import DATA_DIR, Split, as_images
from sffl_snn.data.limits import check_memory
from sffl_snn.engine import ExecutorName, make_executor
from sffl_snn.inference.classification import count_seen
from sffl_snn.inference.evaluation import Evaluation, first_images
from sffl_snn.recipes import Settings
from sffl_snn.recipes.schema import NoiseSettings, TestSettings

if TYPE_CHECKING:
    import xarray
    from typing_extensions import Self

_VALUES_AT_ONCE = 2**24  # of a batch's inputs and outputs
log = logging.getLogger("sffl_snn")


class Classifier(ABC):
    """A trained network under its `test.*` settings.

    `images` are one or many paths, Pillow images, arrays or tensors, a Dataset or a `Split`. They
    are read as the training images were; a network for events takes recordings. `seed` is that of
    the noise: an image's spikes depend on it, and on no other image.
    """

    trained: Circuit
    executor: Executor

    @property
    @abstractmethod
    def test(self) -> TestSettings: ...

    @property
    @abstractmethod
    def test_noise(self) -> NoiseSettings:
        """The network's own noise, with the changes that `test` asks for."""

    @cached_property
    @abstractmethod
    def circuit(self) -> Circuit:
        """The integer network under the `test` settings."""

    @abstractmethod
    def test_images(self, data: Any = None, data_dir: str | Path = DATA_DIR) -> Split:
        """The labelled test images of `data`, or of a run's own data, as the network takes them."""

    @abstractmethod
    def _with_test(self, changes: Settings) -> "Self": ...

    @property
    def classes(self) -> tuple[str, ...]:
        """Their names, in the order of the scores."""
        return self.trained.classes

    @property
    def spiking(self) -> bool:
        return bool(self.trained.layers)

    @property
    def steps(self) -> int:
        """The length of a window at test."""
        return self.test.steps or self.trained.steps

    @property
    def shapes(self) -> list[Shape]:
        """Of the input, and of each layer's output."""
        return [
            self.trained.graph.input.shape,
            *(each.output_shape for each in self.trained.layers),
        ]

    @property
    def noise_warning(self) -> str | None:
        return None

    def with_settings(
        self,
        settings: Settings | None = None,
        *,
        trials: int | None = None,
        steps: int | None = None,
    ) -> "Self":
        """The same network under other `test.*` settings, such as {"test.noise.scale": 0}.

        `trials` and `steps` are short for `test.trials` and `test.steps`.
        """
        named = {"test.trials": trials, "test.steps": steps}
        changes = {**(settings or {}), **{k: v for k, v in named.items() if v is not None}}
        if not changes:
            return self
        changed = self._with_test(changes)
        for key in changes:
            if key.partition(".")[0] != "test":
                raise UserError(f"{key} is fixed by training; only test.* settings can change.")
        asked = [key for key, value in changes.items() if "noise." in key and np.any(value)]
        if asked and not changed.test_noise.scale:
            log.warning(
                "%s has no effect while the noise's scale is 0: set test.noise.scale.", asked[0]
            )
        return changed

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
        """Score a `Split`, or the test images of `data`: by default, a run's own.

        `data` and `data_dir` are as `load_data` takes them. `limit` keeps a fixed sample of so many
        images, with each class in its share. Each image gets `trials` windows of `steps` steps; by
        default, those of the test settings. The result has `accuracy`, `balanced_accuracy`,
        `recall`, `confusion`, `scores` [image, class], `outputs` [trial, image, class] and
        `to_dict()`.
        """
        run = self.with_settings(trials=trials, steps=steps)
        split = first_images(self.test_images(data, data_dir), limit)
        if progress:
            run.warn_of_noise()
        meter = ActivityMeter(run.circuit.graph, run.test.trials) if self.spiking else None
        started, readout = time.perf_counter(), self.trained.readout
        sums = run._sums(split, seed, meter, progress)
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

    def predict(self, images: Any, *, seed: int = 0) -> list[Prediction]:
        """A (label, confidence) for each image. The confidence is the softmax of its score."""
        self.warn_of_noise()
        scores = self.trained.readout.scores(self._sums(images, seed), self.steps)
        return predictions(scores, self.classes)

    def features(self, images: Any, *, seed: int = 0) -> np.ndarray:
        """What the readout sees, averaged over trials: float32 [image, feature].

        A feature is one channel's spike count over a window, in one cell of the readout's grid.
        """
        cells = [replace(each, grid=each.cells, weight=None) for each in self._outputs]

        def measure(results: list[np.ndarray]) -> list[np.ndarray]:
            means = (np.moveaxis(each.mean(0, np.float32), 2, -1) for each in results)
            return [np.concatenate([each.reshape(1, len(each), -1) for each in means], 2)]

        return self._gather(images, seed, cells, measure)[0][0]

    def counts(self, images: Any, *, seed: int = 0, bins: Sequence[int] = (0,)) -> list[np.ndarray]:
        """Each block's pooled spike counts over a window, [trial, image, channel, y, x].

        Several `bins`, the first frame of each, give [trial, image, bin, channel, y, x].
        """
        frames = self.trained.encoder.shape[0] if self.spiking else 1
        check_bins(bins, frames)
        starts = first_steps(bins, frames, self.steps)
        outputs = [Output(index, starts=starts) for index in range(len(self.shapes) - 1)]
        return [
            each if len(bins) > 1 else each[:, :, 0] for each in self._gather(images, seed, outputs)
        ]

    def stream(
        self, *, engine: ExecutorName | None = None, seed: int = 0, record: bool = False
    ) -> Stream:
        """Open a `Stream`, to feed one recording in chunks, on its own engine or on another.

        With `record`, its `traces` collect the spikes.
        """
        self.warn_of_noise()
        executor = make_executor(engine) if engine else self.executor
        return Stream(self.circuit, executor, seed=seed, record=record)

    def accuracy_over_time(
        self,
        data: Any = None,
        *,
        limit: int | None = None,
        seed: int = 0,
        data_dir: str | Path = DATA_DIR,
    ) -> np.ndarray:
        """The accuracy of a stream's running prediction after each frame, [frame].

        The test recordings are those of `evaluate`, whose accuracy is the last entry.
        """
        circuit, split = self.circuit, first_images(self.test_images(data, data_dir), limit)
        frames = circuit.encoder.shape[0]
        if frames == 1 or not isinstance(circuit.graph.input, Events):
            raise UserError("Accuracy over time needs a network for several frames of events.")

        def measure(results: list[np.ndarray]) -> list[np.ndarray]:
            by_step = np.sum([each.reshape(*each.shape[:3], -1) for each in results], axis=0)
            return [by_step.cumsum(2)[:, :, circuit.steps // frames - 1 :: circuit.steps // frames]]

        by_step = [replace(each, over="each") for each in self._outputs]
        sums = np.moveaxis(self._gather(split.images, seed, by_step, measure)[0], 2, 0)
        elapsed = (frame * circuit.steps // frames for frame in range(1, frames + 1))
        scores = np.array(list(map(circuit.running_scores, sums, elapsed)))
        return np.mean(scores.argmax(axis=2) == split.labels, axis=1)

    def record(
        self, images: Any, block: int = 1, *, trials: int | None = None, seed: int = 0
    ) -> "xarray.Dataset":
        """What one `block`, numbered from 1, does in so many `trials` of each image.

        Gives `spikes` and the `potential` in thresholds, both [trial, image, step, channel, y, x],
        and the pooled `counts`, with named axes.
        """
        from sffl_snn.inference.recording import as_dataset, measured, recorded_outputs

        run = self.with_settings(trials=trials)
        outputs, measure = (
            recorded_outputs(run.circuit, block),
            partial(measured, run.circuit, block),
        )
        return as_dataset(block, *run._gather(images, seed, outputs, measure))

    def export(self, path: str | Path) -> None:
        """Write `circuit` as a file, with the test's noise and mismatch."""
        save_circuit(self.circuit, path)
        self.warn_of_noise()

    def warn_of_noise(self) -> None:
        """Log `noise_warning`, if there is one."""
        if warning := self.noise_warning:
            log.warning("%s", warning)

    @property
    def _outputs(self) -> tuple[Output, ...]:
        """Those that the readout reads."""
        return self.trained.with_steps(self.steps).graph.outputs

    def _sums(
        self, images: Any, seed: int, meter: ActivityMeter | None = None, progress: bool = False
    ) -> np.ndarray:
        """The readout's sums, [trial, image, class]."""

        def measure(results: list[np.ndarray]) -> list[np.ndarray]:
            windows = [each.reshape(-1, *each.shape[2:]) for each in results]
            return [self.trained.readout.sums(windows).reshape(*results[0].shape[:2], -1)]

        return self._gather(images, seed, self._outputs, measure, meter, progress)[0]

    def _gather(
        self,
        images: Any,
        seed: int,
        outputs: Sequence[Output],
        measure: Callable[[list[np.ndarray]], list[np.ndarray]] = list,
        meter: ActivityMeter | None = None,
        progress: bool = False,
    ) -> list[np.ndarray]:
        """Joins what `measure` makes of each batch's outputs. Both are [trial, image, ...]."""
        images, trials = self._inputs(images), self.test.trials
        if not len(images):
            raise UserError("There are no images.")
        graph = (self.circuit if self.spiking else self.trained).graph
        graph = graph.reading([*outputs, *(meter.outputs if meter else ())])
        size = max(2, _VALUES_AT_ONCE // (trials * self._values(graph)))
        wholes: list[np.ndarray] = []
        with progress_bar(total=len(images), desc="evaluate", unit="image", shown=progress) as bar:
            for start in range(0, len(images), size):
                some = images[start : start + size]
                results = self._respond(graph, some, seed, meter)[: len(outputs)]
                parts = measure([each.reshape(trials, -1, *each.shape[1:]) for each in results])
                if not wholes:  # made once: small arrays for each batch would pin the heap's gaps
                    needed = len(images) * sum(part[:, 0].nbytes for part in parts)
                    check_memory(
                        f"The result for {len(images):,} images", needed, "images or trials"
                    )
                    wholes = [
                        np.empty_like(p, shape=(len(p), len(images), *p.shape[2:])) for p in parts
                    ]
                for whole, part in zip(wholes, parts, strict=True):
                    whole[:, start : start + size] = part
                bar.update(len(some))
        return wholes

    def _inputs(self, images: Any) -> np.ndarray:
        """As the encoder takes them."""
        return as_images(images, self.trained.encoder.format)

    def _values(self, graph: Graph) -> int:
        """About how many a window holds, in its input and in these outputs."""
        values = 8 * math.prod(self.trained.encoder.shape)
        for output in graph.outputs:
            channels, *sides = self.shapes[output.layer + 1]
            times = {"each": 4 * self.steps, "total": 0}.get(output.over, len(output.starts))
            values += times * channels * math.prod(output.cells or sides)
        return values

    def _respond(
        self, graph: Graph, images: np.ndarray, seed: int, meter: ActivityMeter | None
    ) -> list[np.ndarray]:
        stimulus = self.circuit.stimulus(images, seed)
        results = self.executor.read(graph, stimulus)
        if meter:
            meter.add(stimulus, results[-len(meter.outputs) :])
        return results
