"""Runs the user's module: quietly and from rest, with a watcher on its neurons."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT
from sffl_snn.conversion.watching.neurons import is_neuron, stepwise
from sffl_snn.conversion.watching.tape import Sender, Tape
from sffl_snn.model.blocks import NeuronBlock
from sffl_snn.model.neuron import NoisyLIF, reset

# Stands in for a neuron's `forward`. It is given the module, its name and that function, and then
# the function's arguments.
Watcher = Callable[..., Any]


class ModelFailed(UserError):
    """The model itself raised an error, which is this one's cause."""


@dataclass(frozen=True, eq=False)
class Model:
    """A module, and how it is called. Inputs are [input, frame, *features] here."""

    module: nn.Module
    time_axis: int | None  # of its input; a still input has none
    loops: bool  # whether it has a time loop of its own
    any_batch: bool  # whether it takes batches of any size

    def run(self, inputs: Tensor, steps: int, watcher: Watcher, tape: Tape | None = None) -> Any:
        """What it returns. A model of one step is run for `steps`, and its outputs are stacked.

        The module is left as it was.
        """
        parameters = (each for each in self.module.parameters() if each.is_floating_point())
        like = next(parameters, torch.zeros(0))

        def frame(step: int) -> Tensor:
            values = inputs[:, step % inputs.shape[1]].to(like, copy=True)
            given_once = self.loops and self.time_axis is None
            if tape:
                tape.mark(values, Sender(INPUT), None if given_once else step)
            return values

        precision = default_dtype(torch.promote_types(like.dtype, torch.float32))
        with precision, torch.no_grad(), self._watched(watcher, tape), tape or nullcontext():
            try:
                if not self.loops:
                    return self._step_by_step(frame, steps)
                if self.time_axis is None:
                    return self.module(frame(0))
                frames = [frame(step) for step in range(inputs.shape[1])]
                return self.module(torch.stack(frames, self.time_axis))
            except UserError:
                raise
            except Exception as error:
                raise ModelFailed(f"{type(error).__name__}: {error}") from error

    def _step_by_step(self, frame: Callable[[int], Tensor], steps: int) -> Any:
        """Time is first, second or last, as in the input. A list of steps would pin the heap."""

        def room_for_all_steps(output: Tensor) -> Tensor:
            return output.new_zeros(steps, *output.shape)

        stacks: list[Any] = []
        for step in range(steps):
            outputs, nesting = tree_flatten(self.module(frame(step)))
            stacks = stacks or tree_map_only(Tensor, room_for_all_steps, outputs)
            for stack, output in zip(stacks, outputs, strict=True):
                if isinstance(output, Tensor):
                    stack[step] = output
        axis = {None: 0, 0: 0, 1: 1}.get(self.time_axis, -1)
        moved = tree_map_only(Tensor, lambda stack: stack.movedim(0, axis), stacks)
        return tree_unflatten(moved, nesting)

    @contextmanager
    def _watched(self, watcher: Watcher, tape: Tape | None) -> Iterator[None]:
        modules = dict(self.module.named_modules(prefix="model"))
        saved = [(each, dict(vars(each)), dict(each._buffers)) for each in modules.values()]
        chained = list(self.module)[:-1] if type(self.module) is nn.Sequential else []
        try:
            reset(self.module.eval())
            for path, module in modules.items():
                name = f"{path} ({module._get_name()})"
                forward = _watched_forward(module, name, watcher)
                if is_neuron(module) and module in chained:
                    forward = partial(_only_spikes, forward)
                module.forward = partial(tape.within, name, forward) if tape else forward
            yield
        finally:
            for module, attributes, buffers in saved:
                vars(module).clear()
                vars(module).update(attributes)
                module._buffers.update(buffers)


@contextmanager
def default_dtype(dtype: torch.dtype = torch.float32) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _watched_forward(module: nn.Module, name: str, watcher: Watcher) -> Callable[..., Any]:
    if isinstance(module, NeuronBlock):
        neurons, one_step = stepwise(module)
        vars(neurons)["forward"] = partial(watcher, neurons, name, neurons.forward)
        return one_step
    if is_neuron(module):
        return partial(watcher, module, name, partial(_without_noise, module, module.forward))
    return module.forward


def _without_noise(neuron: nn.Module, forward: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(neuron, NoisyLIF):
        neuron.phase = 0.0
        neuron.membrane = 0.0
    return forward(*args, **kwargs)


def _only_spikes(forward: Any, current: Tensor) -> Tensor:
    """Without `init_hidden` a neuron also returns its state, which no next module can take."""
    return spikes_in(forward(current))


def spikes_in(result: Any) -> Tensor:
    """Of what a neuron returns."""
    return result[0] if isinstance(result, tuple) else result
