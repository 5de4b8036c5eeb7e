"""Networks of our own processes: one for each layer, which answers within the step."""

from functools import partial
from itertools import pairwise

import numpy as np

from sffl_chip.graph import INPUT, Output
from sffl_chip.lava.harness import Harness, Inlet, Outlet, Tick, over_time
from sffl_chip.lava.processes.clock import Clock
from sffl_chip.lava.processes.layer import layer_processes
from sffl_chip.lava.processes.plastic import PlasticBlock
from sffl_chip.lava.protocol import Job, LearningJob
from sffl_chip.plasticity.rule import TRIALS


def fast_harness(job: Job) -> Harness:
    """Build the processes for a graph, and list their open ports."""
    harness = Harness(lanes=job.lanes * job.copies)
    by_copy = layer_processes(job.graph, Clock.hosted(job.steps, job.lanes), job.copies)
    by_layer = list(zip(*by_copy, strict=True))
    for copies in by_layer:
        harness.inlets.append(Inlet([process.tick_in for process in copies], _step_and_keys))
        if INPUT in copies[0].sources:
            ports = [process.sources[INPUT] for process in copies]
            harness.inlets.append(Inlet(ports, lambda tick: tick.input))
    for output in job.graph.outputs:
        ports = [process.readings[output] for process in by_layer[output.layer]]
        harness.outlets.append(Outlet(ports, partial(_result, output)))
    return harness


def plastic_harness(job: LearningJob) -> Harness:
    """A lane for each window of a batch. The outlets give the blocks' flat states."""
    lanes = TRIALS * job.layers[0].rule.batch
    blocks = [
        PlasticBlock(layer, Clock.hosted(job.steps, lanes, index), reports=True)
        for index, layer in enumerate(job.layers)
    ]
    for before, after in pairwise(blocks):
        before.s_out.connect(after.s_in)
    inlets = [Inlet([block.tick_in], _step_and_keys) for block in blocks]
    inlets.append(Inlet([blocks[0].s_in], lambda tick: tick.input.swapaxes(1, 3)))
    outlets = [Outlet([block.state_out], lambda sent, _: sent[0]) for block in blocks]
    return Harness(lanes, interval=job.steps, inlets=inlets, outlets=outlets)


def _step_and_keys(tick: Tick) -> np.ndarray:
    """[lane, 2], as a process's `tick_in` takes them."""
    return np.column_stack([np.full(len(tick.keys), tick.step), tick.keys])


def _result(output: Output, sent: np.ndarray, first: int) -> np.ndarray:
    """From [step, copy, lane, ...]."""
    by_step = sent.reshape(len(sent), -1, *sent.shape[3:])
    return over_time(output, by_step.swapaxes(0, 1), first)
