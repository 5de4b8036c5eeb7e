"""An executor written from docs/circuit.md alone. It reads the file, and uses none of our code."""

import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open

import circuits
from graphs import assert_same_results, random_graph, random_stimulus
from sffl_chip.circuit import Circuit, Decoder, EventEncoder, execute, save_circuit
from sffl_chip.circuit.file import pack
from sffl_chip.graph import Reference, present
from sffl_chip.inputs.format import InputFormat
from sffl_chip.storage import save_arrays

WORD = 2**32 - 1
SOURCES = "phase membrane shared threshold failure delay quantum dropout gaussian".split()  # noqa: SIM905


def mix(b):
    b = b * 0x7FEB352D & WORD
    return (b ^ b >> 15) * 0x846CA68B & WORD


def absorb(k, a):
    b = (k + 0x9E3779B9 & WORD) ^ a
    b = mix(b ^ b >> 16)
    return b ^ b >> 16


def draw(b, s):
    return (mix(b) >> 17) * s >> 15


def bell(b, s):
    total = 0
    for _ in range(2):
        b = mix(b + 0x9E3779B9 & WORD)
        b = b ^ b >> 16
        total = total + sum(b >> place & 255 for place in (0, 8, 16, 24))
    return ((total - 1020) * s + 512) // 1024


def encode(settings, mean, kernel, p):
    level = np.ceil(p * settings["scale"])
    if kernel.size:
        r, (height, width) = kernel.shape[-1] // 2, p.shape[2:]
        p = np.pad(p - mean[:, None, None], [(0, 0), (0, 0), (r, r), (r, r)], "symmetric")
        f = sum(
            np.einsum("oc,fcyx->foyx", kernel[:, :, i, j], p[..., i : i + height, j : j + width])
            for i, j in np.ndindex(kernel.shape[2:])
        )
        contrast = abs(f).sum((1, 2, 3), keepdims=True)
        level = f * (settings["scale"] / (1 + settings.get("damping", 0) * contrast))
    near, limit = level.clip(-16, 16), settings["limit"]
    return np.round(near + (level - near) * settings["tail"]).clip(-limit, limit).astype(int)


