"""From a model and its examples to the float network, by watching the model run."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sffl_chip.circuit.returns import Returned
from sffl_chip.errors import UserError
from sffl_snn.conversion.affine import close
from sffl_snn.conversion.network import Population
from sffl_snn.conversion.results import Results, for_any_length, read_results
from sffl_snn.conversion.subject import ModelFailed, Observation, Subject
from sffl_snn.conversion.tape import Sender
from sffl_snn.conversion.topology import Topology

_WATCHED_STEPS = 8  # of a model of one step, beyond any `longest_delay` that it states
_SHORT = 24  # steps at most, of a second look at a model with its own loop
_BATCH, _BATCH_VALUES = 32, 2**21  # more examples measure more weights at once


@dataclass(frozen=True, eq=False)
class Findings:
    subject: Subject
    seen: Observation
    topology: Topology
    populations: list[Population]
    places: dict[Sender, int]  # among the populations
    results: Results
    steps: int
    any_length: bool
    any_batch: bool  # a model may have its batch's size written into it


def read_model(
    model: nn.Module, examples: Tensor, time_axis: int | None, steps: int | None
) -> Findings:
    """`examples` are [input, frame, *features]."""
    size = _BATCH_VALUES // (examples[0].numel() * (16 if time_axis is None else 1))
    size = min(max(size, 2), _BATCH)
    few, failures = examples[torch.arange(size) % len(examples)], []
    watched = _WATCHED_STEPS + getattr(model, "longest_delay", 0)
    for batch, loops in ((few, True), (few, False), (examples, True), (examples, False)):
        subject = Subject(model, time_axis, loops)
        try:
            seen = subject.observe(batch, watched)
        except ModelFailed as error:
            failures.append(str(error))
            continue
        if not (calls := {each.steps for each in seen.populations}):
            raise UserError("The model calls none of snnTorch's neurons, such as snntorch.Leaky.")
        repeated = calls == {1} or (time_axis is None and steps and calls != {steps})
        if not (loops and repeated):
            break
    else:
        causes = " Or, taken as a model of one step: ".join(dict.fromkeys(failures[-2:]))
        raise UserError(f"The model fails on the examples. {causes}") from None
    steps = _steps(seen, watched if not loops else None, examples.shape[1], time_axis, steps)
    topology = Topology(seen, tuple(examples.shape[2:]))
    results = read_results(seen, len(batch), steps if loops else watched)
    populations, places = topology.populations(results.sources)
    general: Results | None = results
    if loops and time_axis is not None:
        general = _at_other_lengths(subject, batch, populations, results)
    elif loops and not all(map(_free_of_length, results.returned)):
        general = None
    flexible = general is not None, batch is few
    return Findings(
        subject, seen, topology, populations, places, general or results, steps, *flexible
    )


def _steps(
    seen: Observation, watched: int | None, frames: int, time_axis: int | None, asked: int | None
) -> int:
    """Of a window. A model of one step was `watched` for so many."""
    own = watched or (frames if time_axis is not None else max(n.steps for n in seen.populations))
    for each in seen.populations:
        if each.steps != own:
            raise UserError(
                f"{each.name} takes {each.steps} steps where {own} were expected. Each layer must "
                "take one for each step of the input, and keep its state from one to the next. If "
                "the model has its own loop, leave out steps=; if time is an axis, give time_axis=."
            )
    if time_axis is not None and asked not in (None, frames):
        raise UserError(f"steps is {asked}, but the examples have {frames}. Leave it out.")
    if watched and time_axis is None:
        if asked is None:
            raise UserError(
                "The model takes one step at a time. Say for how many to show a still input, with "
                "steps=, or which axis of the examples is time, with time_axis=."
            )
        return asked
    return frames if watched else own


def _at_other_lengths(
    subject: Subject, batch: Tensor, populations: list[Population], results: Results
) -> Results | None:
    """The results for any number of steps, if the model is the same network with fewer."""
    steps = batch.shape[1]
    fewer = min(steps - 1, _SHORT + max(link.delay for each in populations for link in each.links))
    try:
        seen = subject.observe(batch[:, :fewer], fewer)
        if fewer < 3 or {each.steps for each in seen.populations} != {fewer}:
            return None
        short = read_results(seen, len(batch), fewer)
        again, _ = Topology(seen, tuple(batch.shape[2:])).populations(short.sources)
    except UserError:
        return None
    old, new = map(_all_weights, (populations, again))
    same = old.shape == new.shape and close(old, new)
    return for_any_length(results, short, steps, fewer) if same else None


def _free_of_length(returned: Returned) -> bool:
    """Any but a plain sum may hold the number of steps in its gain or its offset."""
    sums = [term for term in returned.terms if term.over == "sum"]
    plain = all(term.profile is None and (term.gain == 1).all() for term in sums)
    return not sums or (plain and not returned.offset.any())


def _all_weights(populations: list[Population]) -> Tensor:
    weights = [link.weight for each in populations for link in each.links]
    return torch.cat([each.flatten() for each in (*weights, *(n.bias for n in populations))])
