"""One run of the model on a tape: its populations of neurons, and what flows into each."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT
from sffl_snn.conversion.network import Dynamics
from sffl_snn.conversion.watching.model import Model, spikes_in
from sffl_snn.conversion.watching.neurons import (
    check_kind,
    current_into,
    dynamics_of,
    has_synaptic_current,
    held_state,
)
from sffl_snn.conversion.watching.tape import Node, Sender, Tape

# Is told of each step of a population: its index, its module after the step, and its spikes.
Listener = Callable[[int, Any, Tensor], None]


@dataclass(eq=False)
class ObservedNeurons:
    """One population. A module may serve several, if each has a state of its own."""

    name: str
    dynamics: Dynamics
    steps: int = 0
    current: Node | None = None  # that flows in at the last step
    spikes: Tensor | None = None  # of the last step


@dataclass(eq=False)
class Observation:
    model: Model
    batch: Tensor  # [input, frame, *features]
    tape: Tape
    neurons: list[ObservedNeurons] = field(default_factory=list)
    returned: Any = None
    # For each module's name, the population of each of its calls.
    calls: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    @property
    def steps(self) -> int:
        return max(neurons.steps for neurons in self.neurons)

    def rerun(self, inputs: Tensor, steps: int, listener: Listener) -> Any:
        """What the model returns for other inputs of so many steps, which it runs without a tape.

        A module that serves several populations takes them in turn, or one after the other.
        """
        served = {name: list(dict.fromkeys(calls)) for name, calls in self.calls.items()}
        in_turn = {name: len(set(calls[:2])) > 1 for name, calls in self.calls.items()}
        calls_so_far: Counter[str] = Counter()

        def watcher(neuron: Any, name: str, forward: Any, *args: Any, **kwargs: Any) -> Any:
            if name not in served:
                raise RuntimeError(f"It calls {name}, unlike on the examples.")
            result = forward(*args, **kwargs)
            turn = calls_so_far[name] if in_turn[name] else calls_so_far[name] // steps
            calls_so_far[name] += 1
            listener(served[name][turn % len(served[name])], neuron, spikes_in(result))
            return result

        return self.model.run(inputs, steps, watcher)

    def watch(self, neuron: Any, name: str, forward: Any, *args: Any, **kwargs: Any) -> Any:
        """The tape ends at a neuron's input, and begins anew at its spikes and its state."""
        check_kind(neuron, name)
        given, *handed_in = (each for each in (*args, *kwargs.values()) if each is not None)
        index = self._population(neuron, name, given, handed_in)
        neurons = self.neurons[index]
        neurons.current = self.tape.nodes.get(current_into(neuron, given, neurons.spikes))
        with self.tape.paused():
            result = forward(*args, **kwargs)

        spikes = spikes_in(result)
        self.tape.mark(spikes, Sender(index), neurons.steps)
        self.tape.mark(neuron.mem, Sender(index, "potential"), neurons.steps)
        if has_synaptic_current(neuron):
            self.tape.mark(neuron.syn, Sender(index, "current"), neurons.steps)
        height = torch.as_tensor(getattr(neuron, "graded_spikes_factor", 1))
        if (height != 1).any():  # a sender's spikes are ones
            self.tape.nodes[spikes] = self.tape.nodes[spikes * height]

        neurons.spikes = spikes
        neurons.steps += 1
        self.calls[name].append(index)
        return result

    def _population(self, neuron: Any, name: str, given: Tensor, handed_in: list[Any]) -> int:
        """The one whose state the call goes on from; or a new one, which starts at rest."""
        state = handed_in or held_state(neuron)
        senders = [self.tape.nodes[each].sender for each in state if each in self.tape.nodes]
        if any(sender is None or sender.population == INPUT for sender in senders):
            raise UserError(
                f"The state of {name} is changed between steps, which a circuit cannot do. Pass "
                "it on as it is, and train again if that changes the results."
            )
        if senders:
            return senders[0].population
        if any(each.shape == given.shape and each.any() for each in state):
            raise UserError(
                f"{name} starts away from rest, and a circuit's neurons start at 0. Start it from "
                "reset_mem(), and train again if that changes the results."
            )
        self.neurons.append(ObservedNeurons(name, dynamics_of(neuron, name)))
        return len(self.neurons) - 1


def observe(model: Model, batch: Tensor, steps: int, tape: Tape | None = None) -> Observation:
    observation = Observation(model, batch, tape or Tape())
    observation.returned = model.run(batch, steps, observation.watch, observation.tape)
    if not observation.neurons:
        raise UserError("The model calls none of snnTorch's neurons, such as snntorch.Leaky.")
    return observation
