"""Executors that a file's tests share, since each interpreter takes a second to start."""

from contextlib import closing

import pytest

from sffl_chip.lava import Lava


@pytest.fixture(scope="module")
def fast():
    with closing(Lava()) as executor:
        yield executor


@pytest.fixture(scope="module")
def stock():
    with closing(Lava(stock=True)) as executor:
        yield executor


@pytest.fixture(params=["fast", "stock"])
def lava(request):
    return request.getfixturevalue(request.param)
