"""What a NIR file leaves open. The user or the file's metadata states it; nothing is guessed."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, get_args

from sffl_chip.errors import UserError
from sffl_chip.graph.parts import Reset
from sffl_chip.graph.ranges import MAX_RANK

BY_LIBRARY = (
    "For a file from snnTorch: dt=1e-4 and reset='subtract_delayed'; with reset_mechanism='zero', "
    "reset='zero' for Leaky and 'zero_delayed' for others. From Norse: dt=1e-6 (the square of its "
    "dt, up to Norse 1.1; later its dt), reset='zero', and for LIFCell "
    "decay='euler_unscaled'. From Sinabs: dt=1, reset='subtract', "
    "decay='exact' ('exact_unscaled' with norm_input=False) and spikes_per_step=8 (1 with "
    "SingleSpike). From SpikingJelly: dt=1e-4 and reset='zero'. From Rockpool: dt=1e-3, "
    "reset='subtract' and its max_spikes_per_dt as spikes_per_step. SynNet has 31, but 1 in its "
    "last node: give a dictionary by node."
)
_CHOICES: dict[str, Sequence[Any]] = {
    "reset": get_args(Reset),
    "decay": ("euler", "euler_unscaled", "exact", "exact_unscaled"),
    "spikes_per_step": range(1, MAX_RANK + 1),
}


def check_stated(stated: Mapping[str, Any], neurons: Sequence[str]) -> None:
    """`neurons` are the names of the nodes that a dictionary may have as keys."""
    if not 0 < stated.get("dt", 1) < inf:
        raise UserError(f"dt is {stated['dt']}; it must be positive.")
    for key in stated.keys() & _CHOICES.keys():
        by_node = stated[key] if isinstance(stated[key], Mapping) else {None: stated[key]}
        for name, value in by_node.items():
            if name is not None and name not in neurons:
                raise UserError(f"{key} names {name!r}; the graph's neurons are {list(neurons)}.")
            if value not in _CHOICES[key]:
                raise UserError(f"{key} is {value!r}; choose from {_CHOICES[key]}.")


class NodeSettings(dict[str, Any]):
    """For one node. The user's word overrides its metadata, and that the graph's."""

    def __init__(
        self, name: str, node: Any, metadata: Mapping[str, Any], stated: Mapping[str, Any]
    ) -> None:
        super().__init__({**metadata, **node.metadata})
        self.subject = f"The node {name!r} ({type(node).__name__})"
        for key, value in stated.items():
            if not isinstance(value, Mapping):
                self[key] = value
            elif name in value:
                self[key] = value[name]

    def require(self, key: str) -> Any:
        if key not in self:
            raise UserError(
                f"{self.subject} needs {key}=, which the file does not record. {BY_LIBRARY}"
            )
        return self[key]
