"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from sffl_chip.errors import UserError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps imports, so that a missing package names the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"The package {error.name} is missing. It comes with the optional extra '{extra}': "
            f'run pip install ".[{extra}]" in a clone of sffl-snn.'
        ) from error
