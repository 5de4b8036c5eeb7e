"""Sound files to samples.

libsndfile decodes them. It returns what there is of a file that is cut off, and believes a header
that its recorder never finished, both without an error. So the lengths are checked here.
"""

import io
import logging
import re
from collections.abc import Generator, Iterator
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from sffl_chip.inputs.sound import Sound

_SAMPLES_AT_ONCE = 2**18
_UNKNOWN_LENGTH = 2**63 - 1  # as libsndfile reports it
_WAV_PLACEHOLDER = 0x7FFF_0000  # a program that writes to a pipe states this size, or more
_LONGEST_TRAILER = 128  # bytes after a WAV's samples that may be anything, as an ID3v1 tag is
_NO_PADDING = re.compile(rb"[^\0]")
_TAG = re.compile(rb"\0?(ID3|TAG|APETAGEX)")
_CHUNK_HEADER = re.compile(rb"\0?[\w ]{4}(.{4})", re.DOTALL)  # padding, a name and a size
_MP3_LENGTH_FRAME = re.compile(rb"\xff[\xe0-\xff].{2,4}\0{7,34}(Xing|Info)", re.DOTALL)
_MP3_TAGS = 0.1  # the share of a file that may be tags after its sound

log = logging.getLogger("sffl_snn")


class _SequentialFile(soundfile.SoundFile):
    """soundfile seeks after every read, which fails at the end of a FLAC of unknown length."""

    def seekable(self) -> bool:
        return False


class _MendedFile(io.FileIO):
    """Is read as if it had the bytes of `mend` at its position. The file itself stays as it is."""

    mend: tuple[int, bytes] = 0, b""

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer) or 0
        position, replacement = self.mend
        for place, byte in enumerate(replacement, position - start):
            if 0 <= place < count:
                memoryview(buffer)[place] = byte
        return count


def read_sound(path: Path) -> Sound:
    """All the samples of a file. Raises a ValueError with the cause if some are missing."""
    blocks = list(sound_blocks(path))
    return Sound(np.concatenate([block.samples for block in blocks]), blocks[0].rate)


def sound_blocks(path: Path) -> Iterator[Sound]:
    """The same in parts, so that a file of any length takes little memory."""
    if path.stat().st_size == 0:
        raise ValueError("it is empty")
    with _MendedFile(path) as stream, mmap(stream.fileno(), 0, access=ACCESS_READ) as content:
        if content[:4] in (b"RIFF", b"RF64"):
            stream.mend = _true_wav_size(content)
        elif content[:4] == b"OggS":
            _check_ogg_ending(content, path)
        source = stream if stream.mend[1] else stream.fileno()  # which libsndfile reads faster
        try:
            with _SequentialFile(source, closefd=False) as file:
                samples = yield from _decoded(file)
        except soundfile.LibsndfileError as error:  # whose own text shows the stream's address
            raise ValueError(error.error_string.removeprefix("Error : ").rstrip(".")) from error

        if file.format == "MP3" and not _MP3_LENGTH_FRAME.search(content):
            # libsndfile has guessed the length from the first bit rate, and stops there.
            if stream.tell() < (1 - _MP3_TAGS) * len(content):
                raise ValueError("its bit rate varies, and it states no length; convert it to WAV")
        elif samples < file.frames < _UNKNOWN_LENGTH:
            raise ValueError(f"it is cut off after {samples:,} of its {file.frames:,} samples")


def _decoded(file: soundfile.SoundFile) -> Generator[Sound, None, int]:
    """Yields its blocks, and returns how many samples they had."""
    block_size = min(file.frames + 1, _SAMPLES_AT_ONCE)
    samples = 0
    while True:
        block = file.read(block_size)
        samples += len(block)
        yield Sound(block, file.samplerate)
        if len(block) < block_size:
            return samples


def _true_wav_size(content: mmap) -> tuple[int, bytes]:
    """Where the header must say what, so that it counts all the samples.

    A recorder fills in that size when it stops. If it was killed, the size is 0 or out of date.
    """
    start = _start_of_wav_samples(content)
    is_rf64 = content[:4] == b"RF64"  # whose 64-bit size is in its first chunk
    size_field = slice(28, 36) if is_rf64 else slice(start - 4, start)
    stated = int.from_bytes(content[size_field], "little")
    present = len(content) - start
    # Some programs count the header too, so so many bytes may be missing.
    if present + start < stated and (is_rf64 or stated < _WAV_PLACEHOLDER):
        raise ValueError(f"it is cut off after {present:,} of its {stated:,} bytes of sound")
    if not _has_samples_from(start + stated, content):
        return 0, b""
    return size_field.start, present.to_bytes(size_field.stop - size_field.start, "little")


def _start_of_wav_samples(content: mmap) -> int:
    """A WAV file is a row of chunks, each a name, a size, and so many bytes padded to be even."""
    position = 12
    while position + 8 <= len(content):
        if content[position : position + 4] == b"data":
            return position + 8
        size = int.from_bytes(content[position + 4 : position + 8], "little")
        position += 8 + size + size % 2
    raise ValueError("it ends before its sound begins")


def _has_samples_from(position: int, content: mmap) -> bool:
    """Whether what follows a WAV's stated samples is more of them, and no tag, chunk or padding."""
    if not _NO_PADDING.search(content, position + _LONGEST_TRAILER):
        return False
    if _TAG.match(content, position):
        return False
    chunk = _CHUNK_HEADER.match(content, position)
    return chunk is None or int.from_bytes(chunk[1], "little") > len(content) - position


def _check_ogg_ending(content: mmap, path: Path) -> None:
    """An Ogg page has 27 bytes of header, the lengths of its segments, and those segments."""
    page = content[content.rfind(b"OggS\0", 0) :]
    header_size = 27 + int.from_bytes(page[26:27], "little")
    if len(page) < header_size + sum(page[27:header_size]):
        raise ValueError("it is cut off within a page")
    is_marked_as_last = page[5] & 4
    if not is_marked_as_last:  # some programs never set the mark, so this is no error
        log.warning("%s has no end mark, and may be cut off. It is read as far as it goes.", path)
