"""The files of recordings that are read, and those that are refused by the name of their format."""

import numpy as np
import pytest
import tonic

from sffl_chip.errors import UserError
from sffl_chip.inputs.files import load_recording
from sffl_snn.data import load_data


def test_n_mnist_files_give_tonics_events(tmp_path):
    content = np.random.default_rng(0).integers(0, 256, (2000, 5), np.uint8)
    assert (content[:, 1] == 240).sum() > 1  # the clock overflows
    content.tofile(tmp_path / "a.bin")
    expected = tonic.io.read_mnist_file(str(tmp_path / "a.bin"), tonic.io.events_struct)
    found = load_recording(tmp_path / "a.bin")
    assert found.dtype == expected.dtype and np.array_equal(found, expected)


@pytest.mark.parametrize(
    ("suffix", "advice"),
    [(".aedat", "Tonic"), (".dat", "Tonic"), (".RAW", "Tonic"), (".h5", "Tonic"), (".m4a", ".wav")],
)
def test_a_format_without_a_reader_is_named_wherever_it_comes(tmp_path, suffix, advice):
    paths = [tmp_path / label / f"{label}_{n}{suffix}" for label in "ab" for n in range(2)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"% header\n")
    for attempt in (
        lambda: load_recording(paths[0]),
        lambda: load_data(tmp_path),
        lambda: load_data(tmp_path, kind="events"),
        lambda: load_data(tmp_path / "a", label_pattern="*_{label}"),
        lambda: load_data((paths, list("aabb"))),
    ):
        with pytest.raises(UserError, match=rf"no reader for \{suffix.lower()} files.*{advice}"):
            attempt()


def test_a_class_folder_of_unknown_files_says_what_it_holds(tmp_path):
    for label in "ab":
        (tmp_path / label).mkdir()
        (tmp_path / label / "1.xyz").write_bytes(b"")
    with pytest.raises(UserError, match=r"no images or recordings .* only \.xyz files"):
        load_data(tmp_path)
