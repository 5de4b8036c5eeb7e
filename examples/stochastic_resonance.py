"""Stochastic resonance: noise lets neurons signal images that are too faint to make them fire."""

import sffl_snn
from sffl_snn import analysis

CONTRAST = 0.1
SETTINGS = {
    "input": {"size": 14, "contrast_control": 0},  # the control would make faint images strong
    "network": {"channels": [16], "pool": 1, "steps": 8, "leak": 1, "gain": 1, "offset": 0},
    "learning": {"gain": 1, "offset": 0},
    "noise.phase": 0,
}
GRID = {
    "test.noise.scale": [0, 0.3, 0.5, 0.7, 1, 2],  # the standard deviation, in thresholds
    "test.noise": [{"membrane": 1}, {"shared": 1}],  # private to each neuron, or one draw for all
}


def decode_faint_images(run, data):
    def counts(images):
        faint = images.mean() + CONTRAST * (images - images.mean())
        return run.counts(faint.round().astype("uint8"), seed=run.recipe.seed)[0]

    train, test = counts(data.train.images), counts(data.test.images)
    probe = analysis.linear_probe(train, data.train.labels, test, data.test.labels)
    return {"probe_accuracy": probe.accuracy, "spikes_per_step": test.mean() / run.steps}


data = sffl_snn.load_data("sample").subset(500, 500)
options = {"settings": SETTINGS, "grid": GRID, "measure": decode_faint_images}
print(sffl_snn.study("sweep", data, "runs/resonance", **options))
