import json
import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from circuits import chain, changed, random_circuit, random_images
from graphs import random_graph, random_stimulus
from netlists import circuit_of
from sffl_chip.budget import LOIHI_1, LOIHI_2, Activity, ActivityMeter, Chip, estimate, load_chip
from sffl_chip.budget.chips import Latency
from sffl_chip.circuit import Noise, PixelEncoder, Readout, block_layer, save_circuit
from sffl_chip.errors import UserError
from sffl_chip.graph import Reference
from sffl_chip.graph.outputs import assign_parts
from sffl_chip.inputs.format import InputFormat

ROOT = Path(__file__).parents[3]
PROFILE = """\
name = "Tiny"
cores = 4
neurons_per_core = 16
bytes_per_core = 40
bytes_per_neuron = 2
shares_kernels = true
weight_bits = 6
spike_bits = 8
state_bits = 20

[energy]
synaptic_event_pj = 2
neuron_update_pj = 10.0
source = "our data sheet"
"""


def uniform_circuit(side, widths, kernels, classes):
    """Grey images, every weight 1 but one of 127 in each layer, and a readout of every layer."""
    encoder = PixelEncoder(
        InputFormat((1, 1, side, side)), np.zeros(1, np.uint8), np.ones((1,) * 4, np.int16), 1.0
    )
    layers, taps, channels = [], {}, 1
    for index, (out, size) in enumerate(zip(widths, kernels, strict=True)):
        weight = np.ones((out, channels, size, size), np.int8)
        weight.flat[0] = 127
        bias = np.full((out, side, side), -8, np.int16)
        layers.append(block_layer(weight, bias, 100, graded=not layers))
        taps[index] = np.full((classes, out, 1, 1), 100, np.int8)
        taps[index].flat[0] = 99
        channels, side, _ = layers[-1].output_shape
    return chain(encoder, layers, taps, Readout(np.ones(classes), np.zeros(classes)), 16)


@pytest.fixture
def small():
    return replace(uniform_circuit(4, [2, 3], [3, 3], classes=2), trials=2)


@pytest.fixture
def activity():
    counts = np.full((2, 2, 2), 3.0), np.ones((3, 1, 1))
    return Activity(np.full((1, 4, 4), 16.0), (30.0, 5.0), counts, trials=2)


@pytest.fixture
def tiny(tmp_path):
    (tmp_path / "tiny.toml").write_text(PROFILE, encoding="utf-8-sig")
    return load_chip(tmp_path / "tiny.toml")


def test_demands_worked_by_hand(small, activity):
    first, second, readout = estimate(small, [], activity).stages
    assert (first.neurons, first.pooling_neurons, first.weights) == (32, 8, 18)
    assert (first.synapses, second.synapses, readout.synapses) == (2 * 10**2, 6 * 4**2, 2 * 11)
    assert (first.clipped_weights, first.weight_bits, first.bias_bits) == (1, 8, 4)
    assert first.state_bits == 20  # 31 · (127 + 8) · 64 lies between 2^18 and 2^19
    assert first.headroom_bits == pytest.approx(23 - np.log2(31 * 135 * 64))
    assert (first.spikes, first.pooling_events, first.input_macs) == (60, 60, 2 * 16 * 200)
    assert (second.synaptic_events, readout.synaptic_events) == (2 * 3 * 96, 2 * 2 * 27)


def test_a_users_chip_worked_by_hand(small, activity, tiny):
    (fit,) = estimate(small, [tiny], activity).chips
    # Layer 1: two 9-byte kernels leave room for 2×2 positions of both channels, so 4 cores.
    # Layer 2: one 18-byte kernel and its 4 neurons on each of 3 cores. Each pool takes 1.
    assert fit.cores == (4 + 1, 3 + 1, 1)
    assert fit.synapse_bytes == (4 * 18 + 2, 3 * 18 + 3, 10)  # a pooling kernel is four 2-bit ones
    assert fit.microseconds is None
    assert fit.broken_limits == (
        "The circuit needs 10 cores; the limit is 4.",
        "Layer 1 needs 8 weight bits; the limit is 6.",
        "Layer 2 needs 8 weight bits; the limit is 6.",
        "Readout needs 8 weight bits; the limit is 6.",
    )
    events, updates = 6400 + 60 + 576 + 10 + 108, (32 + 8 + 12 + 3 + 4) * 16 * 2
    assert fit.microjoules == pytest.approx((2 * events + 10 * updates) / 1e6)


@pytest.mark.parametrize(
    ("change", "limit"),
    [
        ({"bytes_per_core": 19}, "Layer 2 needs 20 bytes on one core for a single neuron"),
        ({"state_bits": 19}, "Layer 1 needs 20 state bits"),
        ({"bias_bits": 3}, "Layer 2 needs 4 bias bits"),
    ],
)
def test_each_broken_limit_is_named(small, tiny, change, limit):
    assert limit in str(estimate(small, [tiny.model_copy(update=change)]))


def test_a_graded_input_fits_loihi_2_but_not_loihi_1():
    circuit = uniform_circuit(28, [32, 128, 256], [5, 3, 3], classes=10)
    first, second = estimate(circuit, [LOIHI_1, LOIHI_2]).chips
    assert second.fits and sum(second.cores) >= 79_360 / LOIHI_2.neurons_per_core
    assert first.broken_limits == ("The graded input needs 6 bits a spike; the limit is 1.",)


