"""A sound file gives all its samples, or a message that says why not."""

import io
import struct

import numpy as np
import pytest
import soundfile

from sffl_chip.errors import UserError
from sffl_chip.inputs import sound_files
from sffl_chip.inputs.files import load_recording

SAMPLES = np.random.default_rng(0).integers(-9000, 9000, 40_000).astype(np.int16)
SUFFIXES = {"WAV": "wav", "WAVEX": "wav", "RF64": "wav", "FLAC": "flac", "OGG": "ogg", "MP3": "mp3"}


def encoded(container, samples=SAMPLES):
    stream = io.BytesIO()
    soundfile.write(stream, samples, 8000, format=container)
    return stream.getvalue()


def wav(riff_size, data_size):
    content = encoded("WAV")
    sizes = struct.pack("<I", riff_size), struct.pack("<I", data_size)
    return content[:4] + sizes[0] + content[8:40] + sizes[1] + content[44:]


def flac_of_unknown_length():
    content = encoded("FLAC")
    return content[:22] + bytes(4) + content[26:]


@pytest.fixture
def read(tmp_path):
    def samples(content, suffix):
        path = tmp_path / f"word.{suffix}"
        path.write_bytes(content)
        return load_recording(path).samples

    return samples


@pytest.mark.parametrize("container", SUFFIXES)
def test_a_whole_file_gives_what_soundfile_does(read, container, monkeypatch, caplog):
    monkeypatch.setattr(sound_files, "_SAMPLES_AT_ONCE", 10_000)
    content = encoded(container, SAMPLES.reshape(-1, 2))
    expected, _ = soundfile.read(io.BytesIO(content))
    np.testing.assert_allclose(read(content, SUFFIXES[container]), expected, atol=1e-6)
    assert not caplog.text


@pytest.mark.parametrize("container", SUFFIXES)
@pytest.mark.parametrize("share", [0.0005, 0.2, 0.98])
def test_a_file_that_is_cut_off_is_refused(read, container, share):
    content = encoded(container)
    with pytest.raises(UserError, match=r"word\.\w+ is not a whole"):
        read(content[: int(share * len(content))], SUFFIXES[container])


WHOLE_WAVS = {
    "sizes never filled in": wav(0, 0),
    "sizes of an empty file": wav(36, 0),
    "sizes of the first buffer": wav(2084, 2048),
    "from ffmpeg through a pipe": wav(2**32 - 1, 2**32 - 1),
    "from SoX through a pipe": wav(0x7FFFF024, 0x7FFFF000),
    "sizes that count the header": wav(80_044, 80_044),
    "RF64 without sizes": encoded("RF64")[:20] + bytes(24) + encoded("RF64")[44:],
    "a chunk at the end": encoded("WAV") + b"LIST" + struct.pack("<I", 400) + b"info" * 100,
    "a tag at the end": encoded("WAV") + b"ID3\x04" + b"\xffcover" * 100,
    "padding at the end": encoded("WAV") + bytes(4000),
}


@pytest.mark.parametrize("form", WHOLE_WAVS)
def test_a_wav_gives_its_samples_whatever_its_header_counts(read, form):
    assert np.array_equal(read(WHOLE_WAVS[form], "wav") * 2**15, SAMPLES)


def test_a_wav_may_be_empty(read):
    assert len(read(encoded("WAV", SAMPLES[:0]), "wav")) == 0


def test_a_flac_need_not_state_its_length(read):
    assert np.array_equal(read(flac_of_unknown_length(), "flac") * 2**15, SAMPLES)
    with pytest.raises(UserError, match="is not a whole"):
        read(flac_of_unknown_length()[:-100], "flac")


def test_an_ogg_without_its_last_page_is_read_with_a_warning(read, caplog):
    content = encoded("OGG")
    start = read(content[: content.rindex(b"OggS")], "ogg")
    assert len(start) > 0 and np.array_equal(start, read(content, "ogg")[: len(start)])
    assert "word.ogg has no end mark" in caplog.text


def test_an_mp3_whose_length_would_be_guessed_too_short_is_refused(read):
    content = encoded("MP3", np.r_[SAMPLES[:4000], 0 * SAMPLES])
    without_its_length = content[content.index(content[:2], 4) :]
    with pytest.raises(UserError, match="states no length"):
        read(without_its_length, "mp3")
