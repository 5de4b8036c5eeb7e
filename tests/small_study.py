"""A recipe and data on which a whole study takes seconds."""

from dataclasses import replace

from sffl_snn.data import load_data
from sffl_snn.recipes import Recipe, load_recipe

DATA = replace(load_data(load_data("sample").subset(120, 60), size=(10, 10)), source="")
RECIPE = load_recipe(
    Recipe(),
    {
        "network": {"channels": [8, 8], "kernel": 3, "steps": 4, "gain": 0.4, "offset": -0.2},
        "noise": {"phase": 1, "membrane": 0.1},
        "learning": {"updates": 2, "batch": 128, "projection": [4, 3]},
        "readout": {"epochs": 10, "batch": 128, "rate": 0.2, "views": 1},
        "test": {"trials": 1},
    },
)
