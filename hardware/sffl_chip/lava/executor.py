"""Lava as an executor. Its network lives on in a supervised child process, from call to call."""

import os
from math import prod
from typing import Any
from weakref import WeakSet

import numpy as np

from sffl_chip.batching import IN_CACHE
from sffl_chip.circuit import Circuit, Stream
from sffl_chip.errors import UserError
from sffl_chip.graph import Executor, Graph, State, Stimulus
from sffl_chip.graph.features import FORMAT_3, RANKS
from sffl_chip.lava.install import require_lava
from sffl_chip.lava.protocol import Call, Job
from sffl_chip.lava.stock_limits import check_stock
from sffl_chip.lava.supervisor import Child

# Each of Lava's steps has a fixed cost, so many windows run side by side, each in a lane.
_MOST_LANES, _MOST_COPIES = 2**12, min(os.cpu_count() or 1, 8)
_NEURONS_AT_ONCE = 2**22  # over the lanes of one copy
_VALUES_AT_ONCE = 2**25  # of the outputs, over all lanes and steps
_NEURONS_WORTH_A_COPY = 2**17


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

    def close(self) -> None:
        for child in self._children:
            child.close()

    def _run(
        self, graph: Graph, stimulus: Stimulus, state: State | None
    ) -> tuple[Any, list[np.ndarray]]:
        if state and self.stock:
            raise UserError("Lava's own processes trail their input, so they cannot stream.")
        job = self._job(graph, stimulus, together=bool(state))
        if state and state.held:
            if not _holds(child := state.held, job, slack=1):
                raise UserError("This state is void, or belongs to another graph.")
        else:
            child = self._idle if self._idle and self._idle.close.alive else Child()
            self._children.add(child)
            self._idle = None if state else child
            if not _holds(child, job, slack=1 if state else 2):
                child.ask(job)
        return child, child.ask(Call(stimulus, state.step if state else 0))

    def _job(self, graph: Graph, stimulus: Stimulus, together: bool) -> Job:
        """A copy of the processes for each core, and as few rounds of their lanes as fit."""
        windows, steps = len(stimulus.keys), stimulus.steps
        if self.stock:
            return Job(graph, steps, stock=True)
        neurons = sum(prod(layer.shape) for layer in graph.layers)
        copies = min(max(windows * neurons // _NEURONS_WORTH_A_COPY, 1), windows, _MOST_COPIES)
        read = sum(
            prod(graph.layers[each.layer].shape) if each.weight is None else len(each.weight)
            for each in graph.outputs
        )
        room = min(_NEURONS_AT_ONCE // neurons, _VALUES_AT_ONCE // (copies * steps * read or 1))
        rounds = 1 if together else -(-windows // (copies * min(max(room, 1), _MOST_LANES)))
        return Job(graph, steps, False, -(-windows // (rounds * copies)), copies)


class LavaStream(Stream):
    """A `Stream` on a Lava of its own, whose processes live until `finish` or `close`."""

    def __init__(self, circuit: Circuit, *, seed: int = 0, record: bool = False) -> None:
        super().__init__(circuit, Lava(), seed=seed, record=record)


def _holds(child: Child, job: Job, slack: int) -> bool:
    """Whether the child's network can do the job, in at most `slack` times the rounds."""
    if not child.close.alive or not isinstance(own := child.job, Job):
        return False
    wanted, given = (
        (each.graph.layers, [vars(o) | {"weight": id(o.weight)} for o in each.graph.outputs])
        for each in (job, own)
    )
    roomy = slack * own.lanes * own.copies >= job.lanes * job.copies
    return wanted == given and (own.steps == job.steps if job.stock else roomy)
