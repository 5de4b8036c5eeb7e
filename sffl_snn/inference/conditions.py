"""A trained circuit under the conditions of a test."""

from dataclasses import replace

from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.circuit.mismatch import with_mismatch, with_weight_bits
from sffl_snn.model.levels import noise_levels
from sffl_snn.recipes.schema import MismatchSettings, NoiseSettings, TestSettings, of_block


def under_test(circuit: Circuit, test: TestSettings) -> Circuit:
    """With the test's window, trials and mismatch."""
    circuit = circuit.with_steps(test.steps or circuit.steps)
    if test.mismatch != MismatchSettings():
        circuit = _on_imperfect_chip(circuit, test.mismatch)
    stopping = None
    if circuit.stopping and test.on_demand:
        stopping = replace(circuit.stopping, doubt=test.doubt)
    encoder = circuit.encoder if test.looks else circuit.encoder.without_looks()
    circuit = replace(circuit, encoder=encoder, trials=test.trials, stopping=stopping)
    check_ranges(circuit)
    return circuit


def with_noise(circuit: Circuit, noise: NoiseSettings, input_levels: float) -> Circuit:
    """With this noise in place of its own. `input_levels` is the unit of `noise.input`."""
    layers = []
    for index, layer in enumerate(circuit.layers):
        levels = noise_levels(noise, index, input_levels)
        rounded = levels.rounded(layer.threshold, circuit.graph.input.limit)
        layers.append(replace(layer, noise=rounded))
    return circuit.with_layers(layers)


def _on_imperfect_chip(circuit: Circuit, mismatch: MismatchSettings) -> Circuit:
    if mismatch.weight_bits < 8:
        circuit = with_weight_bits(circuit, mismatch.weight_bits)
    layers = range(len(circuit.layers))
    spreads = {
        name: [of_block(getattr(mismatch, name), index) for index in layers]
        for name in ("thresholds", "weights", "dead")
    }
    return with_mismatch(circuit, **spreads, chip_seed=mismatch.chip_seed)
