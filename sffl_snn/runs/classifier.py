"""All that can be done with a finished network, whether a run or a circuit alone."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from sffl_chip.circuit import Circuit, Events
from sffl_chip.circuit.network import Shape
from sffl_chip.circuit.ranges import check_bins
from sffl_chip.errors import UserError
from sffl_chip.progress import progress_bar
from sffl_chip.streaming import Stream
from sffl_snn.data import DATA_DIR, Split, as_images
from sffl_snn.data.limits import check_memory
from sffl_snn.engine import Engine, Response
from sffl_snn.engine.readout import cell_sums, readout_sums
from sffl_snn.recipes import Settings
from sffl_snn.recipes.schema import NoiseSettings, TestSettings
from sffl_snn.runs.classification import count_seen
from sffl_snn.runs.evaluation import ActivityMeter, Evaluation, first_images
from sffl_snn.runs.periphery import Periphery
from sffl_snn.runs.prediction import Prediction, predictions

if TYPE_CHECKING:
    import xarray
    from typing_extensions import Self

    from sffl_snn.engine.fused.engine import FusedEngine

_VALUES_AT_ONCE = 2**22  # of the blocks' counts, on a CPU
log = logging.getLogger("sffl_snn")


class Classifier(ABC):
    """A trained network under its `test.*` settings.

    `images` are one or many paths, Pillow images, arrays or tensors, a Dataset or a `Split`. They
    are read as the training images were; a network for events takes recordings. `seed` is that of
    the noise: an image's spikes depend on it, and on no other image.
    """

    trained: Circuit | Periphery

    @property
    @abstractmethod
    def engine(self) -> Engine: ...

    @property
    @abstractmethod
    def test(self) -> TestSettings: ...

    @property
    @abstractmethod
    def test_noise(self) -> NoiseSettings:
        """The network's own noise, with the changes that `test` asks for."""

    @property
    @abstractmethod
    def steps(self) -> int:
        """The length of a window at test."""

    @property
    @abstractmethod
    def shapes(self) -> list[Shape]:
        """Of the input, and of each layer's output."""

    @cached_property
    @abstractmethod
    def circuit(self) -> Circuit:
        """The integer network under the `test` settings."""

    @abstractmethod
    def test_images(self, data: Any = None, data_dir: str | Path = DATA_DIR) -> Split:
        """The labelled test images of `data`, or of a run's own data, as the network takes them."""

    @abstractmethod
    def export(self, path: str | Path) -> None:
        """Write `circuit` as a file."""

    @abstractmethod
    def _with_test(self, changes: Settings) -> "Self": ...

    @property
    def classes(self) -> tuple[str, ...]:
        """Their names, in the order of the scores."""
        return self.trained.classes

    @property
    def spiking(self) -> bool:
        return isinstance(self.trained, Circuit)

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

    def predict(self, images: Any, *, seed: int = 0) -> list[Prediction]:
        """A (label, confidence) for each image. The confidence is the softmax of its score."""
        self.warn_of_noise()
        scores = self.trained.readout.scores(self._sums(images, seed), self.steps)
        return predictions(scores, self.classes)

    def features(self, images: Any, *, seed: int = 0) -> np.ndarray:
        """What the readout sees, averaged over trials: float32 [image, feature].

        A feature is one channel's spike count over a window, in one cell of the readout's grid.
        """
        taps = self.trained.readout.taps

        def measure(_: np.ndarray, response: Response) -> list[np.ndarray]:
            cells = [cell_sums(response.counts[tap.layer], tap.weight.shape[2:]) for tap in taps]
            means = [part.mean(0, keepdim=True).flatten(2) for part in cells]
            return [torch.cat(means, 2).cpu().numpy()]

        return self._gather(images, seed, measure)[0][0]

    def counts(self, images: Any, *, seed: int = 0, bins: Sequence[int] = (0,)) -> list[np.ndarray]:
        """Each block's pooled spike counts over a window, [trial, image, channel, y, x].

        Several `bins`, the first frame of each, give [trial, image, bin, channel, y, x].
        """
        check_bins(bins, self.trained.encoder.shape[0] if self.spiking else 1)
        return self._gather(
            images,
            seed,
            lambda _, response: [counts.cpu().numpy() for counts in response.counts],
            bins=bins,
        )

    def stream(
        self, *, engine: Literal["fused", "lava"] = "fused", seed: int = 0, record: bool = False
    ) -> Stream:
        """Open a `Stream`, to feed one recording in chunks. Both engines run on the CPU.

        With `record`, its `traces` collect the spikes.
        """
        from sffl_chip.lava import LavaStream
        from sffl_snn.engine.fused.streaming import FusedStream

        if engine not in ("fused", "lava"):
            raise UserError(f"No engine {engine!r} can stream; choose 'fused' or 'lava'.")
        self.warn_of_noise()
        if engine == "lava":
            return LavaStream(self.circuit, seed=seed, record=record)
        return FusedStream(self.circuit, self._fused(), seed=seed, record=record)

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
        readout, frames = circuit.readout, circuit.encoder.shape[0]
        if frames == 1 or not isinstance(circuit.layers[0].input, Events):
            raise UserError("Accuracy over time needs a network for several frames of events.")
        owners = np.searchsorted(readout.bins, range(frames), "right") - 1

        def measure(_: np.ndarray, response: Response) -> list[np.ndarray]:
            by_frame = zip(*(counts.unbind(2) for counts in response.counts), strict=True)
            shares = map(readout_sums, (readout.during(own, own + 1) for own in owners), by_frame)
            return list(np.cumsum(list(shares), axis=0))

        sums = self._gather(split.images, seed, measure, bins=range(frames))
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
        from sffl_snn.runs.recording import record

        circuit = self.with_settings(trials=trials).circuit
        images = as_images(images, circuit.encoder.format)
        return record(circuit, self._fused(), images, block, seed)

    def warn_of_noise(self) -> None:
        """Log `noise_warning`, if there is one."""
        if warning := self.noise_warning:
            log.warning("%s", warning)

    def _fused(self) -> "FusedEngine":
        """The CPU's fused engine, which alone keeps a stream's state and records potentials."""
        from sffl_snn.engine.fused.engine import FusedEngine

        return self.engine if isinstance(self.engine, FusedEngine) else FusedEngine()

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
        bins: Sequence[int] = (),
    ) -> list[np.ndarray]:
        """Joins the arrays [trial, image, ...] that `measure` makes of each batch.

        The counts are in these time bins, or else in the readout's.
        """
        bins = bins if len(bins) else self.trained.readout.bins
        images = as_images(images, self.trained.encoder.format)
        if not len(images):
            raise UserError("There are no images.")
        wholes: list[np.ndarray] = []
        done = 0
        with progress_bar(total=len(images), desc="evaluate", unit="image", shown=progress) as bar:
            for inputs, response in self._responses(images, seed, bins):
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

    def _responses(
        self, images: np.ndarray, seed: int, bins: Sequence[int]
    ) -> Iterator[tuple[np.ndarray, Response]]:
        """Encoded inputs and the response to them, in batches of bounded memory."""
        room = _VALUES_AT_ONCE * (1 if self.engine.device.type == "cpu" else 32)
        size = max(2, room // (self.test.trials * len(bins) * sum(map(math.prod, self.shapes))))
        for start in range(0, len(images), size):
            inputs = self.trained.encoder(images[start : start + size])
            yield inputs, self._respond(inputs, seed, bins)

    def _respond(self, inputs: np.ndarray, seed: int, bins: Sequence[int]) -> Response:
        layers, trials = self.circuit.layers, self.test.trials
        return self.engine.run(
            layers, inputs, steps=self.steps, trials=trials, seed=seed, bins=bins
        )
