import io
import sys

import pytest

from sffl_chip.progress import progress_bar


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize(
    ("stream", "watched"), [(Terminal, True), (Notebook, True), (io.StringIO, False)]
)
def test_bars_are_drawn_only_where_someone_watches(monkeypatch, stream, watched, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    assert list(progress_bar(range(3), shown=shown)) == [0, 1, 2]
    assert ("3/3" in sys.stderr.getvalue()) == (shown and watched)
