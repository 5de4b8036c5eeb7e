"""A delta rule for the readout: each weight moves by its class's error times its own input."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sffl_chip.circuit import Circuit, Readout
from sffl_chip.errors import UserError
from sffl_chip.graph.outputs import reduced
from sffl_chip.graph.ranges import WEIGHT_LIMIT
from sffl_chip.plasticity.fixed import SHARE, TAG, divide, product
from sffl_chip.plasticity.layer import Windows
from sffl_chip.plasticity.rule import Rule

_RATE = 1.0  # the change in an image's own score, for an error of one
_BIAS_RATE = 0.02  # the same, for the score of every image
_RECENT_UPDATES = 4


class PlasticReadout:
    """Its synapses have 16 bits. Its errors, scale and bias are the host's floats."""

    def __init__(self, circuit: Circuit, rule: Rule) -> None:
        readout = circuit.readout
        if not isinstance(readout, Readout):
            raise UserError(
                "This circuit counts its last layer's spikes: it has no readout to fit."
            )
        self._first, self.rule, self.updates = circuit, rule, 0
        classes, self.bins = len(circuit.classes), len(circuit.graph.outputs[0].starts)
        self.weights = [np.asarray(output.weight) for output in circuit.graph.outputs]
        by_bin = [weight.reshape(self.bins, classes, -1) for weight in self.weights]
        weight = np.concatenate(by_bin, axis=-1).swapaxes(0, 1).reshape(classes, -1)
        self.synapses = weight.astype(np.int64) * TAG  # [class, feature]
        self.usual = np.zeros(self.synapses.shape[1])  # a running mean of each feature
        self.lately = np.zeros(classes)  # and of each class's share of the labels
        self.readout: Readout = readout

    @property
    def circuit(self) -> Circuit:
        """With the readout as it is now."""
        graph = self._first.graph
        pairs = zip(graph.outputs, self.weights, strict=True)
        graph = graph.reading(replace(output, weight=weight) for output, weight in pairs)
        return replace(self._first, graph=graph, readout=self.readout)

    def learn(self, windows: Sequence[Windows], labels: np.ndarray) -> None:
        """From each layer's windows, and each image's class, or −1 if it has none."""
        readout, steps, known = self.readout, self._first.steps, labels >= 0
        features = self._features(windows)[:, known]
        before = divide(self.synapses, TAG)
        sums = product(features.reshape(-1, before.shape[1]), before.T)
        sums = sums.reshape(*features.shape[:2], -1)
        scores = readout.scores(sums, steps)
        wanted = np.eye(len(before))[labels[known]]
        # An answer is expected as often as it came lately, so a run of one class teaches no bias.
        self.lately += (wanted.mean(0) - self.lately) / min(self.updates + 1, _RECENT_UPDATES)
        chances = np.exp(scores - scores.max(1, keepdims=True)) * (self.lately + 1e-6)
        errors = wanted - chances / chances.sum(1, keepdims=True)

        # The error in units of Y. Where Y² is the score, its slope is 2 · Y.
        if readout.score == "square":
            outputs = readout.outputs(sums, steps)
            errors *= outputs.mean(0) / max(2 * np.mean(outputs**2), 1e-12)
        means = features.mean(0)
        self.usual += (means.mean(0) - self.usual) / min(self.updates + 1, 128)
        centred, unit = means - self.usual, readout.scale / steps
        speed = self.rule.annealed(1, self.updates) / SHARE
        power = np.maximum(np.sum(centred**2, axis=1, keepdims=True), 1)
        changes = errors.T @ (centred / power) * (_RATE * speed * TAG / unit[:, None])
        limit = WEIGHT_LIMIT * TAG
        self.synapses = np.rint(self.synapses + changes).clip(-limit, limit).astype(np.int64)
        readout = self._with_weights(divide(self.synapses, TAG), before)
        self.readout = replace(readout, bias=readout.bias + _BIAS_RATE * speed * errors.sum(0))
        self.updates += 1

    def _features(self, windows: Sequence[Windows]) -> np.ndarray:
        """[trial, image, bin · cell]: the spikes in each time bin and each cell of each output."""
        parts = []
        for output in self._first.graph.outputs:
            sent, cells = np.asarray(windows[output.layer].outputs), output.cells
            counts = reduced(replace(output, grid=cells, weight=None), np.concatenate(sent))
            parts.append(counts.reshape(*sent.shape[:2], self.bins, -1))
        return np.concatenate(parts, axis=-1).reshape(*sent.shape[:2], -1).astype(np.float32)

    def _with_weights(self, weight: np.ndarray, before: np.ndarray) -> Readout:
        """Its bias cancels what the change does to the usual input's sums."""
        readout, steps = self.readout, self._first.steps
        shape = len(weight), self.bins, -1
        by_bin = weight.reshape(shape).swapaxes(0, 1).astype(np.int8)
        parts = np.split(by_bin, np.cumsum([each[0].size for each in self.weights])[:-1], -1)
        self.weights = [
            part.reshape(old.shape) for part, old in zip(parts, self.weights, strict=True)
        ]
        moved = ((weight - before) * self.usual).reshape(shape).sum(2).T  # [bin, class]
        usual = readout.usual
        if usual is not None:
            usual = usual + moved / self._first.graph.outputs[0].bin_steps(0, steps)[:, None]
        bias = readout.bias - readout.scale / steps * moved.sum(0)
        return replace(readout, bias=bias, usual=usual)
