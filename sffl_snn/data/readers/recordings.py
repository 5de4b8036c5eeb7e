"""Class folders of recordings, each a .npy file, with or without splits."""

from pathlib import Path

from sffl_chip.errors import UserError
from sffl_chip.events import is_recording_file
from sffl_snn.data.parts import Part, Parts, class_name
from sffl_snn.data.readers.files import files_under, is_image, subfolders
from sffl_snn.data.readers.folders import class_folders, split_folders


def holds_recordings(root: Path) -> bool:
    return not any(map(is_image, files_under(root))) and bool(_recordings(root))


def read_recording_folders(root: Path) -> Parts:
    train, *others = split_folders(root, subfolders(root)) or [root]
    return Parts(_labelled(train), _labelled(others[0]) if others else None)


def _recordings(folder: Path) -> list[Path]:
    return list(filter(is_recording_file, files_under(folder)))


def _labelled(split: Path) -> Part:
    labels: dict[Path, str] = {}
    for folder in class_folders(split):
        if not (found := _recordings(folder)):
            raise UserError(f"The class folder {folder} has no .npy files. Add some, or remove it.")
        labels |= dict.fromkeys(found, class_name(folder.name))
    if not labels:
        raise UserError(f"{split} has no class folders. Put each class's .npy files in its own.")
    return Part(str(split), list(labels), list(labels.values()))
