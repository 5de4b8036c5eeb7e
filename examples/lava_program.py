"""Wires a circuit between your own source and sink, in an ordinary Lava program.

python examples/lava_program.py FILE [IMAGE...]

FILE comes from `sffl-snn export`. Without images, it classifies three of random pixels.
"""

import sys

import numpy as np

from sffl_chip.circuit import load_circuit
from sffl_chip.images import read_images
from sffl_chip.lava.processes import CircuitProcess  # before Lava: it mends Lava's import
from sffl_chip.lava.stimulus import input_windows, noise_keys

# isort: split
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source

circuit, paths = load_circuit(sys.argv[1]), sys.argv[2:]
if paths:
    images = read_images(paths, circuit.encoder.format)
else:
    images = np.random.default_rng(0).integers(0, 256, (3, *circuit.encoder.shape), np.uint8)

keys = noise_keys(circuit, images, seed=0, trials=1)  # [image, trial]
shown = np.concatenate(list(input_windows(circuit, images, keys)))  # [step, x, y, channel]

network = CircuitProcess(circuit, keys.ravel())
steps = len(shown) + network.latency
camera = source.RingBuffer(data=np.moveaxis(shown, 0, -1))  # Lava has time on the last axis
recorder = sink.RingBuffer(shape=network.a_out.shape, buffer=steps)
camera.s_out.connect(network.s_in)
network.a_out.connect(recorder.a_in)

network.run(RunSteps(steps), Loihi2SimCfg(select_tag="fixed_pt"))
recorded = recorder.data.get().T[network.latency :]  # [step, class]
network.stop()

sums = recorded.reshape(1, len(images), circuit.steps, -1).sum(axis=2)  # [trial, image, class]
for scores in circuit.readout.scores(sums, circuit.steps):
    print(f"{circuit.classes[scores.argmax()]}\t{scores.max():.6f}")
