"""Plain bars around a picture, as margins and letterboxing leave them, and how they are cut off."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

_TOLERANCE = 10  # grey levels by which a bar may vary, as it does after JPEG
_WIDEST = 0.4  # of a side: beyond that, a plain area is an object's background and no bar
_COMMON = 0.05  # of the training pictures: bars that so many have are part of the data


class Bars(NamedTuple):
    """On both of two opposite sides of a picture."""

    width: int  # of each, in pixels
    grey: int


class Framing(NamedTuple):
    """How the training pictures fill their frames, so that later ones can be cut to match."""

    proportions: float  # width over height
    darkest: int = 256  # between these grey levels, a plain border is the pictures' own background
    lightest: int = -1

    @classmethod
    def of(cls, pictures: Iterable[Image.Image], proportions: float) -> "Framing":
        """From a sample of the training pictures."""
        found = [_bars_of(np.asarray(picture.convert("L"))) for picture in pictures]
        greys = [[bars.grey for bars in both if bars.width] for both in found]
        if sum(map(bool, greys)) < _COMMON * len(found):
            return cls(proportions)
        levels = np.concatenate(greys)
        return cls(proportions, int(levels.min()) - _TOLERANCE, int(levels.max()) + _TOLERANCE)

    def trimmed(self, picture: Image.Image) -> Image.Image:
        """Without its bars. Those that may be background go only as far as the proportions ask."""
        above, beside = _bars_of(np.asarray(picture.convert("L")))
        top = self._foreign_width(above, picture.height)
        left = self._foreign_width(beside, picture.width)
        height = picture.height - 2 * top
        width = picture.width - 2 * left
        spare_height = int((height - width / self.proportions) / 2)
        spare_width = int((width - height * self.proportions) / 2)
        # Bars that are narrower than what is to spare are no letterboxing.
        top += spare_height if 0 < spare_height <= above.width - top else 0
        left += spare_width if 0 < spare_width <= beside.width - left else 0
        return picture.crop((left, top, picture.width - left, picture.height - top))

    def _foreign_width(self, bars: Bars, side: int) -> int:
        is_background = self.darkest <= bars.grey <= self.lightest or bars.width > _WIDEST * side
        return 0 if is_background else bars.width


def _bars_of(greys: np.ndarray) -> tuple[Bars, Bars]:
    """Those above and below, and those on the left and right, of uint8 [y, x]."""
    corner = int(greys[0, 0])
    is_plain = (greys >= max(corner - _TOLERANCE, 0)) & (greys <= min(corner + _TOLERANCE, 255))
    rows = _plain_ends(is_plain)
    columns = _plain_ends(is_plain.T)
    return Bars(rows, corner), Bars(columns, corner)


def _plain_ends(is_plain: np.ndarray) -> int:
    """How many rows are plain at both ends. In a blank picture, none count."""
    return int(np.argmin((is_plain & is_plain[::-1]).all(axis=1)))