def slide(part, size, signal, outside):
    """What each output sees at each place (i, j) of its window."""
    stride, padding = part.get("stride", (1, 1)), part.get("padding", (0, 0))
    signal = np.pad(signal, [(0, 0), *((p, p) for p in padding)], constant_values=outside)
    rows, columns = (
        np.arange((side - k) // s + 1) * s
        for side, k, s in zip(signal.shape[1:], size, stride, strict=True)
    )
    return {(i, j): signal[:, rows[:, None] + i, columns + j] for i, j in np.ndindex(*size)}


def pool(owner, kind, signal):
    if (part := owner.get("pooling", {"kind": None}))["kind"] != kind:
        return signal
    seen = list(slide(part, part["size"], signal, -(2**40) * (kind == "max")).values())
    return np.sum(seen, 0) if kind == "sum" else np.max(seen, 0)


def bits(key, source, step, like):
    own = absorb(absorb(key, SOURCES.index(source)), step)
    numbers = np.arange(like.size).reshape(like.shape)
    return own + 0 * numbers if source == "shared" else own ^ absorb(0, numbers)


def current_of(synapses, signal):
    weight = synapses["weight"]
    groups = synapses.get("channels", [np.arange(len(signal))])
    sums = []
    for own, channels in zip(np.split(weight, len(groups)), groups, strict=True):
        seen = slide(synapses, weight.shape[2:], signal[channels], 0)
        sums.append(sum(np.tensordot(own[:, :, i, j], seen[i, j], 1) for i, j in seen))
    shifted = np.floor(np.concatenate(sums) / 2.0 ** synapses.get("shift", 0))
    return pool(synapses, "max", shifted.astype(int))


def step_layer(layer, before, current, key, t):
    def centred(source):
        return draw(bits(key, source, t, current), 2 * s[source] + 1) - s[source]

    def leaked(value, leak):
        return np.trunc(value * (4096 - leak) / 4096).astype(int)

    s, neurons = dict.fromkeys(SOURCES, 0) | layer["noise"], layer["neurons"]
    noise = (
        centred("membrane")
        + centred("shared")
        + bell(bits(key, "gaussian", t, current), s["gaussian"])
    )
    noise += draw(bits(key, "phase", t, current), s["phase"]) * (t == 0)
    theta = neurons.get("thresholds", neurons["threshold"]) if "threshold" in neurons else 2**30
    reset, v = neurons.get("reset", "zero"), before["v"]
    u = leaked(before["u"], neurons.get("current_leak", 4096))
    u = u + 64 * (current + neurons.get("current_bias", 0) + noise)
    u = (u + 2**23 - 1) % 2**24 - (2**23 - 1)
    owed = v > 64 * theta if reset == "subtract_ahead" else before["spikes"]
    v = leaked(v, neurons.get("leak", 0)) + u + 64 * neurons["bias"]
    v = v - owed * {
        "subtract_delayed": 64 * theta,
        "subtract_ahead": 64 * theta,
        "zero_delayed": v,
    }.get(reset, 0)
    v = potential = v.clip(1 - 2**23, 2**23 - 1)
    spike = (v > 64 * (theta + centred("threshold"))).astype(int)
    v = v - spike * {"zero": v, "subtract": 64 * theta, "subtract_ahead": 64 * theta}.get(reset, 0)
    v = v + owed * 64 * theta * (reset == "subtract_ahead")

    sent = pool(layer, "or", spike)
    sent = sent * (draw(bits(key, "failure", t, sent), 32768) >= s["failure"])
    held = sent * (draw(bits(key, "delay", t, sent), 32768) < s["delay"])
    sent = pool(layer, "sum", sent - held | before["held"])
    return {"u": u, "v": v, "held": held, "spikes": spike, "potential": potential, "sent": sent}


def shown(graph, inputs, key, t, steps):
    taken, frame, s = graph["input"], t * len(inputs) // steps, graph["layers"][0]["noise"]
    signal = np.concatenate(
        [inputs[max(frame - d, 0)] * (frame >= d) for d in taken.get("delays", [0])]
    )
    signal = signal * (draw(bits(key, "dropout", 0, signal), 32768) >= s.get("dropout", 0))
    if q := s.get("quantum"):
        limit = taken.get("limit", 31 if taken["part"] == "graded" else 1)
        signal = (q * ((signal + draw(bits(key, "quantum", t, signal), q)) // q)).clip(
            -limit, limit
        )
    return signal


def read(output, history):
    values = np.array([step[output["layer"]][output.get("quantity", "sent")] for step in history])
    starts, over, weight = (
        output.get("starts", [0]),
        output.get("over", "sum"),
        output.get("weight"),
    )
    bins = np.array([sum(start <= t for start in starts) - 1 for t in range(len(values))])
    if over == "total":
        return values.sum()
    if grid := output.get("grid") or (weight is not None and weight.shape[2:]):
        y, x = (
            np.eye(g, dtype=int)[np.arange(h) * g // h]
            for h, g in zip(values.shape[2:], grid, strict=True)
        )
        values = y.T @ values @ x
    if weight is not None:
        own = weight.reshape(len(starts), -1, *weight.shape[1:])[bins]
        values = np.einsum("trcyx,tcyx->tr", own, values)
    if over == "sum":
        return np.array([values[bins == each].sum(0) for each in range(len(starts))])
    return {"each": values, "max": values.max(0)[None], "last": values[-1:]}[over]


def window(graph, inputs, key, steps):
    """Each output's result."""
    history = [
        {n: dict.fromkeys(["u", "v", "held", "spikes"], 0) for n in range(len(graph["layers"]))}
    ]
    for t in range(steps):
        history.append({-1: {"sent": shown(graph, inputs, absorb(key, 0), t, steps)}})
        for n, layer in enumerate(graph["layers"]):
            current = 0 * layer["neurons"]["bias"]
            for each in layer["connections"]:
                if (delay := each.get("delay", 0)) <= t:
                    source = history[-1 - delay][each["source"]]
                    current += current_of(
                        each["synapses"], source["spikes" if each["source"] == n else "sent"]
                    )
            history[-1][n] = step_layer(layer, history[-2][n], current, absorb(key, n), t)
    return [read(output, history[1:]) for output in graph["outputs"]]


def one_trial(header, inputs, seed, trial):
    graph, readout, steps, key = header["graph"], header["readout"], header["steps"], 0
    hashed = inputs[:1] if graph["input"]["part"] == "events" else inputs
    for value in (seed >> 32, seed & WORD, zlib.crc32(hashed.astype("i1").tobytes()), trial):
        key = absorb(key, value)
    sums = sum(result.sum(0).ravel() for result in window(graph, inputs, key, steps))
    if readout["part"] == "counts":
        return sums
    y = sums * (readout["scale"] / steps) + readout["bias"]
    return y**2 if readout.get("score", "square") == "square" else y


def opened(path):
    with safe_open(path, "np") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        arrays = {name: a if a.dtype.kind == "f" else a.astype(int) for name, a in arrays.items()}
        text = file.metadata()["header"]
    return json.loads(text, object_hook=lambda o: arrays[o["array"]] if "array" in o else o), arrays


def look_at(inputs, dy, dx, mirrored):
    def places(size, shift):
        moved = np.arange(size) + shift
        return np.where(moved < 0, -1 - moved, np.minimum(moved, 2 * size - 1 - moved))

    moved = inputs[..., places(inputs.shape[2], dy)[:, None], places(inputs.shape[3], dx)]
    return moved[..., ::-1] if mirrored else moved


def scores_by_the_page(path, image, seed):
    header, arrays = opened(path)
    inputs = encode(header["encoder"], arrays["encoder.mean"], arrays["encoder.kernel"], image)
    looks = header["encoder"].get("looks") or [(0, 0, False)]
    trials = [
        one_trial(header, look_at(inputs, *looks[trial % len(looks)]), seed, trial)
        for trial in range(header["trials"])
    ]
    return np.mean(trials, 0)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["random_circuit", "random_parts", "random_event_circuit"])
def test_the_page_gives_our_exact_scores(kind, seed, tmp_path):
    circuit = replace(getattr(circuits, kind)(seed), trials=2)
    if kind == "random_circuit":
        channels = circuit.encoder.shape[1]
        kernel = np.random.default_rng(seed).integers(-9, 10, (channels, channels, 5, 5), np.int16)
        encoder = replace(circuit.encoder, kernel=kernel, scale=0.02, tail=0.5, damping=1e-5)
        encoder = replace(encoder, looks=((1, -2, True), (-1, 0, False))[: seed % 3])
        circuit = replace(circuit, encoder=encoder, trials=3)
    make = circuits.random_recordings if "event" in kind else circuits.random_images
    images = make(circuit, 2)[1:]
    save_circuit(circuit, tmp_path / "circuit")
    sums = execute(circuit, images, seed=2**33 + 5).sums
    found = scores_by_the_page(tmp_path / "circuit", images[0], 2**33 + 5)
    assert found.tolist() == circuit.readout.scores(sums, circuit.steps)[0].tolist()


@pytest.mark.parametrize("seed", range(40))
def test_the_page_gives_every_output_of_a_graph(seed, tmp_path):
    graph = random_graph(seed)
    encoder = EventEncoder(InputFormat((1, *graph.input.shape)), 1.0, 1)
    save_arrays(tmp_path / "file", "circuit", 3, *pack(Circuit(encoder, graph, Decoder(), (), 9)))
    inputs = random_stimulus(graph, seed).frames[1:2, :3]
    stimulus = present(graph, inputs, 9, keys=np.array([[77]], np.uint32))
    found = window(opened(tmp_path / "file")[0]["graph"], inputs[0].astype(int), 77, 9)
    assert_same_results([each[None] for each in found], Reference().read(graph, stimulus))
