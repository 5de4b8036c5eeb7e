"""Networks of our own processes: one for each layer, which answers within the step."""

from functools import partial
from itertools import pairwise

import numpy as np

from sffl_chip.graph import INPUT, Output
from sffl_chip.lava.harness import Harness, Inlet, Outlet, Tick, over_time
from sffl_chip.lava.processes.clock import Clock
from sffl_chip.lava.processes.layer import layer_processes
from sffl_chip.lava.processes.plastic import PlasticBlock
from sffl_chip.lava.protocol import Job, Lesson
from sffl_chip.plasticity.rule import TRIALS


def fast_harness(job: Job) -> Harness:
    graph, harness = job.graph, Harness(job.lanes * job.copies)
    copies = layer_processes(graph, Clock.hosted(job.steps, job.lanes), job.copies)
    layers = list(zip(*copies, strict=True))
    for same in layers:
        harness.inlets.append(Inlet([each.tick_in for each in same], _step_and_keys))
        if INPUT in same[0].sources:
            ports = [each.sources[INPUT] for each in same]
            harness.inlets.append(Inlet(ports, lambda tick: tick.input))
    for output in graph.outputs:
        ports = [each.readings[output] for each in layers[output.layer]]
        harness.outlets.append(Outlet(ports, partial(_result, output)))
    return harness


def plastic_harness(lesson: Lesson) -> Harness:
    """A lane for each window of a batch. The outlets give the blocks' flat states."""
    lanes = TRIALS * lesson.layers[0].rule.batch
    blocks = [
        PlasticBlock(layer, Clock.hosted(lesson.steps, lanes, index), reports=True)
        for index, layer in enumerate(lesson.layers)
    ]
    for before, after in pairwise(blocks):
        before.s_out.connect(after.s_in)
    inlets = [Inlet([block.tick_in], _step_and_keys) for block in blocks]
    inlets.append(Inlet([blocks[0].s_in], lambda tick: tick.input.swapaxes(1, 3)))
    outlets = [Outlet([block.state_out], lambda sent, _: sent[0]) for block in blocks]
    return Harness(lanes, 1, lesson.steps, inlets, outlets)


def _step_and_keys(tick: Tick) -> np.ndarray:
    return np.column_stack([np.full(len(tick.keys), tick.step), tick.keys])


def _result(output: Output, sent: np.ndarray, first: int) -> np.ndarray:
    return over_time(output, sent.reshape(len(sent), -1, *sent.shape[3:]).swapaxes(0, 1), first)
