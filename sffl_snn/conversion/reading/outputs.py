"""Reads what an observed model returns: of which spikes and potentials, and how reduced."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sffl_chip.circuit.returns import ENDINGS, ModelReadout, Returned, Term
from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT
from sffl_snn.conversion.reading.linear import Affine, close
from sffl_snn.conversion.watching.observation import Observation
from sffl_snn.conversion.watching.tape import Node, Sender

_MIXES_STEPS = (
    "mixes the steps in a way that a circuit cannot. It can give each step, the last, the maximum "
    "or a weighted sum. For a leaky sum at each step, use Leaky(reset_mechanism='none')."
)


def read_outputs(observation: Observation) -> tuple[ModelReadout, list[Sender]]:
    """Each term's `output` is an index into the senders, and its gain is for the model's units."""
    tensors: list[Any] = []
    nesting = _nesting(observation.returned, observation.steps, tensors)
    if not tensors:
        raise UserError("The model returns no tensor.")
    senders: list[Sender] = []
    returned = []
    for index, tensor in enumerate(tensors):
        name = f"The model's output {index}" if len(tensors) > 1 else "The model's output"
        reader = _TensorReader(name, len(observation.batch), observation.steps, senders)
        returned.append(reader.read(_node_of(tensor, observation, name)))
    return ModelReadout(tuple(returned), json.dumps(nesting)), senders


def tensors_in(result: Any, readout: ModelReadout) -> list[Tensor]:
    """Those of a model's result, in the order of the readout's."""

    def found(part: Any, entry: Any) -> list[Tensor]:
        if not isinstance(entry, list):
            return [] if entry is None else [part]
        kind, entries = entry
        if kind == "steps":
            return [torch.stack(part)]
        keyed = entries if kind == "dict" else enumerate(entries)
        return [tensor for key, inner in keyed for tensor in found(part[key], inner)]

    return found(result, json.loads(readout.nesting))


def by_input_and_step(tensor: Tensor, returned: Returned) -> Tensor:
    """float32 [input, time, feature], from the tensor as the model returns it."""
    if returned.time_axis is None:
        tensor = tensor.movedim(returned.batch_axis, 0)[:, None]
    else:
        tensor = tensor.movedim((returned.batch_axis, returned.time_axis), (0, 1))
    return tensor.reshape(*tensor.shape[:2], -1).float().cpu()


def _nesting(part: Any, steps: int, tensors: list[Any]) -> Any:
    """As `ModelReadout.nesting`. A list with a tensor for each step joins `tensors` as one."""
    if part is None:
        return None
    if isinstance(part, Tensor):
        tensors.append(part)
        return len(tensors) - 1
    if _is_list_of_steps(part, steps):
        tensors.append(part)
        return ["steps", len(tensors) - 1]
    if isinstance(part, Mapping):
        return ["dict", [[key, _nesting(inner, steps, tensors)] for key, inner in part.items()]]
    if isinstance(part, tuple | list):
        kind = "tuple" if isinstance(part, tuple) else "list"
        return [kind, [_nesting(inner, steps, tensors) for inner in part]]
    raise UserError(
        f"The model returns a {type(part).__name__}. A circuit returns tensors, alone or in "
        "tuples, lists and dictionaries."
    )


def _is_list_of_steps(part: Any, steps: int) -> bool:
    """One or two tensors are likelier different things, such as spikes and potentials."""
    if not isinstance(part, list) or len(part) != steps or steps <= 2:
        return False
    return all(isinstance(each, Tensor) and each.shape == part[0].shape for each in part)


def _node_of(tensor: Tensor | list[Tensor], observation: Observation, name: str) -> Node:
    tape = observation.tape
    nodes = [tape.nodes.get(each) for each in (tensor if isinstance(tensor, list) else [tensor])]
    if None in nodes:
        causes = "".join(f" Values left torch through {escape}." for escape in tape.escapes)
        raise UserError(f"{name} is not computed from its neurons by torch's functions.{causes}")
    if isinstance(tensor, list):
        return Node((len(nodes), *nodes[0].shape), lambda *steps: torch.stack(steps), nodes)
    return nodes[0]


@dataclass
class _TensorReader:
    name: str
    batch: int
    steps: int
    senders: list[Sender]  # gains one for each term

    def read(self, node: Node) -> Returned:
        """Its last operations may be a maximum over time, and one of the `ENDINGS`."""
        if node.name in ENDINGS:
            axis = _axis_of(node)
            if axis is None:
                axis = 0 if len(node.shape) in (0, 1, 3) else 1  # torch's rule
            return replace(self.read(node.arguments[0]), ending=(node.name, axis))
        return self._maximum_over_time(node) or self._linear(node)

    def _maximum_over_time(self, node: Node) -> Returned | None:
        is_first_of_pair = not node.name and node.options == (0,)  # `max` also gives indices
        maximum = node.arguments[0] if is_first_of_pair else node
        axis = _axis_of(maximum)
        if maximum.name not in ("max", "amax") or axis is None:
            return None
        by_step = maximum.arguments[0]
        returned = self._linear(by_step)
        axis %= len(by_step.shape)
        if returned.time_axis != axis or len(node.shape) == len(by_step.shape):
            return None
        batch_axis = returned.batch_axis - (axis < returned.batch_axis)
        return replace(returned, batch_axis=batch_axis, time_axis=None, largest=True)

    def _linear(self, node: Node) -> Returned:
        batch_axis, time_axis = self._axes(node)
        if time_axis is None:
            terms, offset = self._reduced(node.then(lambda values: values.movedim(batch_axis, 0)))
        else:
            axes = batch_axis, time_axis
            terms, offset = self._each_step(node.then(lambda values: values.movedim(axes, (0, 1))))
        flat = offset.flatten().numpy()
        features = tuple(offset.shape)
        return Returned(tuple(terms), features, flat, np.zeros_like(flat), batch_axis, time_axis)

    def _check_from_neurons(self, affine: Affine) -> None:
        senders = [leaf.sender for leaf in affine.leaves]
        if not senders or any(sender is None or sender.population == INPUT for sender in senders):
            raise UserError(
                f"{self.name} takes the input or a max pooling of currents directly, or nothing. "
                "A circuit returns only what is linear in its neurons' spikes and potentials."
            )

    def _axes(self, node: Node) -> tuple[int, int | None]:
        """The batch's and the steps': their first entries depend on only one example or step."""
        affine = Affine(node)
        self._check_from_neurons(affine)

        def gradients(axis: int, index: int) -> dict[Node, Tensor]:
            weights = torch.zeros(node.shape)
            weights.select(axis, index).normal_()
            return affine.gradients(weights)

        def is_batch(axis: int) -> bool:
            if node.shape[axis] != self.batch:
                return False
            return not any(gradient[1:].any() for gradient in gradients(axis, 0).values())

        def is_time(axis: int) -> bool:
            if node.shape[axis] != self.steps:
                return False
            first_steps = {leaf.step for leaf in gradients(axis, 0)}
            last_steps = {leaf.step for leaf in gradients(axis, -1)}
            return first_steps == {0} and self.steps - 1 in last_steps

        axes = range(len(node.shape))
        batch_axis = next(filter(is_batch, axes), None)
        if batch_axis is None:
            raise UserError(
                f"{self.name} mixes the examples of a batch, as a loss does. Leave it out."
            )
        return batch_axis, next((a for a in axes if a != batch_axis and is_time(a)), None)

    def _each_step(self, node: Node) -> tuple[list[Term], Tensor]:
        """The terms and the offset of [input, step, ...]. Every step must be as the last is."""
        last = Affine(node.then(lambda values: values[:, -1]))
        terms = [self._term(last, leaf) for leaf in last.leaves]
        gains = {self.senders[term.output]: torch.tensor(term.gain) for term in terms}

        whole = Affine(node)
        weights = torch.randn(whole.shape)
        gradients = whole.gradients(weights)

        def is_as_the_last(leaf: Node) -> bool:
            if leaf.sender not in gains:
                return False
            gain = gains[leaf.sender]
            of_its_step = weights[:, leaf.step].reshape(self.batch, -1)
            expected = of_its_step @ gain.T if gain.ndim == 2 else of_its_step * gain
            return close(gradients[leaf].flatten(1), expected)

        one_leaf_a_step = len(gains) == len(terms) and len(gradients) == len(terms) * self.steps
        same_offset = close(whole.offset, last.offset)
        if not (one_leaf_a_step and same_offset and all(map(is_as_the_last, gradients))):
            raise UserError(f"{self.name} {_MIXES_STEPS}")
        return terms, last.offset

    def _reduced(self, node: Node) -> tuple[list[Term], Tensor]:
        """The same for [input, ...]. A sender's steps must have equal weights, but for a factor."""
        affine = Affine(node)
        gradients = affine.gradients(torch.randn(affine.shape))
        terms = []
        for sender in dict.fromkeys(leaf.sender for leaf in gradients):
            leaves = [leaf for leaf in gradients if leaf.sender == sender]
            strongest = max(leaves, key=lambda leaf: float(gradients[leaf].norm()))
            pattern = gradients[strongest]
            profile = torch.zeros(self.steps)
            for leaf in leaves:
                factor = (gradients[leaf] * pattern).sum() / pattern.square().sum()
                if (gradients[leaf] - factor * pattern).abs().max() > 2e-3 * pattern.abs().max():
                    raise UserError(f"{self.name} {_MIXES_STEPS}")
                profile[leaf.step] += factor
            terms.append(_with_profile(self._term(affine, strongest), profile))
        return terms, affine.offset

    def _term(self, affine: Affine, leaf: Node) -> Term:
        assert leaf.sender
        gain = affine.gains(leaf)
        if gain is None:
            gain = affine.matrix(leaf, self.name.lower()).T
        self.senders.append(leaf.sender)
        return Term(len(self.senders) - 1, gain.contiguous().numpy())


def _with_profile(term: Term, profile: Tensor) -> Term:
    """As a sum in which each step has this weight."""
    if close(profile, torch.ones_like(profile)):
        return replace(term, over="sum")
    only_the_last = torch.zeros_like(profile)
    only_the_last[-1] = 1
    if close(profile, only_the_last):
        return replace(term, over="last")
    return replace(term, over="sum", profile=profile.numpy())


def _axis_of(node: Node) -> int | None:
    first = node.options[0] if node.options else None
    axis = node.keywords.get("dim", node.keywords.get("axis", first))
    return axis if isinstance(axis, int) else None
