"""What a training takes over from the run that it starts from."""

from dataclasses import replace
from typing import Any

from sffl_chip.circuit import Encoder, PixelEncoder
from sffl_chip.errors import UserError
from sffl_snn.data import Data
from sffl_snn.learning.encoding import looks
from sffl_snn.model.network import Network
from sffl_snn.recipes import Recipe
from sffl_snn.runs.run import Run

_WIRING = "weight", "sources"
_ENCODING = "whitening_size", "whitening_floor", "levels", "contrast_control", "delays"


def copy_kernels(start: Run, network: Network) -> None:
    """The blocks may be of another kind, but must be wired alike."""
    given = _wiring(start.network)
    needed = _wiring(network)
    for name in sorted(given.keys() | needed.keys()):
        if _described(name, given) != _described(name, needed):
            raise UserError(
                f"The run to start from has {_described(name, given)}, but the recipe needs "
                f"{_described(name, needed)}. Use the same network.channels, network.kernel, "
                "network.separable, network.group_size and network.fan_in, and for events the "
                "same input.delays."
            )
    network.load_state_dict(given, strict=False)


def frozen_settings(start: Run) -> dict[str, Any]:
    """All that makes a run's blocks fire as they do, but for their noise and their window."""
    settings = start.recipe.to_settings()
    kept = [key for key in settings if key.startswith("network.") and key != "network.steps"]
    kept += [f"input.{name}" for name in _ENCODING]
    return {key: settings[key] for key in kept}


def kept_encoder(start: Run, recipe: Recipe, data: Data) -> Encoder:
    """The run's own, for data that must be read as its data was."""
    encoder: Any = start.trained.encoder
    old = encoder.format
    new = data.format
    for key, what, before, now in (
        ("input.size", "channels, height and width", old.shape[1:], new.shape[1:]),
        ("input.kind", "kind", old.kind, new.kind),
        ("input.time_window", "frame length", old.time_window, new.time_window),
        ("the data's scale", "range of values", old.span, new.span),
    ):
        if before != now:
            raise UserError(
                f"Frozen blocks need inputs like their own, but the {what} was {before} and is now "
                f"{now}. Change {key}, or start from the run without frozen=True."
            )
    if isinstance(encoder, PixelEncoder):
        encoder = replace(encoder, looks=looks(recipe.input))
    return replace(encoder, format=new)


def _wiring(network: Network) -> dict[str, Any]:
    return {name: part for name, part in network.state_dict().items() if name.endswith(_WIRING)}


def _described(name: str, wiring: dict[str, Any]) -> str:
    return f"{name} of shape {tuple(wiring[name].shape)}" if name in wiring else f"no {name}"
