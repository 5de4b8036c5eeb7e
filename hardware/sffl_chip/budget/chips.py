"""Chip profiles: the two Loihis, or a user's own from a TOML file."""

from pathlib import Path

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
    synaptic_event_pj: NonNegativeFloat
    neuron_update_pj: NonNegativeFloat
    source: str


class Chip(_Profile):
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
    energy: Energy | None = None
    source: str = "the user's profile"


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
        faults = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise UserError(f"The chip profile {path} is not valid. {faults}.") from error
