from dataclasses import replace

import numpy as np
import pytest

from circuits import random_circuit, random_images, reference_trace
from sffl_chip.budget import Activity, synaptic_events
from sffl_snn.interop.neurobench import run_neurobench


def per_window(signal):
    return (signal != 0).sum(axis=2).mean(axis=(0, 1))


@pytest.mark.parametrize("seed", range(6))
def test_the_harness_sees_our_predictions_spikes_and_operations(seed, capsys):
    circuit = replace(random_circuit(seed), trials=2)
    images, steps = random_images(circuit, 8), circuit.steps
    trace = reference_trace(circuit, images, seed=7, trials=2)
    labels = circuit.readout.scores(trace.sums, steps).argmax(axis=1)
    labels[:2] = (labels[:2] + 1) % 3
    shown = circuit.stimulus(images, 7).by_step()[None]
    activity = Activity(
        per_window(shown),
        [per_window(spikes).sum() for spikes in trace.spikes],
        [per_window(outputs) for outputs in trace.outputs],
    )
    events = synaptic_events(circuit, activity)
    rate = np.concatenate([spikes.ravel() for spikes in trace.spikes]).mean()

    results = run_neurobench(circuit, images, labels, seed=7)

    assert results["SynapticOperations"]["Effective_ACs"] == 2 * events.total > 0
    assert results["SynapticOperations"]["Effective_MACs"] == 2 * sum(events.macs) > 0
    assert results["ClassificationAccuracy"] == 6 / 8
    assert results["ActivationSparsity"] == pytest.approx(1 - rate)
    assert capsys.readouterr().out == ""
