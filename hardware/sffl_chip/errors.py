"""The one error that stands for a user's mistake."""

from collections.abc import Iterator
from contextlib import contextmanager

from sffl_chip.text import printable


class UserError(ValueError):
    """Something that the user can mend. The message names the object, the value and the limit.

    Commands print it without a traceback and exit with 2.
    """

    def __str__(self) -> str:
        return printable(super().__str__())


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Turns what the system refuses, such as a look into a private folder, into a UserError."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Cannot read {error.filename or path}: {error.strerror or error}."
        ) from error
