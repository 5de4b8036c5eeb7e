"""From a graph's outputs to what a converted model returns, in its nesting, shapes and units."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar, Literal

import numpy as np
from scipy.special import expit, log_softmax, softmax

from sffl_chip.circuit.decoders import Decoder, Tally
from sffl_chip.circuit.guards import Guard, RangeWatch
from sffl_chip.circuit.values import is_tensor
from sffl_chip.errors import UserError
from sffl_chip.graph import Output
from sffl_chip.graph.parts import Reset

ENDINGS: dict[str, Callable[..., np.ndarray]] = {  # of values, and an axis
    "softmax": softmax,
    "log_softmax": log_softmax,
    "sigmoid": lambda values, _: expit(values),
    "tanh": lambda values, _: np.tanh(values),
}


@dataclass(frozen=True, eq=False)
class Term:
    """One of the graph's outputs as a part of a returned tensor's flat features."""

    output: int
    gain: np.ndarray  # float32: [feature], or a matrix [value, feature]
    over: Literal["each", "sum", "last"] = "each"
    profile: np.ndarray | None = None  # each step's weight in a sum, if they differ
    bounded: bool = False  # the values are potentials, which must not saturate
    reset: Reset | None = None  # they are wanted after this reset
    threshold: np.ndarray | None = None  # for that, in their units


@dataclass(frozen=True, eq=False)
class Returned:
    """One tensor: the sum of its terms and `offset` + `growth` · steps; then its `ending`."""

    terms: tuple[Term, ...]
    features: tuple[int, ...]  # the axes of one input's values at one step
    offset: np.ndarray  # float32 [feature]
    growth: np.ndarray
    batch_axis: int = 0
    time_axis: int | None = None  # None if it is reduced over time
    largest: bool = False  # it is the maximum over the steps
    mean: bool = False  # its terms are divided by the number of steps
    ending: tuple[str, int] | None = None  # one of ENDINGS, and its axis

    def flat(self, total: np.ndarray, steps: int) -> np.ndarray:
        """In the model's units, from the sum of the terms [..., feature]."""
        if self.mean:
            total = total / steps
        offset = self.offset + self.growth * steps
        return total + offset if offset.any() else total

    def shaped(self, total: np.ndarray, steps: int) -> np.ndarray:
        """As the model returns it, from the sum of the terms [input, time, feature]."""
        values = self.flat(total, steps).reshape(*total.shape[:2], *self.features)
        if self.time_axis is None:
            values = np.moveaxis(values[:, 0], 0, self.batch_axis)
        else:
            values = np.moveaxis(values, (0, 1), (self.batch_axis, self.time_axis))
        if self.ending:
            name, axis = self.ending
            values = ENDINGS[name](values, axis)
        return np.ascontiguousarray(values)

    @property
    def needs_all_steps(self) -> bool:
        """Whether it ends in a softmax along time."""
        if self.ending is None or self.time_axis is None:
            return False
        name, axis = self.ending
        return name.endswith("softmax") and axis % (len(self.features) + 2) == self.time_axis


class TensorTally:
    """The sum of a tensor's terms over chunks of steps: each chunk's own, or all so far reduced."""

    def __init__(self, returned: Returned) -> None:
        self.returned = returned
        self._steps = 0
        self._largest: np.ndarray | float = -np.inf
        self._sums: dict[Term, np.ndarray] = {}
        self._paid_ahead: dict[Term, np.ndarray] = {}  # which neurons have, for their next spike

    def add(self, results: Sequence[np.ndarray], steps: int) -> np.ndarray:
        """float32 [window, time, feature] from an executor's results."""
        first, *others = (self._term(term, results[term.output]) for term in self.returned.terms)
        total = sum(others, first)
        self._steps += steps
        if self.returned.largest:
            total = np.maximum(total.max(1, keepdims=True), self._largest)
            self._largest = total.copy()
        return total

    def _term(self, term: Term, values: np.ndarray) -> np.ndarray:
        values = values.reshape(*values.shape[:2], -1)
        if term.reset:
            values = self._after_reset(term, values)
        if term.profile is not None:
            values = values * term.profile[self._steps : self._steps + values.shape[1], None]
        if term.over == "sum":
            values = values.sum(1, keepdims=True) + self._sums.get(term, 0)
            self._sums[term] = values
        elif term.over == "last":
            values = values[:, -1:]
        values = values.astype(np.float32)
        if term.gain.ndim == 2:
            return values @ term.gain
        return values if (term.gain == 1).all() else values * term.gain

    def _after_reset(self, term: Term, reached: np.ndarray) -> np.ndarray:
        """As in `dynamics.fire`."""
        threshold = term.threshold
        assert threshold is not None
        fired = reached > threshold
        if term.reset == "zero":
            return reached * ~fired
        left = reached - fired * threshold
        if term.reset == "subtract_ahead":
            for step in left.swapaxes(0, 1):
                step += self._paid_ahead.get(term, False) * threshold
                self._paid_ahead[term] = step > threshold
        return left


