"""Film the sample with a simulated event camera, train on its events, and stream one recording.

python examples/event_camera.py [RECORDINGS]
"""

import sys

import numpy as np

import sffl_snn
from sffl_snn.data.sensors import event_camera

count = int(sys.argv[1]) if sys.argv[1:] else 2000
pictures = sffl_snn.load_data("sample").subset(count, count // 4)
train, test = (
    (
        [event_camera(image) for image in split.images[:, 0, 0]],
        np.array(split.classes)[split.labels],
    )
    for split in (pictures.train, pictures.test)
)

run = sffl_snn.train("events", (train, test), settings={"input.sensor_size": (28, 28, 2)})
milliseconds = run.circuit.encoder.time_window / 1000
for frame, accuracy in enumerate(run.accuracy_over_time(), 1):
    print(f"after {frame * milliseconds:3.0f} ms: accuracy {accuracy:.1%}")

recording, truth = test[0][0], test[1][0]
with run.stream() as stream:  # engine="lava" keeps the state in Lava's processes
    for chunk in np.array_split(recording, 4):
        print(stream.feed(chunk))
    print(stream.finish(), "and the truth is", truth)
