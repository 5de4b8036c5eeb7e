"""Which files hold recordings, and their readers. A library is imported when a file needs it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os.path import splitext
from pathlib import Path
from typing import Any

import numpy as np

from sffl_chip.errors import UserError, reading
from sffl_chip.inputs.pictures import Picture
from sffl_chip.inputs.sound import Sound

_N_MNIST_OVERFLOW_ROW = 240  # an event here is none: it says that the clock has overflowed
_N_MNIST_OVERFLOW_TIME = 2**13  # µs


def _read_numpy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _read_event_list(path: Path) -> np.ndarray:
    from sffl_chip.inputs.event_lists import read_event_list

    return read_event_list(path)


def _read_sound(path: Path) -> Sound:
    from sffl_chip.inputs.sound_files import read_sound

    return read_sound(path)


def _read_n_mnist(path: Path) -> np.ndarray:
    """An event has a byte for x, one for y, a bit for its polarity and 23 bits for its time.

    Tonic reads these too, but importing it loads torch, which takes longer than 1,000 files do.
    """
    content = np.frombuffer(path.read_bytes(), np.uint8)
    if len(content) % 5:
        raise ValueError("N-MNIST's format has five bytes for each event")
    x, y, high, middle, low = content.reshape(-1, 5).T.astype(np.int32)
    is_overflow = y == _N_MNIST_OVERFLOW_ROW
    times = (high & 127) << 16 | middle << 8 | low
    times = times + _N_MNIST_OVERFLOW_TIME * is_overflow.cumsum()
    events = np.rec.fromarrays([x, y, times, high >> 7], names="x,y,t,p", formats="i2,i2,i8,?")
    return np.asarray(events).compress(~is_overflow)


def _read_aedat4(path: Path) -> np.ndarray:
    import tonic

    return tonic.io.read_aedat4(str(path))


_READERS: dict[str, Callable[[Path], np.ndarray | Sound]] = {
    ".npy": _read_numpy,
    **dict.fromkeys((".csv", ".tsv", ".txt"), _read_event_list),
    **dict.fromkeys((".wav", ".flac", ".ogg", ".mp3"), _read_sound),
    **dict.fromkeys((".bin", ".bs2"), _read_n_mnist),
    ".aedat4": _read_aedat4,
}
_ADVICE_ON_OTHER_FORMATS = {
    **dict.fromkeys(
        (".aedat", ".aedat2", ".aedat3", ".dat", ".raw", ".es", ".h5", ".hdf5", ".mat", ".bag"),
        "Read the events with Tonic or the sensor's own library, and give the arrays, or save "
        "each recording as .npy.",
    ),
    **dict.fromkeys(
        (".aac", ".aif", ".aiff", ".amr", ".au", ".caf", ".m4a", ".opus", ".sph", ".webm", ".wma"),
        "Convert the sound to .wav or .flac.",
    ),
}


def is_recording_file(path: Any) -> bool:
    """Whether this is a path with the suffix of a recording that can be read."""
    return _suffix(path) in _READERS


def check_format_is_read(path: Any) -> None:
    """Refuse, by the name of its format, a recording for which there is no reader."""
    suffix = _suffix(path)
    if advice := _ADVICE_ON_OTHER_FORMATS.get(suffix):
        raise UserError(f"{path} cannot be read: there is no reader for {suffix} files. {advice}")


def _suffix(path: Any) -> str:
    """Without making a `Path`, which takes long beside reading a short recording."""
    return splitext(path)[1].lower() if isinstance(path, str | Path) else ""  # noqa: PTH122


def load_recording(given: Any) -> np.ndarray | Sound:
    """Raw events, frames or a sound, from a file, an array, a tensor or a DataFrame.

    Nothing is ever unpickled.
    """
    if isinstance(given, Sound):
        return given
    if isinstance(given, Picture):
        return _read_file(given)
    if hasattr(given, "to_records") and isinstance(given.columns[0], str):
        return given.to_records(index=False)
    return as_array(given)


def _read_file(given: Picture) -> np.ndarray | Sound:
    reader = _READERS.get(_suffix(given))
    if reader is None or not isinstance(given, str | Path):
        check_format_is_read(given)
        raise UserError(
            f"The network takes events or sound, and {given} has none. Give it arrays, or files "
            f"that end in {', '.join(_READERS)}."
        )
    with _explained(given):
        return reader(Path(given).expanduser())


def load_in_chunks(given: Any) -> Iterator[np.ndarray | Sound]:
    """As `load_recording`, but a sound file is read a part at a time."""
    if _READERS.get(_suffix(given)) is not _read_sound:
        yield load_recording(given)
        return
    with _explained(given):
        from sffl_chip.inputs.sound_files import sound_blocks

        yield from sound_blocks(Path(given).expanduser())


@contextmanager
def _explained(path: str | Path) -> Iterator[None]:
    """Turns a reader's errors into messages that name the file."""
    with reading(path):
        try:
            yield
        except ModuleNotFoundError as error:
            raise UserError(f"Reading {path} needs `pip install {error.name}`.") from error
        except (OSError, UserError):
            raise
        except Exception as error:  # each library has errors of its own
            raise UserError(f"{path} is not a whole {_suffix(path)} file ({error}).") from error


def as_array(value: Any) -> np.ndarray:
    """A dense NumPy array from a torch tensor, a sparse matrix or whatever NumPy takes."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        if value.is_floating_point():
            value = value.float()  # NumPy has no bfloat16
    if hasattr(value, "toarray"):
        value = value.toarray()
    return np.asarray(value)