@dataclass(frozen=True, eq=False)
class ModelReadout(Decoder):
    """Its classes are scored by one tensor: summed over time, and over each class's population."""

    returned: tuple[Returned, ...]
    nesting: str  # JSON: a tensor's index, null, or [kind, parts] for a tuple, list, dict or steps
    scored: int | None = None  # the tensor's index, if the model has scores
    population: int = 1  # neighbouring features for each class
    guards: tuple[Guard, ...] = ()  # of potentials that the model does not return
    returns_tensors: ClassVar[bool] = True

    def returned_for(self, totals: Sequence[np.ndarray], steps: int, like: Any) -> Any:
        """What the model returns, from each tensor's total: torch's tensors if `like` is one."""
        pairs = zip(self.returned, totals, strict=True)
        arrays = [tensor.shaped(total, max(steps, 1)) for tensor, total in pairs]
        if not is_tensor(like):
            return self.nested(arrays)
        floats = like if like.is_floating_point() else like.new_zeros(0).float()
        return self.nested([floats.new_tensor(array) for array in arrays])

    def nested(self, tensors: Sequence[Any]) -> Any:
        """In the model's tuples, lists and dictionaries."""

        def built(entry: Any) -> Any:
            if not isinstance(entry, list):
                return None if entry is None else tensors[entry]
            kind, parts = entry
            if kind == "dict":
                return {key: built(part) for key, part in parts}
            items = built(parts) if kind == "steps" else map(built, parts)
            return tuple(items) if kind == "tuple" else list(items)

        return built(json.loads(self.nesting))

    def sums(self, results: Sequence[np.ndarray]) -> np.ndarray:
        self.range_watch().check(results)
        return TensorTally(self.scored_tensor).add(results, 0).sum(1)

    def range_watch(self) -> RangeWatch:
        """For new windows."""
        terms = (term for tensor in self.returned for term in tensor.terms)
        of_returned = [Guard(term.output, "the model's output") for term in terms if term.bounded]
        return RangeWatch([*self.guards, *of_returned])

    def answering(self, outputs: tuple[Output, ...]) -> tuple[Output, ...]:
        guarded = {guard.output for guard in self.guards}
        return tuple(output for index, output in enumerate(outputs) if index not in guarded)

    def outputs(self, sums: np.ndarray, steps: int) -> np.ndarray:
        """Spikes are counted. Anything else that comes at each step is averaged."""
        scored = self.scored_tensor
        values = sums.astype(np.float64)
        are_spikes = (
            all((term.gain == 1).all() for term in scored.terms) and not scored.offset.any()
        )
        if scored.time_axis is not None and not are_spikes:
            values /= steps
        values = scored.flat(values, steps)
        return values.reshape(*values.shape[:-1], -1, self.population).sum(-1)

    def running_scores(
        self, sums: np.ndarray, bins: Output, elapsed: int, steps: int
    ) -> np.ndarray:
        return self.trial_scores(sums, max(elapsed, 1))

    def check_classes(self) -> None:
        _ = self.scored_tensor

    def check_labels(self, scores: np.ndarray, labels: np.ndarray) -> None:
        classes = int(labels.max()) + 1
        outputs = scores.shape[1]
        if outputs >= 2 * classes > 2 and np.mean(scores.argmax(axis=1) >= classes) > 0.5:
            raise UserError(
                f"The model has {outputs} outputs, and most answers lie past the data's {classes} "
                "classes. For a population code, convert with classes=, one name for each class."
            )

    def tally(self, windows: int, classes: int) -> Tally:
        return ModelTally(self, windows)

    @property
    def scored_tensor(self) -> Returned:
        if self.scored is None:
            raise UserError(
                "It is not clear which of the model's outputs scores the classes. Call the loaded "
                "circuit as you would the model, or convert with scores=N for its N-th tensor."
            )
        return self.returned[self.scored]


class ModelTally(Tally):
    """Collects all that a model returns. A tensor with a step axis waits to be taken."""

    decoder: ModelReadout

    def __init__(self, readout: ModelReadout, windows: int) -> None:
        self.decoder = readout
        self._steps = 0
        self._range_watch = readout.range_watch()
        self._tallies = [TensorTally(tensor) for tensor in readout.returned]
        # [window, time, feature]: the steps not yet taken, or the one reduction so far
        self._totals = [
            np.zeros((windows, int(tensor.time_axis is None), prod(tensor.features)), np.float32)
            for tensor in readout.returned
        ]
        self._summed = [total.sum(1) for total in self._totals]

    @property
    def sums(self) -> np.ndarray:  # type: ignore[override]
        self.decoder.check_classes()
        return self._summed[self.decoder.scored or 0]

    def add(self, results: Sequence[np.ndarray], steps: int) -> None:
        self._range_watch.check(results)
        self._steps += steps
        for index, tally in enumerate(self._tallies):
            total = tally.add(results, steps)
            by_step = tally.returned.time_axis is not None
            if index == self.decoder.scored:
                self._summed[index] = total.sum(1) + (self._summed[index] if by_step else 0)
            if by_step and self._totals[index].size:
                total = np.concatenate([self._totals[index], total], axis=1)
            self._totals[index] = total

    def tensors(self, like: Any) -> Any:
        if any(tensor.needs_all_steps for tensor in self.decoder.returned):
            raise UserError("The model ends in a softmax along time, so it cannot stream. Call it.")
        return self.decoder.returned_for(self.take(), self._steps, like)

    def take(self) -> list[np.ndarray]:
        """Each tensor's total, [window, time, feature]. Steps are given only once."""
        totals = self._totals
        self._totals = [
            total if tensor.time_axis is None else total[:, :0]
            for tensor, total in zip(self.decoder.returned, totals, strict=True)
        ]
        return totals
