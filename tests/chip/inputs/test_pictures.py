import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from sffl_chip.errors import UserError
from sffl_chip.images import read_images
from sffl_chip.inputs.format import InputFormat
from sffl_chip.inputs.pictures import deep_pixels, upright_size

GREY = np.random.default_rng(0).integers(0, 256, (5, 8), np.uint8)
PICTURE = Image.fromarray(GREY)
GREY_FORMAT = InputFormat((1, 1, 5, 8))

SAVED = {
    "grey.PNG": PICTURE,
    "grey.bmp": PICTURE,
    "grey.gif": PICTURE,
    "rgb.tiff": PICTURE.convert("RGB"),
    "palette.png": PICTURE.convert("P"),
    "alpha.png": PICTURE.convert("RGBA"),
    "grey-alpha.png": PICTURE.convert("LA"),
    "cmyk.tif": PICTURE.convert("CMYK"),
    "ink-on-nothing.png": Image.fromarray(np.dstack([0 * GREY, 255 - GREY])),
    "16-bit.png": Image.fromarray(GREY.astype(np.uint16) * 257),
    "16-bit.pgm": Image.fromarray(GREY.astype(np.uint16) * 257),
    "big-endian.tif": Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")),
    "float.tif": Image.fromarray(GREY / np.float32(255)),
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("channels", [1, 3])
def test_formats_give_the_same_pixels(tmp_path, name, channels):
    SAVED[name].save(tmp_path / name)
    images = read_images([tmp_path / name, SAVED[name]], InputFormat((1, channels, 5, 8)))
    assert np.array_equal(images, np.broadcast_to(GREY, (2, 1, channels, 5, 8)))


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(tmp_path, suffix, orientation, turns):
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(GREY, turns)).convert("RGB").save(path, exif=exif, lossless=True)
    assert upright_size(path) == (5, 8)
    assert np.array_equal(read_images([path], GREY_FORMAT)[0, 0, 0], GREY)


def test_colour_becomes_luma():
    assert read_images(
        [Image.new("RGB", (9, 9), "red")], InputFormat((1, 1, 1, 1))
    ).item() == round(0.299 * 255)


def test_many_files_keep_their_order():
    images = read_images(
        [Image.new("L", (2, 2), level) for level in range(200)], InputFormat((1, 1, 1, 1))
    )
    assert images.ravel().tolist() == list(range(200))


def test_unreadable_files_are_named(tmp_path, monkeypatch):
    PICTURE.save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:60])
    (tmp_path / "text.jpg").write_text("not found")
    Image.fromarray(GREY.astype(np.uint16)).save(tmp_path / "dim.png")
    Image.new("L", (20, 20)).save(tmp_path / "vast.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    for name, cause in {
        "cut.png": "truncated",
        "text.jpg": "damaged",
        "absent.png": "No such file",
        "dim.png": "16 bits",
        "vast.png": "limit of 200 pixels",
    }.items():
        with pytest.raises(UserError, match=f"{name}.*{cause}"):
            read_images([tmp_path / name], GREY_FORMAT)


def test_a_white_drawing_on_nothing_is_shown_over_black():
    drawing = Image.fromarray(np.dstack([np.full_like(GREY, 255), GREY]))
    assert np.array_equal(read_images([drawing], GREY_FORMAT)[0, 0, 0], GREY)


def tiff(path, pixels, photometric, extra=()):
    """An uncompressed TIFF, in forms that Pillow does not write as they are."""
    height, width, bands = np.atleast_3d(pixels).shape
    tags = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 1, 262: photometric, 273: 8}
    tags |= {277: bands, 278: height, 279: pixels.nbytes, **dict(extra)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    head = struct.pack("<2sHI", b"II", 42, 8 + pixels.nbytes)
    path.write_bytes(head + pixels.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4))
    return path


def test_a_16_bit_tiff_whose_white_is_zero(tmp_path):
    path = tiff(tmp_path / "x-ray.tif", (255 - GREY).astype("<u2") * 257, photometric=0)
    assert np.array_equal(read_images([path], GREY_FORMAT)[0, 0, 0], GREY)


def test_a_lab_tiff(tmp_path):
    PICTURE.convert("RGB").convert("LAB").save(tmp_path / "lab.tif")
    assert (
        abs(read_images([tmp_path / "lab.tif"], GREY_FORMAT)[0, 0, 0] - GREY.astype(int)).max() <= 2
    )


def test_colours_keep_all_16_bits(tmp_path):
    colours = np.random.default_rng(0).integers(0, 4096, (5, 8, 3)).astype("<u2")

    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in colours))
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 5, 16, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )
    for path in (tmp_path / "a.png", tiff(tmp_path / "a.tif", colours, photometric=2)):
        assert np.array_equal(deep_pixels(path), colours)


def test_a_band_that_pillow_would_drop_is_refused(tmp_path):
    path = tiff(tmp_path / "infrared.tif", np.dstack([GREY] * 4), photometric=2, extra={338: 0})
    with pytest.raises(UserError, match="bands beyond its colours"):
        deep_pixels(path)