def test_loihi_2_takes_16_bits_of_input_and_windows_that_are_a_power_of_two(small):
    def broken(noise, steps):
        layers = replace(small.layers[0], noise=Noise(membrane=noise)), small.layers[1]
        circuit = small.with_layers(layers).with_steps(steps)
        return estimate(circuit, [LOIHI_2]).chips[0].broken_limits

    assert broken(32_767 - 31 * 135, 8) == ()
    assert broken(32_768 - 31 * 135, 12) == (
        "Layer 1 needs 17 bits for a neuron's input; the limit is 16.",
        "The window has 12 steps; it must be a power of two.",
    )


def test_no_spikes_can_take_a_part_of_the_readout_past_16_bits():
    weight = np.random.default_rng(0).integers(-128, 128, (3, 9000), np.int8)
    weight[0], weight[1] = -128, 127
    parts = assign_parts(weight)
    for row, own in zip(weight.astype(int), parts, strict=True):
        assert np.bincount(own, row.clip(min=0)).max() < 2**15
        assert np.bincount(own, row.clip(max=0)).min() > -(2**15)
    assert parts.max() + 1 == 36  # 255 weights of −128 fill a part
    circuit = uniform_circuit(28, [32], [3], classes=10)  # 6,272 weights of 100 for each class
    assert estimate(circuit).stages[-1].neurons == 10 * 20


def test_the_table_and_the_json_agree(small, activity):
    budget = estimate(small, activity=activity)
    data, rows = json.loads(json.dumps(budget.to_dict())), str(budget).splitlines()
    assert rows[1].split() == ["Neurons", "32", "12", "4", "48"]
    assert [stage["neurons"] for stage in data["stages"]] == [32, 12, 4]
    assert [chip["fits"] for chip in data["chips"]] == [False, True]
    assert "Energy, an estimate" in str(budget) and "Davies" in str(budget)
    assert data["chips"][1]["estimated_microjoules_per_image"] is None
    assert [chip["estimated_microseconds_per_image"] > 0 for chip in data["chips"]] == [True, True]
    assert "Latency, an estimate" in str(budget) and "second-hand" in str(budget)
    assert "µs" not in str(estimate(small))
    assert "/ image" not in str(estimate(small)) and "µJ" not in str(estimate(small))


def test_figures_are_for_the_trials_really_used(small, activity):
    both = estimate(small, [LOIHI_1], activity)
    fewer = estimate(small, [LOIHI_1], replace(activity, trials=1.25))
    assert fewer.to_dict()["trials"] == 1.25 and "16 × 1.25" in str(fewer)
    assert fewer.stages[0].spikes == 1.25 * 30
    assert fewer.chips[0].microjoules == pytest.approx(both.chips[0].microjoules * 1.25 / 2)
    assert fewer.chips[0].microseconds == pytest.approx(both.chips[0].microseconds * 1.25 / 2)


@pytest.mark.parametrize("seed", range(24))
def test_any_graph_has_an_estimate(seed):
    graph = random_graph(seed)
    meter = ActivityMeter(graph)
    stimulus = random_stimulus(graph, seed)
    meter.add(stimulus, Reference().read(graph.reading(meter.outputs), stimulus))
    for fit in estimate(circuit_of(graph, steps=9), activity=meter.activity).chips:
        assert sum(fit.cores) >= len(graph.layers) and fit.microseconds > 9 * 0.6


def test_the_page_on_chips_runs(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "chips.md").read_text("utf-8")
    circuit = replace(random_circuit(0, widths=[4, 6]), trials=3)
    monkeypatch.chdir(tmp_path)
    save_circuit(circuit, Path("mnist.circuit"))
    names = {"images": random_images(circuit, 4)}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    assert names["meter"].activity.trials == 3 and names["fit"].microjoules > 0
    assert not np.array_equal(names["chip"].layers[1].weight, circuit.layers[1].weight)

    Path("ours.toml").write_text(*re.findall(r"```toml\n(.*?)```", page, re.DOTALL))
    assert load_chip("ours.toml").longest_delay == 15
    keys = {*Chip.model_fields, *Latency.model_fields} - {"name"}
    assert keys <= set(re.findall(r"`(\w+)`", page))


def test_the_check_against_sanafe_lists_the_synapses_that_we_count():
    tool = runpy.run_path(str(ROOT / "tools" / "check_against_sanafe.py"))
    example = tool["EXAMPLES"][-1]
    rng = np.random.default_rng(0)
    circuit = tool["random_circuit"](example, rng)
    _, fit = tool["our_estimate"](circuit, tool["random_spikes"](example, rng))
    listed = [len(list(tool["each_synapse"](layer.connection))) for layer in circuit.layers]
    assert listed == [stage.synapses for stage in estimate(circuit, []).stages[:-1]]
    page = (ROOT / "docs" / "chips.md").read_text("utf-8")
    (row,) = (line for line in page.splitlines() if line.startswith(f"| {example.name} |"))
    assert f"| {fit.microjoules:.3g} |" in row and f"| {fit.microseconds:.0f} |" in row


def test_what_lava_would_refuse_is_reported(small):
    last = changed(small.layers[1], threshold=2**17, noise=Noise(delay=1))
    budget = estimate(small.with_layers([small.layers[0], last]))
    assert "threshold is 131072" in budget.refusals[0] and "jitter" in budget.refusals[1]
    assert budget.stages[1].headroom_bits < 0 and not budget.chips[1].fits


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PROFILE.replace("cores = 4", "cores = 0"), "cores: Input should be greater than 0"),
        (PROFILE.replace("state_bits", "stat_bits"), "stat_bits: Extra inputs"),
        ("name: Tiny", "is not TOML"),
        (None, "Cannot read"),
    ],
)
def test_a_bad_profile_names_its_fault(tmp_path, text, message):
    if text:
        (tmp_path / "chip.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_chip(tmp_path / "chip.toml")
