"""A trained circuit under the conditions of a test."""

from dataclasses import replace

from sffl_chip.circuit import Circuit
from sffl_chip.circuit.mismatch import with_mismatch, with_weight_bits
from sffl_snn.model.levels import noise_levels
from sffl_snn.recipes.schema import NoiseSettings, TestSettings, of_block


def under_test(
    circuit: Circuit, test: TestSettings, noise: NoiseSettings, input_levels: float
) -> Circuit:
    """With `noise`, and the test's window and mismatch. `input_levels` is noise.input's unit."""
    layers, mismatch, limit = [], test.mismatch, circuit.graph.input.limit
    for index, layer in enumerate(circuit.layers):
        levels = noise_levels(noise, index, input_levels)
        layers.append(replace(layer, noise=levels.rounded(layer.threshold, limit)))
    circuit = circuit.with_layers(layers).with_steps(test.steps or circuit.steps)
    circuit = replace(circuit, encoder=circuit.encoder.with_looks(test.looks), trials=test.trials)
    spreads = {
        name: [of_block(getattr(mismatch, name), index) for index in range(len(layers))]
        for name in ("thresholds", "weights", "dead")
    }
    if mismatch.weight_bits < 8:
        circuit = with_weight_bits(circuit, mismatch.weight_bits)
    return with_mismatch(circuit, **spreads, chip_seed=mismatch.chip_seed)
