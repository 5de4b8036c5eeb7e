"""Data sets known by name: the bundled sample, and torchvision's downloads."""

import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path

import filelock

from sffl_chip.errors import UserError
from sffl_snn.data.parts import Parts
from sffl_snn.data.readers.idx import idx_files, read_idx_files
from sffl_snn.data.readers.memory import array_part
from sffl_snn.data.readers.npz import read_npz

_TORCHVISION = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
NAMES = ("sample", *_TORCHVISION)
DATA_DIR = Path("~/.cache/sffl-snn")

_SAMPLE = Path(__file__).parents[1] / "sample" / "fashion-mnist.npz"
_SILENT_SECONDS = 60  # after which a download has failed


def read_named(name: str, data_dir: Path) -> Parts:
    """One of `NAMES`, from `data_dir`. It is downloaded there if it is missing."""
    if name == "sample":
        return read_npz(_SAMPLE)
    parts = _already_there(data_dir / _TORCHVISION[name]) or _download(name, data_dir)
    if name == "fashion-mnist":  # its files lack the classes' names, but the sample has them
        return parts.named(read_npz(_SAMPLE).order)
    return parts


def _already_there(folder: Path) -> Parts | None:
    """Whole IDX files need neither torchvision nor a writable folder."""
    if len(files := idx_files(folder)) == 4:
        with suppress(UserError):  # what a broken download left
            return read_idx_files(files)
    return None


@contextmanager
def _one_process_at_a_time(name: str, data_dir: Path) -> Iterator[None]:
    """The processes of `torchrun` share the folder: one downloads, and the rest find its files."""
    with ExitStack() as stack:
        with suppress(OSError):  # nobody downloads into a folder that cannot be written
            data_dir.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(data_dir / f".{name}.lock"))
        yield


def _download(name: str, data_dir: Path) -> Parts:
    from torchvision import datasets

    fetch = getattr(datasets, _TORCHVISION[name])
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENT_SECONDS)
    try:
        with _one_process_at_a_time(name, data_dir), redirect_stdout(sys.stderr):
            splits = [fetch(data_dir, train=train, download=True) for train in (True, False)]
    except Exception as error:  # from the network, the disk, a checksum or an archive
        cause = " ".join(str(error).split()).rstrip(".")
        raise UserError(
            f"Cannot download {name} into {data_dir}: {cause}. Check the connection and try again, "
            "or give the path of a copy. The data set 'sample' needs no download."
        ) from error
    finally:
        socket.setdefaulttimeout(timeout)
    train, test = (array_part(name, split.data, split.targets) for split in splits)
    return Parts(train, test).named(splits[0].classes if name.startswith("cifar") else ())
