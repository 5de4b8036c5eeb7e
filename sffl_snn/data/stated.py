"""What the user has said about the data."""

import math
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat, Kind, TimeUnit


@dataclass(frozen=True)
class Stated:
    """See `load_data`."""

    kind: Kind | None = None
    label_pattern: str | None = None
    sensor_size: tuple[int, int, int] | None = None
    time_window: float | None = None
    time_unit: TimeUnit | None = None
    time_axis: int | None = None
    ordered: bool | None = None

    def __post_init__(self) -> None:
        for key, choices in ("kind", get_args(Kind)), ("time_unit", get_args(TimeUnit)):
            if (value := getattr(self, key)) not in (None, *choices):
                raise UserError(f"The {key} is {value!r}; it must be one of {choices}.")
        sides = self.sensor_size
        if sides is not None and (np.shape(sides) != (3,) or min(sides) < 1):
            raise UserError(f"The sensor's size is {sides}; give (width, height, polarities).")
        if self.time_window is not None and not 0 < self.time_window < math.inf:
            raise UserError(f"The time window is {self.time_window}; it must be above 0.")

    def check_same(self, taken: InputFormat) -> None:
        """Refuse what data that is already loaded can no longer follow."""
        own: dict[str, Any] = {
            "sensor_size": taken.sensor and taken.sensor[::-1],
            "time_window": taken.time_window or taken.merged,
            "time_unit": taken.time_unit,
            "time_axis": taken.time_axis,
            "ordered": taken.shape[2:] != (1, 1),
        }
        for key, value in own.items():
            if (asked := getattr(self, key)) is not None and not np.array_equal(asked, value):
                raise UserError(f"The data was loaded with another {key}. Give it to load_data.")
