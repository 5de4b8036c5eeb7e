"""The bundled recipes, with their settings as they are shipped."""

import numpy as np
import pytest

import sffl_snn
from sffl_chip.budget import LOIHI_2, estimate


def test_quick_learns_sparse_and_fits_loihi_2():
    data = sffl_snn.load_data("sample").subset(2000, 1000)
    run = sffl_snn.train("quick", data, progress=False)
    result = run.evaluate(progress=False)
    assert result.accuracy > 0.83 and not run.warnings
    assert abs(result.confidences.mean() - result.accuracy) < 0.05
    assert result.trials_used.mean() < 2.5 and result.costs.microjoules < 80
    for layer in run.circuit.layers:
        assert np.count_nonzero(layer.weight) <= 8 * len(layer.weight)
    assert estimate(run.circuit, [LOIHI_2]).chips[0].fits

    for block in ("block 1", "block 2"):
        losses = [entry["loss"] for entry in run.metrics if entry["stage"] == block]
        assert np.mean(losses[-10:]) < np.mean(losses[:3]) - 0.1


@pytest.mark.parametrize("name", ["demo", "quick", "best"])
def test_on_colour_pictures_each_fits_one_loihi_2(name):
    """What fits depends on the shapes and the numbers of synapses, which learning leaves alone."""
    pictures = np.random.default_rng(0).integers(0, 256, (60, 3, 32, 32), np.uint8)
    brief = {"learning.updates": 0, "readout.epochs": 1}
    run = sffl_snn.train(name, (pictures, np.arange(60) % 10), None, brief, progress=False)
    (chip,) = estimate(run.circuit, [LOIHI_2]).chips
    assert chip.fits, chip.broken_limits
