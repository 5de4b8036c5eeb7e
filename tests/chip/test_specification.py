"""An executor written from docs/circuit.md alone. It reads the file, and uses none of our code."""

import json
import zlib
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open

import circuits
from sffl_chip.circuit import execute, save_circuit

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


def pool(layer, kind, signal):
    if (part := layer.get("pooling", {"kind": None}))["kind"] != kind:
        return signal
    seen = list(slide(part, part["size"], signal, -(2**40) * (kind == "max_current")).values())
    return np.sum(seen, 0) if kind == "sum" else np.max(seen, 0)


def step_layer(layer, arrays, state, signal, key, t):
    def bits(source, like, step=t):
        own = absorb(absorb(key, SOURCES.index(source)), step)
        numbers = np.arange(like.size).reshape(like.shape)
        return own + 0 * numbers if source == "shared" else own ^ absorb(0, numbers)

    def centred(source):
        return draw(bits(source, current), 2 * s[source] + 1) - s[source]

    s, synapses, neurons = (
        dict.fromkeys(SOURCES, 0) | layer["noise"],
        layer["synapses"],
        layer["neurons"],
    )
    signal = signal * (draw(bits("dropout", signal, 0), 32768) >= s["dropout"])
    if q := s["quantum"]:
        limit = layer["input"].get("limit", 31 if layer["input"]["kind"] == "graded" else 1)
        signal = (q * ((signal + draw(bits("quantum", signal), q)) // q)).clip(-limit, limit)
    weight = arrays[synapses["weight"]["array"]]
    seen = slide(synapses, weight.shape[2:], signal, 0)
    total = sum(np.tensordot(weight[:, :, i, j], seen[i, j], 1) for i, j in seen)
    current = pool(layer, "max_current", total // 2 ** synapses.get("shift", 0))

    noise = centred("membrane") + centred("shared") + bell(bits("gaussian", current), s["gaussian"])
    noise += draw(bits("phase", current), s["phase"]) * (t == 0)
    theta = (
        arrays[neurons["thresholds"]["array"]] if "thresholds" in neurons else neurons["threshold"]
    )
    reset, (v, spike, late) = neurons.get("reset", "zero"), state
    v = np.trunc(v * (4096 - neurons.get("leak", 0)) / 4096).astype(int)
    v = v - 64 * theta * spike * (reset == "subtract_delayed")
    v = (v + 64 * (current + arrays[neurons["bias"]["array"]] + noise)).clip(1 - 2**23, 2**23 - 1)
    spike = (v > 64 * (theta + centred("threshold"))).astype(int)
    v = v - spike * {"zero": v, "subtract": 64 * theta, "subtract_delayed": 0}[reset]

    sent = pool(layer, "or", spike)
    sent = sent * (draw(bits("failure", sent), 32768) >= s["failure"])
    held = sent * (draw(bits("delay", sent), 32768) < s["delay"])
    return (v, spike, held), pool(layer, "sum", sent - held | late)


def one_trial(header, arrays, inputs, seed, trial):
    layers, readout, steps = header["layers"], header["readout"], header["steps"]
    taken, classes, key = layers[0]["input"], len(header["classes"]), 0
    checksum = zlib.crc32(
        (inputs[:1] if taken["kind"] == "events" else inputs).astype("i1").tobytes()
    )
    for value in (seed >> 32, seed & WORD, checksum, trial):
        key = absorb(key, value)
    states, sums = [(0, 0, 0)] * len(layers), 0
    for t in range(steps):
        frame, outputs = t * len(inputs) // steps, []
        delays = taken.get("delays", [0])
        signal = np.concatenate([inputs[max(frame - d, 0)] * (frame >= d) for d in delays])
        for n, layer in enumerate(layers):
            states[n], signal = step_layer(layer, arrays, states[n], signal, absorb(key, n), t)
            outputs.append(signal)
        if readout["kind"] == "counts":
            sums = sums + signal.ravel()
        for n, source in enumerate(readout.get("layers", ())):
            first = classes * (sum(start <= frame for start in readout.get("bins", [0])) - 1)
            weight, output = arrays[f"readout.{n}.weight"][first : first + classes], outputs[source]
            y, x = (
                np.arange(h) * g // h
                for h, g in zip(output.shape[1:], weight.shape[2:], strict=True)
            )
            sums = sums + np.tensordot(weight[:, :, y[:, None], x], output, 3)
    if readout["kind"] == "counts":
        return sums
    y = sums * (arrays["readout.scale"] / steps) + arrays["readout.bias"]
    return y**2 if readout["score"] == "square" else y


def scores_by_the_page(path, image, seed):
    with safe_open(path, "np") as file:
        header = json.loads(file.metadata()["header"])
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    arrays = {name: a if a.dtype.kind == "f" else a.astype(int) for name, a in arrays.items()}
    inputs = encode(header["encoder"], arrays["encoder.mean"], arrays["encoder.kernel"], image)
    trials = [one_trial(header, arrays, inputs, seed, trial) for trial in range(header["trials"])]
    return np.mean(trials, 0)


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("kind", ["random_circuit", "random_parts", "random_event_circuit"])
def test_the_page_gives_our_exact_scores(kind, seed, tmp_path):
    circuit = replace(getattr(circuits, kind)(seed), trials=2)
    if kind == "random_circuit":
        channels = circuit.encoder.shape[1]
        kernel = np.random.default_rng(seed).integers(-9, 10, (channels, channels, 5, 5), np.int16)
        encoder = replace(circuit.encoder, kernel=kernel, scale=0.02, tail=0.5, damping=1e-5)
        circuit = replace(circuit, encoder=encoder)
    make = circuits.random_recordings if "event" in kind else circuits.random_images
    images = make(circuit, 2)[1:]
    save_circuit(circuit, tmp_path / "circuit")
    sums = execute(circuit, images, seed=2**33 + 5).sums
    found = scores_by_the_page(tmp_path / "circuit", images[0], 2**33 + 5)
    assert found.tolist() == circuit.readout.scores(sums, circuit.steps)[0].tolist()
