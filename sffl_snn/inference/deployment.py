"""All that can be done with a finished network, whether it was trained here or converted."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sffl_chip.circuit import Circuit, Prediction, Result, Stream, classify, respond, save_circuit
from sffl_chip.circuit.calling import call, call_on_batch
from sffl_chip.circuit.circuit import first_steps
from sffl_chip.circuit.detection import LEAST_CONFIDENCE, Detection, Detector
from sffl_chip.circuit.running import Expected
from sffl_chip.circuit.values import is_array, is_tensor
from sffl_chip.errors import UserError
from sffl_chip.graph import Events, Executor, Output
from sffl_chip.graph.ranges import check_bins
from sffl_snn.data import DATA_DIR, Split
from sffl_snn.data.limits import check_memory
from sffl_snn.engine import ExecutorName, make_executor
from sffl_snn.inference.conditions import under_test, with_noise
from sffl_snn.inference.inputs import first_images, read_inputs, read_test
from sffl_snn.model.levels import noise_settings
from sffl_snn.recipes import Recipe, Settings, load_recipe
from sffl_snn.recipes.schema import NoiseSettings, TestSettings

if TYPE_CHECKING:
    import xarray
    from typing_extensions import Self

Arrays = list[np.ndarray]
log = logging.getLogger("sffl_snn")


@dataclass(frozen=True, eq=False)
class Deployment:
    """A circuit on an executor, under some `test.*` settings. A `Run` adds how it was trained.

    `images` are one or many paths, Pillow images, arrays or tensors, a Dataset or a `Split`. They
    are read as the training images were; a network for events takes recordings, and a converted
    one takes arrays in the shape and units of its examples. `seed` is that of the noise: an
    image's spikes depend on it, and on no other image.
    """

    trained: Circuit  # before the test's settings
    executor: Executor
    test: TestSettings

    @staticmethod
    def of(circuit: Circuit, executor: Executor) -> "Deployment":
        """Under the settings that leave the circuit as it is."""
        test = TestSettings(trials=circuit.trials)
        if circuit.stopping:
            test = test.model_copy(update={"doubt": circuit.stopping.doubt})
        return Deployment(circuit, executor, test)

    @property
    def classes(self) -> tuple[str, ...]:
        """Their names, in the order of the scores."""
        return self.trained.classes

    @property
    def steps(self) -> int:
        """The length of a window at test."""
        return self.test.steps or self.trained.steps

    @property
    def circuit(self) -> Circuit:
        """The integer network under the `test` settings."""
        return self.tested

    @cached_property
    def tested(self) -> Circuit:
        """What the executor is given."""
        circuit = with_noise(self.trained, self.test_noise, self._input_levels)
        if not self.noise_warning:  # then its spikes are still those that it knows
            circuit = replace(circuit, familiarity=self.trained.familiarity)
        return under_test(circuit, self.test)

    @property
    def test_noise(self) -> NoiseSettings:
        """The network's own noise, with the changes that `test` asks for."""
        asked = self.test.noise.model_dump(exclude_unset=True)
        return noise_settings(self.trained.graph).model_copy(update=asked)

    @cached_property
    def noise_warning(self) -> str | None:
        """If the test's noise is not the circuit's own."""
        tested = with_noise(self.trained, self.test_noise, self._input_levels)
        pairs = zip(tested.layers, self.trained.layers, strict=True)
        if all(new.noise == old.noise for new, old in pairs):
            return None
        return "The circuit was made for other noise than this, which can cost much accuracy."

    def with_settings(
        self,
        settings: Settings | None = None,
        *,
        trials: int | None = None,
        steps: int | None = None,
    ) -> "Self":
        """The same network under other `test.*` settings, such as {"test.noise.scale": 0}.

        `trials` gives every input exactly so many, and `steps` is short for `test.steps`.
        """
        changes = dict(settings or {})
        if trials is not None:
            changes = {"test.on_demand": False} | changes | {"test.trials": trials}
        if steps is not None:
            changes["test.steps"] = steps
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

    def test_images(self, data: Any = None, data_dir: str | Path = DATA_DIR) -> Split:
        """The labelled test images of `data`, or of a run's own data, as the network takes them."""
        if data is None:
            raise UserError("A circuit has no data of its own: say which to test on, with --data.")
        return read_test(data, self.trained, data_dir)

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
    ) -> Result:
        """Score a `Split`, or the test images of `data`: by default, a run's own.

        `data` and `data_dir` are as `load_data` takes them. `limit` keeps a fixed sample of so many
        images, with each class in its share. `trials` and `steps` are as in `with_settings`. The
        result has `accuracy`, `balanced_accuracy`, `recall`, `confusion`, `scores` [image, class],
        `outputs` [trial, image, class], `confidences`, `trials_used`, `costs` and `to_dict()`.
        """
        network = self.with_settings(trials=trials, steps=steps)
        split = first_images(self.test_images(data, data_dir), limit)
        if progress:
            network.warn_of_noise()
        return network.score(split, seed, progress, metered=self.executor.counts_spikes)

    def score(
        self,
        split: Split,
        seed: int,
        progress: bool,
        metered: bool = False,
        expected: Expected | None = None,
    ) -> Result:
        """`classify` on labelled test images."""
        inputs = read_inputs(split, self.trained.encoder)
        options: dict[str, Any] = {"metered": metered, "expected": expected, "progress": progress}
        result = classify(self.tested, inputs, self.executor, seed=seed, **options)
        self.trained.readout.check_labels(result.scores, split.labels)
        seen = None  # format 1 and converted circuits keep no record of their training images
        if len(self.trained.seen):
            seen = int(np.isin(split.fingerprints(), self.trained.seen).sum())
        warning = self.noise_warning
        return replace(result, labels=split.labels, seen_in_training=seen, noise_warning=warning)

    def predict(self, images: Any, *, seed: int = 0) -> list[Prediction]:
        """A (label, confidence) for each image. An unfamiliar one gets a low confidence."""
        self.warn_of_noise()
        inputs = read_inputs(images, self.trained.encoder)
        return classify(self.tested, inputs, self.executor, seed=seed).predictions

    def __call__(self, inputs: Any, *, seed: int = 0) -> Any:
        """What a converted model returns for a batch, or for files, in one trial.

        Any other network gives its scores [image, class], as its `module()` does. A tensor gives
        tensors, and anything else arrays.
        """
        if not self.trained.readout.returns_tensors:
            batch = read_inputs(inputs, self.trained.encoder)
            scores = classify(self.tested, batch, self.executor, seed=seed).scores
            return inputs.float().new_tensor(scores) if is_tensor(inputs) else scores
        if is_array(inputs):
            return call(self.circuit, inputs, self.executor, seed=seed)
        batch = read_inputs(inputs, self.trained.encoder)
        return call_on_batch(self.circuit, batch, self.executor, seed)

    def stream(
        self, *, engine: ExecutorName | None = None, seed: int = 0, record: bool = False
    ) -> Stream:
        """Open a `Stream`, to feed an input in chunks, on the network's engine or on another.

        With `record`, its `traces` collect the spikes.
        """
        self.warn_of_noise()
        executor = make_executor(engine) if engine else self.executor
        return Stream(self.circuit, executor, seed=seed, record=record)

    def detect(
        self,
        recording: Any,
        *,
        engine: ExecutorName | None = None,
        seed: int = 0,
        least_confidence: float = LEAST_CONFIDENCE,
    ) -> list[Detection]:
        """Each occurrence of a class in a file, a `Sound` or raw events of any length.

        A detection has a `label`, a `confidence`, and its `start` and `end` in seconds.
        """
        with self.detector(engine=engine, seed=seed, least_confidence=least_confidence) as detector:
            return detector.feed(recording) + detector.finish()

    def detector(
        self,
        *,
        engine: ExecutorName | None = None,
        seed: int = 0,
        least_confidence: float = LEAST_CONFIDENCE,
    ) -> Detector:
        """Open a `Detector`, which finds the same in a recording that comes in chunks."""
        self.warn_of_noise()
        executor = make_executor(engine) if engine else self.executor
        return Detector(self.circuit, executor, seed=seed, least_confidence=least_confidence)

    def features(self, images: Any, *, seed: int = 0) -> np.ndarray:
        """What the readout sees, averaged over all trials: float32 [image, feature].

        A feature is one channel's spike count over a window, in one cell of the readout's grid.
        """
        read = self.tested.readout.answering(self.tested.graph.outputs)
        cells = [replace(output, grid=output.cells, weight=None) for output in read]

        def flat_means(results: Arrays) -> Arrays:
            means = [np.moveaxis(counts.mean(0, np.float32), 2, -1) for counts in results]
            return [np.concatenate([mean.reshape(1, len(mean), -1) for mean in means], axis=2)]

        return self._gather(self.tested, images, cells, seed, flat_means)[0][0]

    def counts(self, images: Any, *, seed: int = 0, bins: Sequence[int] = (0,)) -> Arrays:
        """Each block's pooled spike counts over a window, [trial, image, channel, y, x].

        Every trial sees the image as it is. Several `bins`, the first frame of each, give
        [trial, image, bin, channel, y, x].
        """
        frames = self.trained.encoder.shape[0]
        check_bins(bins, frames)
        starts = first_steps(bins, frames, self.steps)
        outputs = [Output(index, starts=starts) for index in range(len(self.trained.layers))]
        counts = self._gather(self.tested.without_looks(), images, outputs, seed)
        return counts if len(bins) > 1 else [block[:, :, 0] for block in counts]

    def record(
        self, images: Any, block: int = 1, *, trials: int | None = None, seed: int = 0
    ) -> "xarray.Dataset":
        """What one `block`, numbered from 1, does in so many `trials` of each image as it is.

        Gives `spikes` and the `potential` in thresholds, both [trial, image, step, channel, y, x],
        and the pooled `counts`, with named axes.
        """
        from sffl_snn.inference.recording import as_dataset, in_thresholds, recorded_outputs

        circuit = self.with_settings(trials=trials).circuit.without_looks()
        outputs = recorded_outputs(circuit, block)
        arrays = self._gather(
            circuit, images, outputs, seed, partial(in_thresholds, circuit, block)
        )
        return as_dataset(block, *arrays)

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
        circuit = self.circuit
        split = first_images(self.test_images(data, data_dir), limit)
        frames = circuit.encoder.shape[0]
        takes_events = isinstance(circuit.graph.input, Events)
        if frames == 1 or not takes_events or circuit.readout.returns_tensors:
            raise UserError("Accuracy over time needs a network that was trained on events.")
        elapsed = np.arange(1, frames + 1) * circuit.steps // frames

        def sums_after_each_frame(results: Arrays) -> Arrays:
            by_step = np.sum([sums.reshape(*sums.shape[:3], -1) for sums in results], axis=0)
            return [by_step.cumsum(axis=2)[:, :, elapsed - 1]]

        outputs = [replace(output, over="each") for output in circuit.graph.outputs]
        (sums,) = self._gather(circuit, split, outputs, seed, sums_after_each_frame)
        scores = np.array(
            list(map(circuit.running_scores, np.moveaxis(sums, 2, 0), elapsed.tolist()))
        )
        return np.mean(scores.argmax(axis=2) == split.labels, axis=1)

    def export(self, path: str | Path) -> None:
        """Write `circuit` as a file, with the test's noise and mismatch."""
        save_circuit(self.circuit, path)
        self.warn_of_noise()

    def warn_of_noise(self) -> None:
        """Log `noise_warning`, if there is one."""
        if warning := self.noise_warning:
            log.warning("%s", warning)

    @property
    def _input_levels(self) -> float:
        """The unit of `test.noise.input`: at 1, each input value becomes binary spikes."""
        return self.trained.graph.input.limit

    def _with_test(self, changes: Settings) -> "Self":
        return replace(self, test=load_recipe(Recipe(test=self.test), changes).test)

    def _gather(
        self,
        circuit: Circuit,
        images: Any,
        outputs: Sequence[Output],
        seed: int,
        condense: Callable[[Arrays], Arrays] = list,
    ) -> Arrays:
        """Joins what `condense` makes of each batch's outputs. Both are [trial, image, ...]."""
        inputs = read_inputs(images, circuit.encoder)
        wholes: Arrays = []
        done = 0
        for results in respond(circuit, inputs, outputs, self.executor, seed):
            parts = condense(results)
            wholes = wholes or _room_for(len(inputs), parts)
            batch = slice(done, done + parts[0].shape[1])
            for whole, part in zip(wholes, parts, strict=True):
                whole[:, batch] = part
            done = batch.stop
        return wholes


def _room_for(images: int, parts: Arrays) -> Arrays:
    """Arrays like the `parts` for so many images. Keeping each batch's would fragment the heap."""
    needed = images * sum(part[:, 0].nbytes for part in parts)
    check_memory(f"The result for {images:,} images", needed, "images or trials")
    return [np.empty_like(part, shape=(len(part), images, *part.shape[2:])) for part in parts]
