"""Will it fit? A circuit's cores, memory and operations against a chip's limits."""

from sffl_chip.budget.activity import Activity, SynapticEvents, synaptic_events

__all__ = ["Activity", "SynapticEvents", "synaptic_events"]
