"""Data sets, users' files and arrays, as uint8 images with named classes. Imports no torch.

An *image* is any one input [frame, channel, y, x]: a picture, or a recording of events or sound.
`loading.py` takes a source through these steps:

1. `readers/` find its images and labels, and return them unchanged as `Parts`.
2. `classes.py` turns the labels into indices of classes.
3. `pictures.py` or `events.py` choose the network's `InputFormat` from the training images.
4. `conforming.py` brings images to that format, in training and at any later time.
5. `splits.py` holds the result, and sets test images aside if the source has none.

An argument `name` is always what a message calls the images, such as their file.
"""

from sffl_chip.inputs.sound import Sound
from sffl_snn.data.loading import as_images, load_data, load_test
from sffl_snn.data.readers.named import DATA_DIR, NAMES
from sffl_snn.data.splits import UNLABELLED, Data, Split

__all__ = [
    "DATA_DIR",
    "NAMES",
    "UNLABELLED",
    "Data",
    "Sound",
    "Split",
    "as_images",
    "load_data",
    "load_test",
]
