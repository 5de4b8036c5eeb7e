"""A deployed circuit goes on learning from the stream that it sees."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sffl_chip.batching import batches
from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor
from sffl_chip.plasticity.chain import check_chain, learn_batch, predicted_classes
from sffl_chip.plasticity.homeostasis import Setpoints
from sffl_chip.plasticity.layer import PlasticLayer
from sffl_chip.plasticity.readout import PlasticReadout
from sffl_chip.plasticity.rule import Rule

HOMEOSTASIS = Rule(updates=125, rate=0, trimming=0.2)
NO_LABEL = -1


class Adaptation:
    """The layers learn from every image, and the readout from those that have labels.

    `setpoints` come from `measure_setpoints`. The default `rule` is homeostasis alone; give it a
    `rate` to add the ED rule. `seed` is the noise's, and `executor` may be faster than NumPy.
    """

    def __init__(
        self,
        circuit: Circuit,
        setpoints: Sequence[Setpoints],
        rule: Rule = HOMEOSTASIS,
        *,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> None:
        check_ranges(circuit)
        check_chain(circuit.graph)
        if len(setpoints) != len(circuit.layers):
            raise UserError(
                f"There are setpoints for {len(setpoints)} layers, but the circuit has "
                f"{len(circuit.layers)}."
            )
        self._initial = circuit
        self._setpoints = setpoints
        self._rule = rule
        self._seed = seed
        self._executor = executor
        pairs = zip(circuit.layers, setpoints, strict=True)
        self._chain = [PlasticLayer.of(layer, usual, rule) for layer, usual in pairs]
        self._readout: PlasticReadout | None = None  # until the first label comes
        self._waiting_images = np.empty((0, *circuit.encoder.shape), np.uint8)
        self._waiting_labels = np.empty(0, np.int64)

    @property
    def circuit(self) -> Circuit:
        """As it is now: an ordinary circuit, to run or to save."""
        circuit = self._readout.circuit if self._readout else self._initial
        return circuit.with_layers(plastic.layer for plastic in self._chain)

    def learn(self, images: np.ndarray, labels: ArrayLike | None = None) -> None:
        """The stream's next uint8 images [image, frame, channel, y, x], in any chunks and order.

        `labels` are indices into `circuit.classes`, with −1 for an image that has none. Images
        that do not fill a batch wait for the next call.
        """
        self._initial.encoder(images[:0])  # refuses another shape or type
        labels = self._checked(labels, len(images))
        if self._readout is None and (labels != NO_LABEL).any():
            self._readout = PlasticReadout(self._initial, self._rule)
        images = np.concatenate([self._waiting_images, images])
        labels = np.concatenate([self._waiting_labels, labels])
        ready = len(images) - len(images) % self._rule.batch
        for batch in batches(ready, self._rule.batch):
            self._update(images[batch], labels[batch])
        self._waiting_images = images[ready:].copy()
        self._waiting_labels = labels[ready:].copy()

    def restart(self) -> None:
        """Learn at full speed again, from what has been learnt: for when the stream has changed."""
        zero = np.zeros(1, np.int64)
        self._chain = [
            replace(plastic, state=plastic.state._replace(updates=zero)) for plastic in self._chain
        ]
        if self._readout:
            self._readout.updates = 0

    def _update(self, images: np.ndarray, labels: np.ndarray) -> None:
        inputs = self._initial.encoder(images)
        steps = self._initial.steps
        classes = predicted_classes(self.circuit, images, self._seed, self._executor).tolist()

        def corrected(layer: int, activity: Setpoints) -> Setpoints:
            """Many images of one class in a row change the rates, but are no fault."""
            return self._setpoints[layer].without_classes(activity, classes)

        self._chain, windows = learn_batch(
            self._chain, inputs, steps, self._seed, self._executor, corrected
        )
        self._seed = (self._seed + 1) % 2**64  # an image that comes again gets new noise
        if self._readout and (labels != NO_LABEL).any():
            self._readout.learn(windows, labels)

    def _checked(self, labels: ArrayLike | None, images: int) -> np.ndarray:
        if labels is None:
            return np.full(images, NO_LABEL)
        given = np.asarray(labels)
        last = len(self._initial.classes) - 1
        if given.shape != (images,):
            raise UserError(f"There are {images} images, but labels of shape {given.shape}.")
        if images and (
            given.dtype.kind not in "iu" or given.min() < NO_LABEL or given.max() > last
        ):
            raise UserError(
                f"Labels are integers from 0 to {last}, in the order of circuit.classes, or −1 for "
                "an image that has none."
            )
        return given.astype(np.int64)
