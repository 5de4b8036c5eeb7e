"""Stage 1: run the model, and record what it does between its neurons."""

import torch
from torch import Tensor, nn

from sffl_chip.errors import UserError
from sffl_snn.conversion.watching.escapes import check_escapes
from sffl_snn.conversion.watching.model import Model, ModelFailed
from sffl_snn.conversion.watching.observation import Observation, observe

_WATCHED_STEPS = 8  # of a model of one step, beyond any `longest_delay` that it states
# Each example of the watched batch measures one row of weights at a time, so more are faster.
_MOST_EXAMPLES = 32
_MOST_VALUES = 2**21
_USUAL_STEPS = 16  # for a still input, whose steps are not known yet


def watch(
    module: nn.Module, examples: Tensor, time_axis: int | None, steps: int | None
) -> Observation:
    """Finds out how the module is called, and observes it. `examples` are [input, frame, ...].

    `steps` are those that the user asked for.
    """
    frames = examples.shape[1]
    if time_axis is not None and steps not in (None, frames):
        raise UserError(f"steps is {steps}, but the examples have {frames}. Leave it out.")
    expected_steps = steps if time_axis is None else frames

    values_each = examples[0].numel() * (_USUAL_STEPS if time_axis is None else 1)
    count = min(max(_MOST_VALUES // values_each, 2), _MOST_EXAMPLES)
    few = examples[torch.arange(count) % len(examples)]
    try:
        return _loop_or_step(module, few, time_axis, expected_steps, any_batch=True)
    except ModelFailed:  # it may have its batch's size written into it
        return _loop_or_step(module, examples, time_axis, expected_steps, any_batch=False)


def _loop_or_step(
    module: nn.Module, batch: Tensor, time_axis: int | None, steps: int | None, any_batch: bool
) -> Observation:
    """A model has its own time loop, or else takes one step at each call and keeps its state."""
    failures = []
    looping = None
    try:
        looping = observe(Model(module, time_axis, True, any_batch), batch, batch.shape[1])
    except ModelFailed as error:
        failures.append(str(error))
    if looping and looping.steps > 1 and steps in (None, looping.steps):
        return _checked(looping, looping.steps)

    watched_steps = _WATCHED_STEPS + getattr(module, "longest_delay", 0)
    try:
        stepping = observe(Model(module, time_axis, False, any_batch), batch, watched_steps)
    except ModelFailed as error:
        if looping:
            return _checked(looping, steps or 1)
        causes = " Or, taken as a model of one step: ".join(dict.fromkeys([*failures, str(error)]))
        raise ModelFailed(f"The model fails on the examples. {causes}") from None
    if looping and len(stepping.neurons) > len(looping.neurons):  # each call starts from rest
        return _checked(looping, steps or 1)
    _checked(stepping, watched_steps)
    if steps is None:
        raise UserError(
            "The model takes one step at a time. Say for how many to show a still input, with "
            "steps=, or which axis of the examples is time, with time_axis=."
        )
    return stepping


def _checked(observation: Observation, steps: int) -> Observation:
    check_escapes(observation)
    for neurons in observation.neurons:
        if neurons.steps != steps:
            raise UserError(
                f"{neurons.name} takes {neurons.steps} steps where {steps} were expected. Each "
                "layer must take one for each step of the input, and keep its state from one to "
                "the next. If the model has its own loop, leave out steps=; if time is an axis, "
                "give time_axis=."
            )
    return observation
