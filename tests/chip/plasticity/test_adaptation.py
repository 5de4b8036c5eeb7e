"""The local rule's stability, and the adaptation of a deployed circuit."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from circuits import chain, changed, random_circuit, random_images, random_parts
from sffl_chip.circuit import (
    Decoder,
    Noise,
    PixelEncoder,
    Readout,
    block_layer,
    check_ranges,
    execute,
)
from sffl_chip.circuit.mismatch import with_mismatch
from sffl_chip.errors import UserError
from sffl_chip.graph import Pooling
from sffl_chip.graph.ranges import PORT_LIMIT, peak_current
from sffl_chip.inputs.format import InputFormat
from sffl_chip.plasticity import HOMEOSTASIS, Adaptation, Rule, measure_setpoints
from sffl_chip.plasticity.fixed import (
    TRACE_ONE,
)

QUICK = replace(HOMEOSTASIS, updates=60)


def small_circuit(frames=1, bins=(0,)):
    """Four channels on 6 × 6 pixels, and a readout that knows nothing."""
    rng = np.random.default_rng(0)
    weight = rng.integers(-40, 41, (4, 1, 3, 3), np.int8)
    bias, noise = np.full((4, 6, 6), -300, np.int16), Noise(phase=1500, membrane=200)
    layer = block_layer(weight, bias, 1500, noise=noise, graded=True)
    encoder = PixelEncoder(
        InputFormat((frames, 1, 6, 6)), np.uint8([128]), np.ones((1, 1, 1, 1), np.int16), 0.2
    )
    weights = {0: np.zeros((2 * len(bins), 4, 3, 3), np.int8)}
    readout, starts = Readout(np.full(2, 0.02), np.full(2, 4.0)), tuple(2 * each for each in bins)
    return chain(encoder, [layer], weights, readout, 4, starts)


CIRCUIT = small_circuit()
IMAGES = random_images(CIRCUIT, 481)[1:]
SETPOINTS = measure_setpoints(CIRCUIT, IMAGES)


def adapted(circuit, images, labels=None, rule=QUICK, setpoints=SETPOINTS):
    adaptation = Adaptation(circuit, setpoints, rule)
    adaptation.learn(images, labels)
    return adaptation.circuit


def rates(circuit, images):
    return execute(circuit, images, trials=2, seed=5, record=True).spikes[0].mean((0, 1, 2))


def arrays(circuit):
    layers = [(layer.weight.tolist(), layer.neurons.bias.tolist()) for layer in circuit.layers]
    return (
        layers,
        np.asarray(circuit.graph.outputs[0].weight).tolist(),
        np.asarray(getattr(circuit.readout, "bias", 0)).tolist(),
    )


@pytest.mark.parametrize("seed", range(12))
def test_no_setting_and_no_input_takes_a_circuit_out_of_its_ranges(seed):
    circuit = random_parts(seed // 2) if seed % 2 else random_circuit(seed)
    hebbian = not any(layer.connection.synapses.pooling for layer in circuit.layers)
    images = random_images(circuit, 24, seed)
    images[8:12], images[12:16] = 0, 255
    setpoints = measure_setpoints(circuit, images[:8])
    if seed % 3:  # rates that are out of reach, so that the kernels grow for ever
        setpoints = [each._replace(rates=np.full_like(each.rates, TRACE_ONE)) for each in setpoints]
    rule = Rule(batch=1, steps=3, rate=10 * hebbian, alpha=seed % 3 / 2, scaling=0.25, trimming=1)
    adaptation = Adaptation(circuit, setpoints, rule)
    fitted = [peak_current(layer) <= PORT_LIMIT for layer in adaptation.circuit.layers]
    for image in images:
        adaptation.learn(image[None])
        check_ranges(now := adaptation.circuit)
        for layer, fits in zip(now.layers, fitted, strict=True):
            assert peak_current(layer) <= PORT_LIMIT or not fits
    assert arrays(now)[0] != arrays(Adaptation(circuit, setpoints, rule).circuit)[0]


def test_making_room_for_growth_leaves_the_rates():
    full = CIRCUIT.with_layers([CIRCUIT.layers[0].with_weight(CIRCUIT.layers[0].weight * 3)])
    roomy = Adaptation(full, measure_setpoints(full, IMAGES[:16])).circuit
    assert abs(roomy.layers[0].weight).max() <= 64 < abs(full.layers[0].weight).max()
    np.testing.assert_allclose(rates(roomy, IMAGES), rates(full, IMAGES), atol=0.01)


def test_scaling_makes_up_for_lower_contrast_and_the_bias_for_more_light():
    faint, wanted = IMAGES // 2 + 90, rates(CIRCUIT, IMAGES)
    after = adapted(CIRCUIT, faint, rule=replace(QUICK, scaling=0.25))
    error, left = (abs(rates(each, faint) - wanted).mean() for each in (CIRCUIT, after))
    assert left < error / 4
    before, now = (np.std(c.layers[0].weight) / c.layers[0].threshold for c in (CIRCUIT, after))
    assert now / before == pytest.approx(2, rel=0.15)


def test_multiplied_sums_adapt_as_larger_weights_do():
    layer, faint = CIRCUIT.layers[0], IMAGES // 2 + 90
    shifted = CIRCUIT.with_layers([changed(layer, weight=layer.weight // 2, shift=-1)])
    wanted, setpoints = rates(shifted, IMAGES), measure_setpoints(shifted, IMAGES)
    after = adapted(shifted, faint, rule=replace(QUICK, scaling=0.25), setpoints=setpoints)
    error, left = (abs(rates(each, faint) - wanted).mean() for each in (shifted, after))
    assert left < error / 4


def test_trimming_evens_out_mismatched_thresholds():
    chip, wanted = with_mismatch(CIRCUIT, thresholds=0.3), rates(CIRCUIT, IMAGES)
    scaled, trimmed = (adapted(chip, IMAGES, rule=replace(QUICK, trimming=t)) for t in (0, 0.5))
    without, left = (abs(rates(each, IMAGES) - wanted).mean() for each in (scaled, trimmed))
    assert left < without / 3


def test_neurons_that_their_bias_keeps_firing_are_trimmed_and_keep_their_kernels():
    layer = CIRCUIT.layers[0]
    busy = CIRCUIT.with_layers([changed(layer, bias=layer.neurons.bias + 1800)])
    faint, wanted = IMAGES // 2 + 64, rates(busy, IMAGES).mean()
    after = adapted(busy, faint, setpoints=measure_setpoints(busy, IMAGES[:100]))
    np.testing.assert_array_equal(after.layers[0].weight, layer.weight)
    assert abs(rates(after, faint).mean() - wanted) < (rates(busy, faint).mean() - wanted) / 3


def test_kernels_survive_a_long_silence():
    adaptation = Adaptation(CIRCUIT, SETPOINTS, QUICK)
    adaptation.learn(np.full_like(IMAGES, 128))
    assert abs(adaptation.circuit.layers[0].weight).max() > 120
    adaptation.restart()
    adaptation.learn(IMAGES)
    before, now = (
        c.layers[0].weight / c.layers[0].threshold for c in (CIRCUIT, adaptation.circuit)
    )
    assert np.linalg.norm(now - before) < 0.1 * np.linalg.norm(before)


def test_chunks_of_any_size_give_the_same_circuit():
    rule, labels = replace(QUICK, rate=0.1), np.arange(50) % 3 - 1
    adaptation = Adaptation(CIRCUIT, SETPOINTS, rule)
    for part in np.split(np.arange(50), [1, 1, 12, 16, 41]):
        adaptation.learn(IMAGES[part], labels[part])
    assert arrays(adaptation.circuit) == arrays(adapted(CIRCUIT, IMAGES[:50], labels, rule))
    assert arrays(adaptation.circuit) != arrays(adapted(CIRCUIT, IMAGES[:47], labels[:47], rule))


@pytest.mark.parametrize("score", ["square", "mean"])
@pytest.mark.parametrize("bins", [(0,), (0, 1)])
def test_the_delta_rule_learns_where_or_when_a_pattern_comes(score, bins):
    circuit = small_circuit(len(bins), bins)
    circuit = replace(circuit, readout=replace(circuit.readout, score=score))
    images, labels = random_images(circuit, 300), np.arange(300) % 2
    if len(bins) > 1:
        images[np.arange(300), labels] = 128
    else:
        images[labels == 0, ..., :3], images[labels == 1, ..., 3:] = 128, 128
    setpoints = measure_setpoints(circuit, images[:200])
    assert adapted(circuit, images[:16], [-1] * 16, QUICK, setpoints).readout is circuit.readout
    after = adapted(circuit, images[:200], labels[:200], QUICK, setpoints)
    scores = after.readout.scores(execute(after, images[200:]).sums, after.steps)
    assert np.mean(scores.argmax(1) == labels[200:]) > 0.9


def test_mistakes_are_named():
    learn, layer = Adaptation(CIRCUIT, SETPOINTS).learn, CIRCUIT.layers[0]
    counting = chain(CIRCUIT.encoder, [layer], {}, Decoder(), 4)
    synapses = replace(layer.connection.synapses, pooling=Pooling("max", (1, 1), (1, 1)))
    largest = replace(layer, connections=(replace(layer.connection, synapses=synapses),))
    doubled = CIRCUIT.with_layers([replace(layer, connections=layer.connections * 2)])
    lingering = CIRCUIT.with_layers([changed(layer, current_leak=3000)])
    mistakes = {
        "8 images, but labels of shape": lambda: learn(IMAGES[:8], [0, 1]),
        "integers from 0 to 1": lambda: learn(IMAGES[:1], [2]),
        "order of circuit.classes": lambda: learn(IMAGES[:1], ["a"]),
        "takes uint8 images": lambda: learn(IMAGES[:1] / 255),
        "setpoints for 2 layers": lambda: Adaptation(CIRCUIT, SETPOINTS * 2),
        "The setpoints are for": lambda: Adaptation(random_circuit(0, widths=[3]), SETPOINTS),
        "no images": lambda: measure_setpoints(CIRCUIT, IMAGES[:0]),
        "compares 5 steps": lambda: adapted(CIRCUIT, IMAGES, rule=Rule(steps=5)),
        "rate is -1": lambda: Rule(rate=-1),
        "no readout": lambda: adapted(counting, IMAGES[:1], [0]),
        "max pooling": lambda: Adaptation(CIRCUIT.with_layers([largest]), SETPOINTS, Rule()),
        "several connections": lambda: Adaptation(doubled, SETPOINTS),
        "a synaptic current": lambda: Adaptation(lingering, SETPOINTS),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(UserError, match=message):
            mistake()


def test_it_needs_neither_torch_nor_lava():
    code = "import sys, sffl_chip.plasticity; assert not {'torch', 'lava'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
