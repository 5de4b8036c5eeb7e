"""The one call through which a graph runs: for windows, streams, recordings and plasticity."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from sffl_chip.batching import IN_MEMORY
from sffl_chip.graph.features import check_features
from sffl_chip.graph.layers import Graph
from sffl_chip.graph.stimulus import Stimulus


class State(NamedTuple):
    """Where some windows stand; by default, at rest. A call uses it up, and gives the next."""

    step: int = 0  # the next one
    held: Any = None  # potentials, currents and spikes under way, in the executor's own form


class Executor(ABC):
    """Runs graphs. All executors give the same values for any graph that `check_graph` passes."""

    name: str  # as messages call it
    computes: Collection[str]  # the names of the features that it supports: see `features.py`
    counts_spikes = True  # else its counts are floats, and have no cost
    values_a_call = IN_MEMORY  # of the inputs and outputs that it likes to get at once

    def __init__(self) -> None:
        self._accepted: WeakSet[Graph] = WeakSet()

    def run(
        self, graph: Graph, stimulus: Stimulus, state: State | None = None
    ) -> tuple[State | None, list[np.ndarray]]:
        """The next state, and an array for each of the graph's outputs.

        Without a state, the windows run from rest and nothing is kept. To go on with them in a
        later call, begin with `State()`.
        """
        self.check(graph)
        held, results = self._run(graph, stimulus, state)
        if state is None:
            return None, results
        return State(state.step + stimulus.steps, held), results

    def read(self, graph: Graph, stimulus: Stimulus) -> list[np.ndarray]:
        """The outputs of whole windows."""
        return self.run(graph, stimulus)[1]

    def rewound(self, state: State | None) -> State:
        """A state at rest in place of this one, which is used up."""
        return State()

    def check(self, graph: Graph) -> None:
        """Refuse a graph that uses a feature which this executor does not compute."""
        if graph not in self._accepted:
            check_features(graph, self.computes, self.name)
            self._accepted.add(graph)

    def close(self) -> None:  # noqa: B027
        """End any process that it has started. A state that it gave is then void."""

    @abstractmethod
    def _run(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, list[np.ndarray]]:
        """What the next state holds, and the outputs."""
