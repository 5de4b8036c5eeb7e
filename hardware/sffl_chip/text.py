"""Names from users' data stay text: they cannot steer a terminal or break a line."""

import re

# Control characters, line separators, changes of direction, and a file name's undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    r"""As one line, with such characters written as in Python: \n, \x1b."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))
