"""The user's model under observation: run quietly and from rest, and left as it was."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT
from sffl_snn.conversion.network import Dynamics
from sffl_snn.conversion.neurons import current_of, dynamics_of, is_neuron, stepwise
from sffl_snn.conversion.tape import Node, Sender, Tape
from sffl_snn.model.blocks import NeuronBlock
from sffl_snn.model.neuron import NoisyLIF, reset

# Stands in for a neuron's `forward`: given the module, its name and that function, and then the
# function's arguments.
Watcher = Callable[..., Any]


@contextmanager
def default_dtype(dtype: torch.dtype = torch.float32) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class ModelFailed(UserError):
    """The model itself raised an error."""


@dataclass(eq=False)
class Observed:
    """One population of the model."""

    name: str
    dynamics: Dynamics
    steps: int = 0
    current: Node | None = None  # at the last step
    spikes: Tensor | None = None


@dataclass(eq=False)
class Observation:
    tape: Tape = field(default_factory=Tape)
    populations: list[Observed] = field(default_factory=list)
    calls: list[int] = field(default_factory=list)  # the population of each call of a neuron
    returned: Any = None
    _hidden: dict[nn.Module, int] = field(default_factory=dict)

    def watch(self, neuron: Any, name: str, forward: Any, *args: Any, **kwargs: Any) -> Any:
        tape, (given, *state) = self.tape, (*args, *kwargs.values())
        index = self._population(neuron, name, [each for each in state if each is not None])
        population = self.populations[index]
        population.current = tape.nodes.get(current_of(neuron, given, population.spikes))
        tape.paused = True
        result = forward(*args, **kwargs)
        spikes = result[0] if isinstance(result, tuple) else result
        tape.paused = False
        for attribute, shown in (
            ("mem", Sender(index, "potential")),
            ("syn", Sender(index, "current")),
        ):
            if hasattr(neuron, attribute):
                tape.mark(getattr(neuron, attribute), shown, population.steps)
        tape.mark(spikes, Sender(index), population.steps)
        if not torch.all(
            torch.as_tensor(factor := getattr(neuron, "graded_spikes_factor", 1)) == 1
        ):
            tape.nodes[spikes] = tape.nodes[spikes * factor]
        population.spikes, population.steps = spikes, population.steps + 1
        self.calls.append(index)
        return result

    def _population(self, neuron: nn.Module, name: str, state: list[Tensor]) -> int:
        """The one whose state is handed in, so that one module may serve several layers."""
        nodes = [self.tape.nodes[each] for each in state if each in self.tape.nodes]
        if any(node.source is None or node.source.population == INPUT for node in nodes):
            raise UserError(f"The state of {name} is changed between steps. Pass it on as it is.")
        if nodes:
            return nodes[-1].source.population
        if state or neuron not in self._hidden:
            self._hidden[neuron] = len(self.populations)
            self.populations.append(Observed(name, dynamics_of(neuron, name)))
        return self._hidden[neuron]


@dataclass(eq=False)
class Subject:
    """Inputs are [input, frame, *features] here, however the model takes them."""

    model: nn.Module
    time_axis: int | None
    loops: bool = True  # whether it has a time loop of its own

    def run(self, inputs: Tensor, steps: int, watcher: Watcher, tape: Tape | None = None) -> Any:
        """What it returns. A model of one step is run for `steps`, and its outputs are stacked."""
        like = next((p for p in self.model.parameters() if p.is_floating_point()), torch.zeros(0))

        def frame(step: int) -> Tensor:
            own = inputs[:, step % inputs.shape[1]].to(like, copy=True)
            still = self.loops and self.time_axis is None
            return tape.mark(own, Sender(INPUT), None if still else step) if tape else own

        precision = default_dtype(torch.promote_types(like.dtype, torch.float32))
        with precision, torch.no_grad(), self._watched(watcher, tape), tape or torch.no_grad():
            try:
                if not self.loops:
                    return self._stacked(map(frame, range(steps)), steps)
                if self.time_axis is None:
                    return self.model(frame(0))
                return self.model(
                    torch.stack([*map(frame, range(inputs.shape[1]))], self.time_axis)
                )
            except UserError:
                raise
            except Exception as error:
                raise ModelFailed(f"{type(error).__name__}: {error}") from error

    def observe(self, inputs: Tensor, steps: int) -> Observation:
        seen = Observation()
        seen.returned = self.run(inputs, steps, seen.watch, seen.tape)
        return seen

    def _stacked(self, inputs: Iterator[Tensor], steps: int) -> Any:
        """Time is first, second or last, as in the input. A list of steps would pin the heap."""
        stacks: list[Any] = []
        for step, returned in enumerate(map(self.model, inputs)):
            parts, spec = tree_flatten(returned)
            stacks = stacks or tree_map_only(Tensor, lambda p: p.new_zeros(steps, *p.shape), parts)
            for stack, part in zip(stacks, parts, strict=True):
                if isinstance(part, Tensor):
                    stack[step] = part
        axis = {None: 0, 0: 0, 1: 1}.get(self.time_axis, -1)
        return tree_map_only(Tensor, lambda s: s.movedim(0, axis), tree_unflatten(stacks, spec))

    @contextmanager
    def _watched(self, watcher: Watcher, tape: Tape | None) -> Iterator[None]:
        modules = list(self.model.named_modules(prefix="model"))
        kept = [(each, dict(vars(each)), dict(each._buffers)) for _, each in modules]
        chained = list(self.model)[:-1] if type(self.model) is nn.Sequential else []
        try:
            reset(self.model.eval())
            for path, module in modules:
                name, forward = f"{path} ({module._get_name()})", module.forward
                if isinstance(module, NeuronBlock):
                    cells, forward = stepwise(module)
                    vars(cells)["forward"] = partial(watcher, cells, name, cells.forward)
                elif is_neuron(module):
                    forward = partial(watcher, module, name, partial(_quietly, module, forward))
                    forward = partial(_only_spikes, forward) if module in chained else forward
                module.forward = partial(_within, tape, name, forward) if tape else forward
            yield
        finally:
            for module, attributes, buffers in kept:
                vars(module).clear()
                vars(module).update(attributes)
                module._buffers.update(buffers)


def _quietly(neuron: nn.Module, forward: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(neuron, NoisyLIF):
        neuron.phase = neuron.membrane = 0.0
    return forward(*args, **kwargs)


def _only_spikes(forward: Any, current: Tensor) -> Tensor:
    """Without `init_hidden` a neuron also returns its state, which no next module can take."""
    return result[0] if isinstance(result := forward(current), tuple) else result


def _within(tape: Tape, name: str, forward: Any, *args: Any, **kwargs: Any) -> Any:
    tape.places.append(name)
    result = forward(*args, **kwargs)
    tape.places.pop()
    return result
