"""How long a chip takes over one input.

In each step a core receives spikes and, alongside, updates its neurons and sends their spikes. The
step ends with a barrier, once the slowest core has done both. Spikes are taken to be spread evenly
over the window's steps.
"""

from collections import defaultdict
from dataclasses import replace
from math import log, prod

import numpy as np

from sffl_chip.budget.chips import Chip, Latency
from sffl_chip.budget.netlist import Netlist, NeuronGroup, OutputSynapses, SynapseSet
from sffl_chip.budget.placement import Placement, kernel_storage, output_storage, shares_kernels
from sffl_chip.graph.activity import Activity, output_events


def microseconds(
    chip: Chip, netlist: Netlist, placement: Placement, steps: int, activity: Activity
) -> float:
    """From an input's first step to its last sums. A trial starts when the one before has ended."""
    assert chip.latency
    schedule = _Schedule(chip, chip.latency, netlist, placement, steps, activity)
    return activity.trials * float(schedule.step_times().sum()) / 1000


class _Schedule:
    """The times of one trial, in ns. It lasts until the window has reached the last neurons."""

    def __init__(
        self,
        chip: Chip,
        latency: Latency,
        netlist: Netlist,
        placement: Placement,
        steps: int,
        activity: Activity,
    ) -> None:
        self.chip = chip
        self.latency = latency
        self.netlist = netlist
        self.placement = placement
        self.steps = steps
        self.activity = activity

    def step_times(self) -> np.ndarray:
        """[step]."""
        groups = self.netlist.groups
        messages = self._messages_sent()
        receiving = [self._receiving(group) for group in groups]
        updating = [self._updating(group, messages[group.name]) for group in groups]
        slowest = np.max([*receiving, *updating, self._readout()], axis=0)
        return slowest + self._barrier()

    def _in_window(self, lag: int, total: float) -> np.ndarray:
        """A window's `total`, spread over its steps as they pass `lag` steps behind the input."""
        by_step = np.zeros(self.steps + self.netlist.lag)
        by_step[lag : lag + self.steps] = total / self.steps
        return by_step

    def _receiving(self, group: NeuronGroup) -> np.ndarray:
        """On the group's busiest core: [step]."""
        tiling = self.placement.tilings[group.name]
        times = []
        for synapses in group.inputs:
            spikes = self._arriving(group, synapses)
            shared = shares_kernels(self.chip, synapses)
            dense_ns = self.latency.shared_event_ns if shared else self.latency.dense_event_ns
            is_sparse = kernel_storage(self.chip, synapses, tiling).is_sparse
            event_ns = np.where(is_sparse, self.latency.sparse_event_ns, dense_ns)
            by_core = tiling.events(synapses, spikes) * event_ns[:, None, None]
            by_core += tiling.messages(synapses, spikes) * self.latency.message_in_ns
            times.append(self._in_window(synapses.source_lag, by_core.max()))
        return np.sum(times, axis=0)

    def _updating(self, group: NeuronGroup, messages: float) -> np.ndarray:
        """On the group's fullest core, whose neurons fire as often as the others: [step]."""
        neurons = prod(self.placement.tilings[group.name].tile)
        fired = self.activity.spikes if group.neurons else self.activity.counts
        spikes = float(np.sum(fired[group.layer]))
        sending = spikes * self.latency.spike_ns + messages * self.latency.message_out_ns
        share = neurons / prod(group.shape)
        return neurons * self.latency.neuron_update_ns + self._in_window(group.lag, share * sending)

    def _readout(self) -> np.ndarray:
        """On one of its cores, which share the work evenly: [step]."""
        receiving = self._in_window(0, 0)
        for read in self.netlist.readout:
            is_sparse = output_storage(self.chip, read).is_sparse
            event_ns = self.latency.sparse_event_ns if is_sparse else self.latency.dense_event_ns
            time = output_events(read.output, self.activity) * event_ns
            time += self._messages_into(read) * self.latency.message_in_ns
            receiving += self._in_window(read.source_lag, time)
        neurons = sum(read.neurons for read in self.netlist.readout)
        updating = neurons * self.latency.neuron_update_ns
        return np.maximum(receiving, updating) / max(self.placement.readout_cores, 1)

    def _barrier(self) -> float:
        """It grows with the logarithm of the number of cores."""
        cores = [0, log(self.chip.cores)]
        times = [self.latency.least_barrier_ns, self.latency.most_barrier_ns]
        return float(np.interp(log(self.placement.cores), cores, times))

    def _messages_sent(self) -> dict[str, float]:
        """By each group in a window: one for each spike and each core that it goes to."""
        sent: dict[str, float] = defaultdict(float)
        for group in self.netlist.groups:
            tiling = self.placement.tilings[group.name]
            for synapses in group.inputs:
                spikes = self._arriving(group, synapses)
                sent[synapses.source] += tiling.messages(synapses, spikes).sum()
        for read in self.netlist.readout:
            sent[read.source] += self._messages_into(read)
        return sent

    def _messages_into(self, read: OutputSynapses) -> float:
        """One for each spike that has any synapse in this output."""
        return output_events(replace(read.output, weight=read.fan_out[None]), self.activity)

    def _arriving(self, group: NeuronGroup, synapses: SynapseSet) -> np.ndarray:
        """The spikes of the synapses' source in a window: [channel, y, x]."""
        if not group.neurons:  # before pooling, only the total is measured
            spikes = np.sum(self.activity.spikes[group.layer])
            return np.full(synapses.shape, spikes / prod(synapses.shape))
        copies = self.activity.arriving(synapses.connection, group.layer)
        return copies.reshape(-1, *synapses.shape).mean(0)
