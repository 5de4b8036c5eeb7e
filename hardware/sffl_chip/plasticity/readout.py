"""A delta rule for the readout: each weight moves by its class's error times its own input."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sffl_chip.circuit import Circuit, Readout
from sffl_chip.errors import UserError
from sffl_chip.graph.outputs import reduced
from sffl_chip.graph.ranges import WEIGHT_LIMIT
from sffl_chip.plasticity.fixed import RATIO_ONE, WEIGHT_ONE, divide, exact_product
from sffl_chip.plasticity.layer import Windows
from sffl_chip.plasticity.rule import Rule

_RATE = 1.0  # the change in an image's own score, for an error of one
_BIAS_RATE = 0.02  # the same, for the score of every image
_LABEL_MEMORY = 4  # updates, over which each class's share of the labels is averaged
_FEATURE_MEMORY = 128  # the same, for each feature's mean
_RAREST_LABEL = 1e-6  # the share of a class that has not come lately


class PlasticReadout:
    """Its synapses have 16 bits. Its errors, scale and bias are the host's floats."""

    def __init__(self, circuit: Circuit, rule: Rule) -> None:
        readout = circuit.readout
        if not isinstance(readout, Readout):
            raise UserError(
                "This circuit counts its last layer's spikes: it has no readout to fit."
            )
        self._initial = circuit
        self.rule = rule
        self.updates = 0
        self.bins = len(circuit.graph.outputs[0].starts)
        classes = len(circuit.classes)
        self.weights = [np.asarray(output.weight) for output in circuit.graph.outputs]
        by_bin = [weight.reshape(self.bins, classes, -1) for weight in self.weights]
        weight = np.concatenate(by_bin, axis=-1).swapaxes(0, 1).reshape(classes, -1)
        self.synapses = weight.astype(np.int64) * WEIGHT_ONE  # [class, feature]
        self.mean_features = np.zeros(self.synapses.shape[1])
        self.label_shares = np.zeros(classes)
        self.readout: Readout = readout

    @property
    def circuit(self) -> Circuit:
        """With the readout as it is now."""
        graph = self._initial.graph
        pairs = zip(graph.outputs, self.weights, strict=True)
        graph = graph.reading(replace(output, weight=weight) for output, weight in pairs)
        return replace(self._initial, graph=graph, readout=self.readout)

    def learn(self, windows: Sequence[Windows], labels: np.ndarray) -> None:
        """From each layer's windows, and each image's class, or −1 if it has none."""
        labelled = labels >= 0
        features = self._features(windows)[:, labelled]
        before = divide(self.synapses, WEIGHT_ONE)
        sums = exact_product(features.reshape(-1, before.shape[1]), before.T)
        errors = self._errors(sums.reshape(*features.shape[:2], -1), labels[labelled])

        by_image = features.mean(0)
        memory = min(self.updates + 1, _FEATURE_MEMORY)
        self.mean_features += (by_image.mean(0) - self.mean_features) / memory
        centred = by_image - self.mean_features
        # Normalised least mean squares: the step does not grow with the features' length.
        power = np.maximum(np.sum(centred**2, axis=1, keepdims=True), 1)
        speed = self.rule.annealed(1, self.updates) / RATIO_ONE
        output_a_spike = self.readout.scale / self._initial.steps  # for a weight of one
        rates = _RATE * speed * WEIGHT_ONE / output_a_spike[:, None]
        changes = errors.T @ (centred / power) * rates
        limit = WEIGHT_LIMIT * WEIGHT_ONE
        self.synapses = np.rint(self.synapses + changes).clip(-limit, limit).astype(np.int64)

        after = divide(self.synapses, WEIGHT_ONE)
        self.weights = self._by_output(after)
        readout = self._recentred(after - before)
        self.readout = replace(readout, bias=readout.bias + _BIAS_RATE * speed * errors.sum(0))
        self.updates += 1

    def _errors(self, sums: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The softmax errors [image, class] in units of Y, from sums [trial, image, class]."""
        steps = self._initial.steps
        scores = self.readout.scores(sums, steps)
        wanted = np.eye(sums.shape[-1])[labels]
        # An answer is expected as often as it came lately, so a run of one class teaches no bias.
        memory = min(self.updates + 1, _LABEL_MEMORY)
        self.label_shares += (wanted.mean(0) - self.label_shares) / memory
        odds = np.exp(scores - scores.max(1, keepdims=True)) * (self.label_shares + _RAREST_LABEL)
        errors = wanted - odds / odds.sum(1, keepdims=True)
        if self.readout.score == "square":  # whose slope is 2 · Y
            outputs = self.readout.outputs(sums, steps)
            errors *= outputs.mean(0) / max(2 * np.mean(outputs**2), 1e-12)
        return errors

    def _features(self, windows: Sequence[Windows]) -> np.ndarray:
        """[trial, image, bin · cell]: the spikes in each time bin and each cell of each output."""
        parts = []
        for output in self._initial.graph.outputs:
            sent = np.asarray(windows[output.layer].outputs)
            counts = reduced(replace(output, grid=output.cells, weight=None), np.concatenate(sent))
            parts.append(counts.reshape(*sent.shape[:2], self.bins, -1))
        return np.concatenate(parts, axis=-1).reshape(*sent.shape[:2], -1).astype(np.float32)

    def _by_output(self, weight: np.ndarray) -> list[np.ndarray]:
        """A matrix [class, feature] as the int8 weights of each of the graph's outputs."""
        by_bin = weight.reshape(len(weight), self.bins, -1).swapaxes(0, 1).astype(np.int8)
        ends = np.cumsum([old[0].size for old in self.weights])
        parts = np.split(by_bin, ends[:-1], axis=-1)
        return [part.reshape(old.shape) for part, old in zip(parts, self.weights, strict=True)]

    def _recentred(self, changes: np.ndarray) -> Readout:
        """With a bias that cancels what the weights' changes do to the mean input's sums."""
        readout = self.readout
        steps = self._initial.steps
        by_feature = changes * self.mean_features
        moved = by_feature.reshape(len(changes), self.bins, -1).sum(2).T  # [bin, class]
        usual = readout.usual
        if usual is not None:
            usual = usual + moved / self._initial.graph.outputs[0].bin_steps(0, steps)[:, None]
        bias = readout.bias - readout.scale / steps * moved.sum(0)
        return replace(readout, bias=bias, usual=usual)
