"""One module for each study. Its `design(recipe)` says what to train, measure and draw."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from sffl_chip.errors import UserError
from sffl_snn.recipes import Recipe
from sffl_snn.studies.design import Design
from sffl_snn.studies.designs import (
    adaptation,
    budget,
    correlations,
    noise_level,
    noise_source,
    paper,
    robustness,
    rules,
    sensor,
    sweep,
    uncertainty,
)

DESIGNS: dict[str, Callable[..., Design]] = {
    "sensor": sensor.design,
    "noise-level": noise_level.design,
    "noise-source": noise_source.design,
    "budget": budget.design,
    "robustness": robustness.design,
    "adaptation": adaptation.design,
    "uncertainty": uncertainty.design,
    "correlations": correlations.design,
    "rules": rules.design,
    "sweep": sweep.design,
    "paper": paper.design,
}


def make_design(name: str, recipe: Recipe, **options: Any) -> Design:
    """Options that are None are not passed on."""
    if name not in DESIGNS:
        raise UserError(f"There is no study {name!r}. The studies are {', '.join(DESIGNS)}.")
    given = {option: value for option, value in options.items() if value is not None}
    for option in given:
        if option not in signature(DESIGNS[name]).parameters:
            raise UserError(f"The study {name} takes no --{option}.")
    if name not in ("sweep", "rules") and recipe.network.blocks != "spiking":
        raise UserError(
            f"The study {name} needs spiking blocks, but network.blocks is "
            f"{recipe.network.blocks!r}."
        )
    return DESIGNS[name](recipe, **given)
