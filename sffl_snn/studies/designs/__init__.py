"""One module for each study. Its `design(recipe)` says what to train, measure and draw."""

from importlib import import_module
from inspect import signature
from typing import Any

from sffl_chip.errors import UserError
from sffl_snn.recipes import Recipe
from sffl_snn.studies.design import Design

DESIGNS: tuple[str, ...] = ("sensor", "noise-level", "noise-source", "budget", "robustness")
DESIGNS += ("adaptation", "uncertainty", "correlations", "rules", "sweep", "paper")


def make_design(name: str, recipe: Recipe, **options: Any) -> Design:
    """Options that are None are not passed on."""
    if name not in DESIGNS:
        raise UserError(f"There is no study {name!r}. The studies are {', '.join(DESIGNS)}.")
    design = import_module(f"{__name__}.{name.replace('-', '_')}").design
    given = {option: value for option, value in options.items() if value is not None}
    for option in given:
        if option not in signature(design).parameters:
            raise UserError(f"The study {name} takes no --{option}.")
    if name not in ("sweep", "rules") and recipe.network.blocks != "spiking":
        raise UserError(
            f"The study {name} needs spiking blocks, but network.blocks is "
            f"{recipe.network.blocks!r}."
        )
    return design(recipe, **given)
