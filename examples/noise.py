"""Measures how variable a trained network's spikes are, and what more trials buy back.

python examples/noise.py [RUN]

Without a run's folder, it trains the demo's network first.
"""

import sys

import sffl_snn
from sffl_snn import analysis

run = sffl_snn.load(sys.argv[1]) if sys.argv[1:] else sffl_snn.train("demo", "sample")
test = run.test_images().subset(300)

print("membrane noise  Fano factor  1 trial  4 trials")
for level in (0.0, 0.1, 0.4):  # standard deviations, in thresholds
    noisy = run.with_settings({"test.noise.membrane": level})
    recording = noisy.record(test.images[:4], block=1, trials=20)
    fano = analysis.fano_factors(recording.spikes.sum("step")).mean()
    one, four = (noisy.evaluate(test, trials=n, progress=False).accuracy for n in (1, 4))
    print(f"{level:14.1f}  {fano:11.2f}  {one:7.1%}  {four:8.1%}")
