"""Phase 1: one block learns alone, by shaping the ED of its counts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.errors import UserError
from sffl_snn.learning import ranks
from sffl_snn.learning.batches import Examples
from sffl_snn.learning.ed import ed_terms, grouped_ed_terms
from sffl_snn.learning.projection import block_projections
from sffl_snn.learning.stage import Stage, remaining_surplus
from sffl_snn.model.network import Network
from sffl_snn.recipes.schema import of_block
from sffl_snn.seeds import derive

LocalLoss = Callable[[Tensor], Tensor]  # from counts [trial, image, channel, y, x] to a scalar

_CONSISTENCY = 3  # the weight of log ED_c against log ED_d, at α = 0.5 and in one step
_JUDGED_UPDATES = 20  # in fewer, the batches differ by more than the loss can fall
_HEALTHY_RATES = 0.002, 0.9  # spikes a step, of a block's outputs


class BlockStage(Stage):
    """One round of one block, under the recipe's rule or under a user's `custom` loss."""

    def __init__(
        self,
        network: Network,
        examples: Examples,
        index: int,
        round_: int = 0,
        custom: LocalLoss | None = None,
    ) -> None:
        super().__init__(network, examples)
        self.learning = self.recipe.learning
        self.name = f"block {index + 1}"
        self.length = self.learning.updates
        self.index = index
        self.round = round_
        self.custom = custom
        self.steps = self.learning.steps or self._default_steps()
        self.groups = self.recipe.network.groups(index)
        projections = block_projections(self.recipe, index)
        self.projections = None if projections is None else projections.to(network.engine.device)
        self.optimiser = torch.optim.AdamW(
            self.block_parameters(range(index, index + 1)),
            weight_decay=self.learning.weight_decay,
            fused=True,
        )

    def begin(self) -> None:
        if not self.length:  # an untrained block is as sparse as a trained one
            self.network.prune(self.index)
        self.measure_statistics(self.index)
        self._set_drive(self.learning.gain, self.learning.offset)

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().restore(arrays)
        self._set_drive(self.learning.gain, self.learning.offset)

    def close(self) -> None:
        self._set_drive(None, None)

    def end(self) -> None:
        if self.length:
            self.measure_statistics(self.index)

    def schedule(self, number: float) -> float:
        return super().schedule((self.round * self.length + number) / self.learning.rounds)

    def prune(self, updates_done: int) -> None:
        done = (self.round + updates_done / self.length) / self.learning.rounds
        self.network.prune(self.index, remaining_surplus(done))

    def loss(self, number: int) -> tuple[Tensor, dict[str, Tensor]]:
        learning = self.learning
        number += self.round * self.length
        batch = self.examples.trials(self.name, number, learning.batch, learning.trials)
        batch = self.own_share(batch)
        seed = derive(self.recipe.seed, self.name, "noise", number)
        counts = self.block_counts(batch, self.index, learning.trials, self.steps, seed)
        ed_c, ed_d = self._terms(counts, batch.indices)
        loss = _checked(self.custom(counts.float())) if self.custom else self._loss_of(ed_c, ed_d)
        rate = counts.detach().sum().float() / (counts.numel() * self.steps)
        return loss, {"loss": loss.detach(), "ed_c": ed_c.mean(), "ed_d": ed_d.sum(), "rate": rate}

    def diagnose(self, history: Sequence[Mapping[str, Any]]) -> str | None:
        updates = [entry for entry in history if entry["stage"] == self.name]
        if not updates or self.round < self.learning.rounds - 1:
            return None
        return self._rate_fault(updates) or self._ed_fault(updates)

    def _set_drive(self, gain: tuple[float, ...] | None, offset: tuple[float, ...] | None) -> None:
        """A lower gain than the network's makes the noise count for more while the block learns."""
        network = self.recipe.network
        if network.blocks != "relu":
            gain_now = of_block(gain or network.gain, self.index)
            offset_now = of_block(offset or network.offset, self.index)
            self.network.set_drive(self.index, gain_now, offset_now)

    def _default_steps(self) -> int:
        """The noise is strongest in one step, but that samples a rate only after a random phase."""
        samples_rate = self.learning.per_trial and self.network.phased(self.index)
        return 1 if samples_rate or self.network.takes_events else self.network.steps

    def _terms(self, counts: Tensor, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        """Each group's ED_c and ED_d, for the examples at these indices."""
        learning = self.learning
        if learning.rule != "ed":
            return grouped_ed_terms(counts, self.groups, self.projections, total=ranks.total)
        labels = None
        if learning.group_by_label:
            labels = F.one_hot(self.labels[indices], self.examples.classes)
        terms_of = partial(ed_terms, labels=labels, centred=learning.centred, total=ranks.total)
        projections = [None] if self.projections is None else list(self.projections)
        terms = [
            torch.stack([torch.stack(terms_of(group, rows)) for rows in projections]).mean(0)
            for group in counts.chunk(self.groups, 2)
        ]
        ed_c, ed_d = torch.stack(terms).T
        return ed_c, ed_d

    def _loss_of(self, ed_c: Tensor, ed_d: Tensor) -> Tensor:
        """The mean over the groups."""
        alpha = of_block(self.learning.alpha, self.index)
        if self.learning.rule == "ed":
            return (alpha * ed_c - (1 - alpha) * ed_d).mean()
        weight = _CONSISTENCY * self.steps**0.5  # a longer window leaves less noise to weigh
        return (alpha * weight * ed_c.log() - (1 - alpha) * ed_d.log()).mean()

    def _rate_fault(self, updates: Sequence[Mapping[str, Any]]) -> str | None:
        _, rate = _first_and_last(updates, "rate")
        lowest, highest = _HEALTHY_RATES
        if self.recipe.network.blocks == "relu" or lowest < rate < highest:
            return None
        return (
            f"{self.name.capitalize()} is {'saturated' if rate > 0.5 else 'almost silent'}: its "
            f"outputs fire at {rate:.1%} of the steps. Change network.offset or network.gain."
        )

    def _ed_fault(self, updates: Sequence[Mapping[str, Any]]) -> str | None:
        before, after = _first_and_last(updates, "ed_d")
        possible = self.network.blocks[self.index].channels
        if self.projections is not None:
            possible = self.groups * self.projections.shape[1]
        if self.learning.per_trial:  # here ED_d may rightly stay low, or give way to ED_c
            first_loss, last_loss = _first_and_last(updates, "loss")
            collapsed = after < 0.6 * before
            stalled = len(updates) >= _JUDGED_UPDATES and last_loss >= first_loss
        else:
            stalled = after < possible / 2 and (after < 3 or after < 1.05 * before)
            collapsed = stalled and after < 0.8 * before
        if not (collapsed or stalled):
            return None
        return (
            f"{self.name.capitalize()} has {'collapsed' if collapsed else 'stalled'}: its ED_d "
            f"went from {before:.1f} to {after:.1f} of a possible {possible}, so it may be worse "
            "than untrained. Keep learning.alpha at 0.5 or less, and try another learning.rate, a "
            "larger learning.batch or more learning.updates."
        )


def _first_and_last(updates: Sequence[Mapping[str, Any]], metric: str) -> tuple[float, float]:
    """A metric's mean over the first few updates, and over the last few."""
    values = [entry[metric] for entry in updates]
    half = max(len(values) // 2, 1)
    return fmean(values[: min(half, 3)]), fmean(values[-min(half, 10) :])


def _checked(loss: object) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
        given = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
        raise UserError(
            f"The loss must give one number as a tensor that has a gradient, not {given}."
        )
    return loss.reshape(())
