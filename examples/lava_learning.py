"""A block learns from gratings, between your own source and sink in an ordinary Lava program.

python examples/lava_learning.py
"""

import numpy as np

from sffl_chip.circuit import Noise, block_layer
from sffl_chip.lava.processes import Clock, PlasticBlock  # before Lava: it mends Lava's import
from sffl_chip.plasticity import PlasticLayer, Rule, mean_activity

# isort: split
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source

STEPS, SIDE, CHANNELS = 2, 10, 12
rule = Rule(updates=150, batch=1, rate=0.1)  # one image at a time

rng = np.random.default_rng(0)
along_y, along_x, phase = rng.uniform(-1, 1, (3, rule.updates, 1, 1, 1, 1))
y, x = np.indices((SIDE, SIDE))
gratings = 12 * np.sin(along_y * y + along_x * x + np.pi * phase)
inputs = np.rint(gratings).astype(np.int8)  # [image, frame, channel, y, x]

layer = block_layer(
    weight=rng.integers(-20, 21, (CHANNELS, 1, 5, 5), np.int8),
    bias=np.full((CHANNELS, SIDE, SIDE), -300, np.int16),
    threshold=1000,
    noise=Noise(phase=1000, membrane=200),
    graded=True,
)
(setpoints,) = mean_activity([layer], inputs, STEPS)  # the rates that homeostasis will hold

# Each image is shown for two windows in a row. Lava's axes are [x, y, channel, step].
shown = np.repeat(inputs[:, 0], 2 * STEPS, axis=0).T
camera = source.RingBuffer(data=shown)
block = PlasticBlock(PlasticLayer.of(layer, setpoints, rule), Clock(STEPS))
recorder = sink.RingBuffer(shape=block.s_out.shape, buffer=STEPS)
camera.s_out.connect(block.s_in)
block.s_out.connect(recorder.a_in)

for _ in range(5):
    block.run(RunSteps(shown.shape[-1] // 5), Loihi2SimCfg(select_tag="fixed_pt"))
    learnt = block.learnt()  # learnt.layer is an ordinary layer, for any circuit
    ed_c, ed_d = learnt.interneurons.dimensionalities()
    spikes = recorder.data.get().sum()
    print(f"ED_c {ed_c:.2f}, ED_d {ed_d:.2f}; {spikes:.0f} spikes in the last window")
block.stop()
