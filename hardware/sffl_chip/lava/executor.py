"""Lava as an executor. Its network lives on in a supervised child process, from call to call."""

import os
from math import ceil, prod
from typing import Any
from weakref import WeakSet

import numpy as np

from sffl_chip.batching import IN_CACHE
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor, Graph, State, Stimulus
from sffl_chip.graph.features import FORMAT_3, RANKS
from sffl_chip.lava.install import require_lava
from sffl_chip.lava.protocol import Call, Job
from sffl_chip.lava.stock_limits import check_stock
from sffl_chip.lava.supervisor import Child

# Each of Lava's steps has a fixed cost, so many windows run side by side, each in a lane.
_MOST_LANES = 2**12
_MOST_COPIES = min(os.cpu_count() or 1, 8)  # of the processes, which share the lanes
_NEURONS_AT_ONCE = 2**22  # over the lanes of one copy
_VALUES_AT_ONCE = 2**25  # of the outputs, over all lanes and steps
_NEURONS_WORTH_A_COPY = 2**17  # over its lanes; with fewer, it waits more than it works


class Lava(Executor):
    """Our fast processes, or with `stock` only Lava's own, which run whole windows only."""

    name = "Lava"
    computes = FORMAT_3 | RANKS

    def __init__(self, stock: bool = False) -> None:
        super().__init__()
        require_lava()
        self.stock = stock
        if stock:  # they are so slow that a progress bar should move every few inputs
            self.values_a_call = IN_CACHE
        self._idle: Child | None = None
        self._children: WeakSet[Child] = WeakSet()  # a `State` holds one of its own

    def check(self, graph: Graph) -> None:
        if self.stock:
            check_stock(graph)
        super().check(graph)

    def rewound(self, state: State | None) -> State:
        """It keeps the child process, whose neurons reset at step 0."""
        return State(held=state and state.held)

    def close(self) -> None:
        for child in self._children:
            child.close()

    def _run(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, list[np.ndarray]]:
        if state and self.stock:
            raise UserError("Lava's own processes trail their input, so they cannot stream.")
        if self.stock:
            job = Job(graph, stimulus.steps, stock=True)
        else:
            job = _fast_job(graph, stimulus, in_one_round=state is not None)
        if state and state.held:
            child = state.held
            if not _can_run(child, job, most_rounds=1):
                raise UserError("This state is void, or belongs to another graph.")
        else:
            child = self._child_for(job, kept_by_state=state is not None)
        return child, child.ask(Call(stimulus, state.step if state else 0))

    def _child_for(self, job: Job, kept_by_state: bool) -> Child:
        """The idle child if there is one, with its network if that will do."""
        child = self._idle if self._idle and self._idle.alive else Child()
        self._children.add(child)
        self._idle = None if kept_by_state else child
        # Building a network takes longer than a second round of windows.
        if not _can_run(child, job, most_rounds=1 if kept_by_state else 2):
            child.ask(job)
        return child


def _fast_job(graph: Graph, stimulus: Stimulus, in_one_round: bool) -> Job:
    """A copy of our processes for each core, and as few rounds of their lanes as fit."""
    windows = len(stimulus.keys)
    neurons = sum(prod(layer.shape) for layer in graph.layers)
    worthwhile_copies = max(windows * neurons // _NEURONS_WORTH_A_COPY, 1)
    copies = min(worthwhile_copies, windows, _MOST_COPIES)
    values_a_step = sum(
        prod(graph.layers[output.layer].shape) if output.weight is None else len(output.weight)
        for output in graph.outputs
    )
    values_a_lane = max(copies * stimulus.steps * values_a_step, 1)
    most_lanes = min(_NEURONS_AT_ONCE // neurons, _VALUES_AT_ONCE // values_a_lane, _MOST_LANES)
    rounds = 1 if in_one_round else ceil(windows / (copies * max(most_lanes, 1)))
    lanes = ceil(windows / (rounds * copies))
    return Job(graph, stimulus.steps, stock=False, lanes=lanes, copies=copies)


def _can_run(child: Child, job: Job, most_rounds: int) -> bool:
    """Whether the network that the child holds can do a round of the job in so many of its own."""
    held = child.job
    if not child.alive or not isinstance(held, Job):
        return False
    if _identity(held.graph) != _identity(job.graph):
        return False
    if job.stock:
        return held.steps == job.steps
    return most_rounds * held.lanes * held.copies >= job.lanes * job.copies


def _identity(graph: Graph) -> object:
    """Equal for graphs of the very same layers, whose outputs are equal and share their weights."""
    return graph.layers, [vars(output) | {"weight": id(output.weight)} for output in graph.outputs]
