"""Progress bars, drawn only where someone watches: on a terminal or in a notebook."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(items: Iterable | None = None, *, shown: bool = True, **options: Any) -> tqdm:
    """A tqdm bar with these options, which stays out of logs and pipes."""
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "marimo"))
    watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(items, disable=not (shown and watched), **options)
