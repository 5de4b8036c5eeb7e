"""Chip profiles: the two Loihis, or a user's own from a TOML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli
from pydantic import (
    BaseModel,
    ConfigDict,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
)

from sffl_chip.errors import UserError
from sffl_chip.graph.activity import NEURON_UPDATE_PJ, SYNAPTIC_EVENT_PJ


class _Profile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Energy(_Profile):
    """What a chip's operations cost. Input MACs and pooling events count as synaptic events."""

    synaptic_event_pj: NonNegativeFloat
    neuron_update_pj: NonNegativeFloat
    source: str


class Latency(_Profile):
    """How long one core takes over each operation. `latency.py` adds them up."""

    dense_event_ns: NonNegativeFloat  # a synaptic event, by how its synapse is stored
    sparse_event_ns: NonNegativeFloat
    shared_event_ns: NonNegativeFloat  # densely, in a kernel that positions share
    message_in_ns: NonNegativeFloat  # for each spike that reaches the core
    neuron_update_ns: NonNegativeFloat
    spike_ns: NonNegativeFloat
    message_out_ns: NonNegativeFloat  # for each core that a spike goes to
    least_barrier_ns: NonNegativeFloat  # at the end of each step, with one core in use
    most_barrier_ns: NonNegativeFloat  # with all of them
    source: str

    def faster(self, *, synapses: float, neurons: float, source: str) -> "Latency":
        """With receiving faster by one factor, and updating and sending by another."""
        return Latency(
            dense_event_ns=self.dense_event_ns / synapses,
            sparse_event_ns=self.sparse_event_ns / synapses,
            shared_event_ns=self.shared_event_ns / synapses,
            message_in_ns=self.message_in_ns / synapses,
            neuron_update_ns=self.neuron_update_ns / neurons,
            spike_ns=self.spike_ns / neurons,
            message_out_ns=self.message_out_ns / neurons,
            least_barrier_ns=self.least_barrier_ns,
            most_barrier_ns=self.most_barrier_ns,
            source=source,
        )


class Chip(_Profile):
    """A chip's limits and costs. A limit of None is not checked."""

    name: str
    cores: PositiveInt
    neurons_per_core: PositiveInt
    bytes_per_core: PositiveInt
    bytes_per_neuron: NonNegativeInt  # of `bytes_per_core`; 0 where neurons have their own memory
    shares_kernels: bool  # a core stores a channel's kernel once for all its positions
    weight_bits: PositiveInt  # all widths include the sign
    spike_bits: PositiveInt  # 1 for binary spikes
    bias_bits: PositiveInt = 13
    state_bits: PositiveInt = 24
    input_bits: PositiveInt | None = None  # of the current that reaches a neuron in one step
    power_of_two_window: bool = False  # whether neurons can reset only after 1, 2, 4, ... steps
    longest_delay: NonNegativeInt | None = None  # in steps, beyond the one that a synapse takes
    synapse_bytes_per_core: PositiveInt | None = None  # the most of `bytes_per_core` for synapses
    input_axons_per_core: PositiveInt | None = None
    output_axons_per_core: PositiveInt | None = None
    thresholds_per_core: PositiveInt | None = None  # different ones
    neuron_kinds_per_core: PositiveInt | None = None  # different pairs of leaks
    energy: Energy | None = None
    latency: Latency | None = None
    source: str = "the user's profile"


_LOIHI_1_LATENCY = Latency(
    dense_event_ns=3.8,
    sparse_event_ns=4.7,
    shared_event_ns=3.1,
    message_in_ns=16,
    neuron_update_ns=9.7,  # an active neuron's; an idle one's is 6.0
    spike_ns=30,
    message_out_ns=5.1,
    least_barrier_ns=600,
    most_barrier_ns=1800,
    source="from the times that the simulator SANA-FE gives each operation",
)

LOIHI_1 = Chip(
    name="Loihi 1",
    cores=128,
    neurons_per_core=1024,
    bytes_per_core=128 * 1024,
    bytes_per_neuron=0,
    shares_kernels=True,
    weight_bits=9,
    spike_bits=1,
    input_bits=16,
    longest_delay=62,  # assumed to be Loihi 2's
    input_axons_per_core=4096,  # this and the next three are nengo-loihi's
    output_axons_per_core=4096,
    thresholds_per_core=8,
    neuron_kinds_per_core=32,
    latency=_LOIHI_1_LATENCY,
    energy=Energy(
        synaptic_event_pj=SYNAPTIC_EVENT_PJ,
        neuron_update_pj=NEURON_UPDATE_PJ,
        source="pre-silicon simulation by Davies et al. 2018, as quoted in secondary sources",
    ),
    source="secondary sources",
)

LOIHI_2 = Chip(
    name="Loihi 2",
    cores=120,  # those that Lava maps
    neurons_per_core=8192,
    bytes_per_core=192 * 1024,
    bytes_per_neuron=16,  # assumed: 8 for current, potential and bias, and 8 for routing
    shares_kernels=True,
    weight_bits=8,
    spike_bits=32,
    input_bits=16,
    power_of_two_window=True,
    longest_delay=62,  # lava-dl's
    synapse_bytes_per_core=128 * 1024,
    latency=_LOIHI_1_LATENCY.faster(
        synapses=5,
        neurons=2,
        source="second-hand: Loihi 1's times, with synapses 5 times and neurons twice as fast",
    ),
    source="secondary sources",
)


def load_chip(path: str | Path) -> Chip:
    """Read a TOML file whose keys are the fields of `Chip`."""
    try:
        return Chip.model_validate(tomli.loads(Path(path).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UserError(f"Cannot read the chip profile {path}: {error.strerror}.") from error
    except (tomli.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"The chip profile {path} is not TOML in UTF-8: {error}.") from error
    except ValidationError as error:
        faults = "; ".join(map(_describe, error.errors()))
        raise UserError(f"The chip profile {path} is not valid. {faults}.") from error


def _describe(fault: Mapping[str, Any]) -> str:
    key = ".".join(map(str, fault["loc"]))
    return f"{key}: {fault['msg']}"
