"""Data sets, users' files and arrays, as uint8 images with named classes. Imports no torch."""

from sffl_chip.inputs.sound import Sound
from sffl_snn.data.loading import as_images, load_data, load_test
from sffl_snn.data.named import DATA_DIR, NAMES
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
