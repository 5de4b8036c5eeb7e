"""The one path for whole inputs: encoder, graph on any executor, decoder.

`classify` gives a `Result`, and runs only the trials that are needed. `respond` and `execute`
give the outputs of every trial. A batch of `inputs` is [input, frame, ...], as the encoder takes
it: uint8 images or counts of events, or a converted model's values.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from math import prod

import numpy as np

from sffl_chip.batching import batches_within
from sffl_chip.circuit.circuit import Circuit, check_ranges
from sffl_chip.circuit.comparison import Comparison
from sffl_chip.circuit.decoders import largest_softmax
from sffl_chip.circuit.result import Result
from sffl_chip.circuit.stopping import mean_of_first
from sffl_chip.circuit.trace import Trace, every_spike
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor, Graph, Output, Reference
from sffl_chip.graph.activity import ActivityMeter
from sffl_chip.graph.outputs import OutputGroups
from sffl_chip.progress import progress_bar

Expected = Callable[[np.ndarray], Trace]  # a batch's recorded trace on another executor


def classify(
    circuit: Circuit,
    inputs: np.ndarray,
    executor: Executor,
    *,
    seed: int = 0,
    metered: bool = False,
    expected: Expected | None = None,
    progress: bool = False,
) -> Result:
    """Score the inputs' classes. `metered` also counts spikes, for the result's costs.

    With `expected`, every spike and sum is compared with that function's, for the same seed.
    """
    started = time.perf_counter()
    circuit.readout.check_classes()
    test = _Test(circuit, inputs, executor, seed, metered, expected)
    trials_at_once = 1 if circuit.stopping and not expected else circuit.trials
    with progress_bar(total=len(inputs), desc=executor.name, unit="input", shown=progress) as bar:
        for batch in _input_batches(
            test.groups.graph, inputs, test.steps, trials_at_once, executor
        ):
            test.run(batch)
            bar.update(batch.stop - batch.start)
    return test.result(time.perf_counter() - started)


def respond(
    circuit: Circuit, inputs: np.ndarray, outputs: Sequence[Output], executor: Executor, seed: int
) -> Iterator[list[np.ndarray]]:
    """For one batch of the inputs after another: each of the `outputs` as [trial, input, ...]."""
    graph = circuit.graph.reading(outputs)
    steps = circuit.steps_for(inputs)
    for batch in _input_batches(graph, inputs, steps, circuit.trials, executor):
        results = executor.read(graph, circuit.stimulus(inputs[batch], seed))
        yield [result.reshape(circuit.trials, -1, *result.shape[1:]) for result in results]


def execute(
    circuit: Circuit,
    images: np.ndarray,
    *,
    seed: int = 0,
    trials: int | None = None,
    record: bool = False,
    executor: Executor | None = None,
) -> Trace:
    """Run every trial, by default with NumPy alone. `record` keeps every spike."""
    circuit = circuit.with_trials(trials)
    check_ranges(circuit)
    read = len(circuit.graph.outputs)
    outputs = [*circuit.graph.outputs, *(every_spike(circuit.graph) if record else ())]
    traces = []
    for results in respond(circuit, images, outputs, executor or Reference(), seed):
        windows = [result.reshape(-1, *result.shape[2:]) for result in results]
        traces.append(Trace.of(circuit, circuit.trials, windows[:read], windows[read:]))
    return Trace.joined(traces)


class _Test:
    """Fills in the sums and confidences of some inputs, batch by batch and trial by trial."""

    def __init__(
        self,
        circuit: Circuit,
        inputs: np.ndarray,
        executor: Executor,
        seed: int,
        metered: bool,
        expected: Expected | None,
    ) -> None:
        self.circuit = circuit
        self.inputs = inputs
        self.executor = executor
        self.seed = seed
        self.expected = expected
        self.steps = circuit.steps_for(inputs)
        graph = circuit.graph.reading([*circuit.graph.outputs, *circuit.familiarity_outputs])
        self.meter = ActivityMeter(graph) if metered else None
        self.groups = OutputGroups(
            graph,
            readout=circuit.graph.outputs,
            familiarity=circuit.familiarity_outputs,
            meter=self.meter.outputs if self.meter else (),
            spikes=every_spike(graph) if expected else (),
        )
        self.comparison = Comparison()
        self.sums: list[np.ndarray] = []
        self.trials_used = np.zeros(len(inputs), np.int64)
        self.confidences = np.zeros(len(inputs))

    def run(self, batch: slice) -> None:
        circuit = self.circuit
        encoded = circuit.encoder(self.inputs[batch])
        expected = self.expected(self.inputs[batch]) if self.expected else None
        trials_used = self.trials_used[batch]
        in_doubt = np.arange(len(encoded))
        for trials in self._rounds():
            results = self._read(encoded[in_doubt], trials)
            found = Trace.of(circuit, len(trials), results["readout"], results["spikes"])
            if expected:
                numbers = batch.start + in_doubt
                self.comparison.add(found, expected.part(trials, in_doubt), trials, numbers)
            if trials.start == 0:
                sums = np.zeros_like(found.sums, shape=(circuit.trials, *found.sums.shape[1:]))
                first_counts = [counts[: len(encoded)] for counts in results["familiarity"]]
            sums[trials.start : trials.stop, in_doubt] = found.sums
            trials_used[in_doubt] = trials.stop
            in_doubt = in_doubt[~self._settled(sums[: trials.stop, in_doubt])]
            if not len(in_doubt):
                break
        scores = mean_of_first(circuit.readout.trial_scores(sums, self.steps), trials_used)
        self.confidences[batch] = largest_softmax(scores)
        if circuit.familiarity:
            self.confidences[batch] *= circuit.familiarity(first_counts, self.steps)
        self.sums.append(sums)

    def result(self, seconds: float) -> Result:
        if self.meter:
            self.meter.count_inputs(len(self.inputs))
        sums = np.concatenate(self.sums, axis=1)
        answers = sums, self.trials_used, self.confidences
        compared = vars(self.comparison) if self.expected else {}
        return Result(self.circuit, self.steps, *answers, seconds, self.meter, **compared)

    def _rounds(self) -> list[range]:
        """The trials that are run together."""
        if self.circuit.stopping:
            return [range(trial, trial + 1) for trial in range(self.circuit.trials)]
        return [range(self.circuit.trials)]

    def _read(self, encoded: np.ndarray, trials: range) -> dict[str, list[np.ndarray]]:
        stimulus = self.circuit.windows(encoded, trials, self.seed)
        results = self.groups.split(self.executor.read(self.groups.graph, stimulus))
        if self.meter:
            self.meter.add(stimulus, results["meter"])
        return results

    def _settled(self, sums: np.ndarray) -> np.ndarray:
        circuit = self.circuit
        if not circuit.stopping:
            return np.ones(sums.shape[1], bool)
        scores = circuit.readout.trial_scores(sums, self.steps)
        return circuit.stopping.is_settled(scores, circuit.trials)


def _input_batches(
    graph: Graph, inputs: np.ndarray, steps: int, trials: int, executor: Executor
) -> list[slice]:
    if not len(inputs):
        raise UserError("There are no images.")
    values = 8 * inputs[0].size  # encoding them takes floats
    for output in graph.outputs:
        layer = graph.layers[output.layer]
        channels, *sides = layer.output_shape if output.quantity == "sent" else layer.shape
        times = {"each": steps, "total": 0}.get(output.over, len(output.starts))
        values += times * channels * prod(output.cells or sides)
    return batches_within(len(inputs), trials * values, executor.values_a_call)
