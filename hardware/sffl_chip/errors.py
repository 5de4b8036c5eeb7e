"""The one error that stands for a user's mistake."""


class UserError(ValueError):
    """Something that the user can mend. The message names the object, the value and the limit.

    Commands print it without a traceback and exit with 2.
    """
