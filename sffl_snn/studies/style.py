"""The look of every figure. Nothing here uses pyplot, or leaves matplotlib's settings changed."""

import io
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font

from sffl_chip.text import printable

_COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#777777")
_MARKERS = "os^DvPX<>"
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))


def series_style(index: int) -> dict[str, Any]:
    """Markers and dashes tell the series apart without colour."""
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "markersize": 4.5,
        "linewidth": 1.2,
    }


def label(axes: Axes, title: str, x: str = "", y: str = "") -> None:
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set_xlabel(x, fontsize=9)
    axes.set_ylabel(y, fontsize=9)
    axes.tick_params(labelsize=8)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def drawable(name: str) -> str:
    """A user's name with no formula in it, and with codes for letters that the font lacks."""
    glyphs = get_font(findfont(FontProperties())).get_charmap()
    letters = [
        letter if ord(letter) in glyphs else ascii(letter).strip("'") for letter in printable(name)
    ]
    return "".join(letters).replace("$", r"\$")


def rendered(figure: Figure, kind: str) -> bytes:
    """The content of a "png" or "pdf" file."""
    file = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # TrueType, which journals take and editors can edit
        figure.savefig(file, format=kind, dpi=150)
    return file.getvalue()
