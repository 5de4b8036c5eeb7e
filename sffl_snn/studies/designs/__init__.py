"""One module for each study. Its `design(recipe)` says what to train, measure and draw."""

from importlib import import_module
from inspect import signature
from typing import Any

from sffl_chip.errors import UserError
from sffl_snn.recipes import Recipe, Settings
from sffl_snn.studies.design import Design

DESIGNS = (
    "sensor",
    "noise-level",
    "noise-source",
    "budget",
    "robustness",
    "adaptation",
    "uncertainty",
    "correlations",
    "rules",
    "sweep",
    "paper",
)
_GENERAL = ("sweep", "rules")  # they take any recipe as it is
# In the others, noisy and quiet networks do equal work, and trials differ in their noise alone.
_EQUAL_TRIALS = {"test.trials": 1, "test.on_demand": False, "test.looks": False}


def default_recipe(name: str) -> str:
    return {"paper": "paper-spiking", "adaptation": "plastic"}.get(name, "demo")


def default_settings(name: str) -> Settings:
    """What a study changes in its recipe, unless the user says otherwise."""
    if name == "paper":
        return _EQUAL_TRIALS | {"learning.rule": "ed"}
    return {} if name in _GENERAL else _EQUAL_TRIALS


def make_design(name: str, recipe: Recipe, **options: Any) -> Design:
    """Options that are None are not passed on."""
    if name not in DESIGNS:
        raise UserError(f"There is no study {name!r}. The studies are {', '.join(DESIGNS)}.")
    design = import_module(f"{__name__}.{name.replace('-', '_')}").design
    given = {option: value for option, value in options.items() if value is not None}
    for option in given:
        if option not in signature(design).parameters:
            raise UserError(f"The study {name} takes no {option}.")
    if name not in _GENERAL and recipe.network.blocks != "spiking":
        raise UserError(
            f"The study {name} needs spiking blocks, but network.blocks is "
            f"{recipe.network.blocks!r}."
        )
    return design(recipe, **given)
