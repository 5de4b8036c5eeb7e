"""Tells values that a model only logs from those that it acts on, when they leave torch.

`x.max().item()` or `if x.any()` would be frozen at what the examples gave. So the model is run
again with false values at each such place, and must do just the same.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from sffl_chip.errors import UserError
from sffl_snn.conversion.watching.observation import Observation, observe
from sffl_snn.conversion.watching.tape import Tape

_FACTORS = 0, 1000, -1000  # false values are so many times as large


def check_escapes(observation: Observation) -> None:
    for escape in observation.tape.escapes:
        if not all(map(partial(_ignores, observation, escape), _FACTORS)):
            raise UserError(
                f"The model acts on values that it reads in Python, through {escape}. A circuit "
                "does the same whatever the values are. Do that outside the model, and convert "
                "the rest."
            )


def _ignores(honest: Observation, escape: str, factor: int) -> bool:
    def falsify(place: str, value: Any) -> Any:
        in_time = tape.escapes[place] <= honest.tape.escapes[place]  # or a loop might never end
        return _false(value, factor) if place == escape and in_time else value

    tape = Tape(falsify)
    try:
        misled = observe(honest.model, honest.batch, honest.steps, tape)
    except UserError as error:  # a model may check its input, and then has no answer to differ from
        return isinstance(error.__cause__, AssertionError | ValueError)
    if tape.operations != honest.tape.operations:
        return False
    outputs = zip(tree_leaves(misled.returned), tree_leaves(honest.returned), strict=False)
    return all(torch.equal(*pair) for pair in outputs if all(map(torch.is_tensor, pair)))


def _false(value: Any, factor: int) -> Any:
    """Of the same type: a truth value, a number, a list or an array."""
    true = np.asarray(value)
    false = np.asarray(factor * (np.abs(true.astype(float)) + 1))
    false = np.asarray(false > 0) if true.dtype == bool else false.astype(true.dtype)
    return false if isinstance(value, np.ndarray) else false.tolist()
