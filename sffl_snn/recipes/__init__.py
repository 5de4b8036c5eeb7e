"""Recipes: TOML files of settings, bundled or a user's own."""

from sffl_snn.recipes.loading import (
    RecipeSource,
    Settings,
    load_recipe,
    parse_settings,
    recipe_text,
)
from sffl_snn.recipes.schema import Recipe

__all__ = ["Recipe", "RecipeSource", "Settings", "load_recipe", "parse_settings", "recipe_text"]
