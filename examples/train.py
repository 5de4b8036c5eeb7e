"""Trains a spiking network with few labels, sets it beside its control, and exports it.

python examples/train.py [DATA]

DATA is a data set's name or a path to your own images; by default, the bundled sample.
"""

import sys

import sffl_snn

data = sffl_snn.load_data(sys.argv[1] if sys.argv[1:] else "sample")
settings = {"readout.labels": 1000}  # the blocks see every image, and no label

run = sffl_snn.train("demo", data, settings=settings)
control = sffl_snn.train("demo", data, settings=settings | {"learning.updates": 0})
print(f"Trained blocks: {run.evaluate().accuracy:.1%}")
print(f"Untrained blocks: {control.evaluate().accuracy:.1%}")

for label, confidence in run.predict(data.test.images[:3]):
    print(f"{label} ({confidence:.0%})")
run.export("few-labels.circuit")
