"""Files of recordings, each read by one call to a library that is imported when it is needed."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.errors import UserError, reading
from sffl_chip.inputs.pictures import Picture
from sffl_chip.inputs.sound import Sound


def _numpy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _table(path: Path) -> np.ndarray:
    import pandas

    text = io.StringIO(path.read_text("utf-8-sig").lstrip("# "))  # as np.savetxt starts a header
    table = pandas.read_csv(text, sep=None, engine="python", skipinitialspace=True)
    return table.dropna(how="all").rename(columns=str.strip).to_records(index=False)


def _sound(path: Path) -> Sound:
    import soundfile

    with path.open("rb") as file:
        return Sound(*soundfile.read(file))


def _n_mnist(path: Path) -> np.ndarray:
    import tonic

    if path.stat().st_size % 5:
        raise ValueError("N-MNIST's format has five bytes for each event")
    return tonic.io.read_mnist_file(str(path), tonic.io.events_struct)


def _aedat4(path: Path) -> np.ndarray:
    import tonic

    return tonic.io.read_aedat4(str(path))


_READERS: dict[str, Callable[[Path], np.ndarray | Sound]] = {
    ".npy": _numpy,
    **dict.fromkeys((".csv", ".tsv", ".txt"), _table),
    **dict.fromkeys((".wav", ".flac", ".ogg", ".mp3"), _sound),
    **dict.fromkeys((".bin", ".bs2"), _n_mnist),
    ".aedat4": _aedat4,
}


def is_recording_file(path: Any) -> bool:
    return isinstance(path, str | Path) and Path(path).suffix.lower() in _READERS


def load_recording(given: Any) -> np.ndarray | Sound:
    """From a file, an array, a tensor or a DataFrame. Nothing is ever unpickled."""
    if not isinstance(given, Picture):
        if hasattr(given, "to_records") and isinstance(given.columns[0], str):
            return given.to_records(index=False)
        return given if isinstance(given, Sound) else as_array(given)
    if not is_recording_file(given):
        raise UserError(
            f"The network takes events or sound, and {given} has none. Give it arrays, or files "
            f"that end in {', '.join(_READERS)}."
        )
    path = Path(str(given)).expanduser()
    with reading(given):
        try:
            return _READERS[path.suffix.lower()](path)
        except ModuleNotFoundError as error:
            raise UserError(f"Reading {given} needs `pip install {error.name}`.") from error
        except OSError:
            raise
        except Exception as error:  # each library has errors of its own
            raise UserError(f"{given} is not a whole {path.suffix} file ({error}).") from error


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a torch tensor; NumPy has no bfloat16
        value = value.detach().cpu().to_dense()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)  # SciPy's sparse
