"""Will it fit? A circuit's cores, memory, energy and latency against a chip's limits.

A circuit becomes a `netlist` of neuron groups and synapses, whose `demands` hold on any chip. On
one chip, `placement` chooses a `tiling` of each group, `latency` times it, and `fit` checks the
limits. `summary` gathers all that. The operations are counted in `sffl_chip.graph.activity`.
"""

from sffl_chip.budget.chips import LOIHI_1, LOIHI_2, Chip, load_chip
from sffl_chip.budget.demands import SynapticEvents, synaptic_events
from sffl_chip.budget.summary import Budget, estimate
from sffl_chip.graph.activity import Activity, ActivityMeter, Costs, costs

__all__ = [
    "LOIHI_1",
    "LOIHI_2",
    "Activity",
    "ActivityMeter",
    "Budget",
    "Chip",
    "Costs",
    "SynapticEvents",
    "costs",
    "estimate",
    "load_chip",
    "synaptic_events",
]
