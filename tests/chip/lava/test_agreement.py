"""A circuit's simulation against the NumPy reference, and the verification itself."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import sffl_snn
from circuits import (
    assert_same_trace,
    changed,
    random_circuit,
    random_event_circuit,
    random_images,
    random_recordings,
    reference_trace,
)
from sffl_chip.circuit import Noise, Trace
from sffl_chip.circuit.comparison import Comparison
from sffl_chip.errors import UserError
from sffl_chip.lava import simulate


@pytest.mark.parametrize("seed", range(3))
def test_our_blocks_give_the_reference_spikes(lava, seed):
    circuit = random_circuit(seed, stock=lava.stock)
    run = partial(reference_trace, circuit, random_images(circuit, 2), seed=seed, trials=2)
    assert_same_trace(run(executor=lava), run())


def test_delayed_events_and_time_bins_give_the_reference_spikes(lava):
    circuit = random_event_circuit(3, stock=lava.stock)
    assert len(circuit.graph.outputs[0].starts) > 1
    run = partial(reference_trace, circuit, random_recordings(circuit, 2), seed=1)
    assert_same_trace(run(executor=lava), run())


@pytest.mark.parametrize("stock", [False, True], ids=["fast", "stock"])
def test_a_verified_simulation_counts_every_spike(stock):
    circuit = random_circuit(9, stock=stock, widths=[3])
    images, reference = random_images(circuit, 5), partial(reference_trace, circuit, seed=3)
    result = simulate(circuit, images, seed=3, stock=stock, expected=reference)
    trace = reference(images)
    assert (result.first_difference, result.spikes_differing) == (None, 0)
    assert result.scores_differing == 0
    assert result.spikes_compared == sum(map(np.count_nonzero, trace.spikes + trace.outputs)) > 0
    np.testing.assert_array_equal(result.scores, circuit.readout.scores(trace.sums, circuit.steps))


def test_without_verification_the_sums_are_the_same_and_nothing_is_claimed():
    circuit = replace(random_circuit(4), trials=2)
    images = random_images(circuit, 3)
    result = simulate(circuit, images)
    np.testing.assert_array_equal(result.sums, reference_trace(circuit, images, trials=2).sums)
    assert result.spikes_compared is result.spikes_differing is result.scores_differing is None


@pytest.mark.parametrize("recipe", ["demo", "quick"])
def test_a_shipped_recipe_runs_on_lavas_own_processes(recipe):
    """At its own sizes and settings, after the briefest training."""
    briefly = {"images": 50, "learning.updates": 2, "readout.epochs": 1, "readout.views": 1}
    circuit = sffl_snn.train(recipe, "sample", settings=briefly, progress=False).circuit
    options = {"limit": 1, "trials": 1, "stock": True, "verify": True, "progress": False}
    result = sffl_snn.simulate(circuit, "sample", **options)
    assert result.spikes_compared > 1000
    assert result.spikes_differing == result.scores_differing == 0


def test_verification_catches_one_changed_weight():
    circuit = random_circuit(9, widths=[6, 6, 6], size=(10, 9))
    first, second, third = circuit.layers
    weight = second.weight.copy()
    weight[4, 2, 0, 0] ^= 64
    altered = circuit.with_layers([first, changed(second, weight=weight), third])
    images = random_images(circuit, 8)
    result = simulate(altered, images, expected=partial(reference_trace, circuit))
    found, expected = (reference_trace(each, images).spikes[1][0] for each in (altered, circuit))
    image, step, channel, y, x = np.argwhere(found != expected)[0]
    assert channel == 4
    assert str(result.first_difference).startswith(
        f"image {image}, trial 0, layer 2, step {step}, neuron (channel, y, x) = (4, {y}, {x})"
    )
    assert result.spikes_differing >= (found != expected).sum()


def trace_with(spikes=(), outputs=(), sums=()):
    """Two trials of two images, silent but for the given places."""
    arrays = [np.zeros((2, 2, 3, 1, 2, 2), bool) for _ in range(2)] + [np.zeros((2, 2, 3), int)]
    for array, places in zip(arrays, (spikes, outputs, sums), strict=True):
        for place in places:
            array[place] = 1
    return Trace(arrays[2], (arrays[0],), (arrays[1],))


def test_verification_counts_spikes_that_either_trace_has():
    both, early, late = (0, 0, 0, 0, 0, 0), (1, 0, 2, 0, 1, 0), (0, 1, 0, 0, 0, 0)
    tally = Comparison()
    tally.add(trace_with([both]), trace_with([both]), range(2), np.arange(2))
    tally.add(
        trace_with([both, late]),
        trace_with([both], [early], [(1, 0, 2)]),
        range(2),
        np.arange(2, 4),
    )
    tally.add(trace_with([both]), trace_with(), range(2), np.arange(4, 6))
    assert (tally.spikes_compared, tally.spikes_differing, tally.scores_differing) == (5, 3, 1)
    assert str(tally.first_difference) == (
        "image 2, trial 1, layer 1, step 2, pooled output (channel, y, x) = (0, 1, 0): "
        "found 0, expected 1"
    )


def test_verification_names_a_difference_in_the_readout_alone():
    tally = Comparison()
    tally.add(trace_with(sums=[(0, 1, 2)]), trace_with(), range(2), np.arange(2))
    assert str(tally.first_difference) == "image 1, trial 0, readout, class 2: found 1, expected 0"


def test_a_trace_without_spikes_cannot_pass_for_agreement():
    with pytest.raises(ValueError, match="must record the same layers"):
        Comparison().add(trace_with(), Trace(trace_with().sums), range(2), np.arange(2))


def test_mistakes_are_refused_before_lava_starts():
    circuit = random_circuit(0, stock=True, widths=[3])
    images = random_images(circuit, 1)
    jittered = circuit.with_layers([replace(circuit.layers[0], noise=Noise(threshold=3))])
    for message, call in {
        "Layer 1 has threshold jitter": partial(simulate, jittered, images, stock=True),
        "number of trials is 0": partial(simulate, circuit, images, trials=0),
        "takes uint8 images": partial(simulate, circuit, images / 255),
        "no images": partial(simulate, circuit, images[:0]),
    }.items():
        with pytest.raises(UserError, match=message):
            call()
