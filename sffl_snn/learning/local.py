"""Phase 1: one block learns alone, by shaping the ED of its counts."""

import operator
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sffl_chip.errors import UserError
from sffl_snn.learning import ranks
from sffl_snn.learning.ed import ed_terms, orthonormal_projection, trial_ed_terms
from sffl_snn.learning.stage import Examples, Stage
from sffl_snn.model.events import EventNetwork
from sffl_snn.model.network import Network
from sffl_snn.recipes.schema import Recipe, of_block
from sffl_snn.seeds import derive, generator

LocalLoss = Callable[[Tensor], Tensor]  # from counts [trial, image, channel, y, x] to a scalar

_CONSISTENCY = 3  # the weight of log ED_c against log ED_d, at α = 0.5 and in one step
_JUDGED_UPDATES = 20  # in fewer, the batches differ by more than the loss can fall


def block_projection(recipe: Recipe, block: int) -> Tensor | None:
    """The fixed projection [k, channel of a group] behind which each group's ED is taken.

    It is None at full width: a rotation changes no ED, so it need not be multiplied out.
    """
    channels = recipe.network.channels[block] // recipe.network.groups(block)
    k = of_block(recipe.learning.projection, block)
    if k == "random":
        k = int(generator(recipe.seed, "k", block).integers(10, 61))
    if isinstance(k, str) or k >= channels:
        return None
    rng = torch.Generator().manual_seed(derive(recipe.seed, "projection", block))
    return orthonormal_projection(channels, k, rng)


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
        learning = self.recipe.learning
        self.name, self.length = f"block {index + 1}", learning.updates
        self.index, self.round, self.custom = index, round_, custom
        self.steps = learning.steps or (1 if isinstance(network, EventNetwork) else self._window())
        self.groups = self.recipe.network.groups(index)
        projection = block_projection(self.recipe, index)
        self.projection = None if projection is None else projection.to(network.engine.device)
        rates = self.rate_groups(range(index, index + 1))
        self.optimiser = torch.optim.AdamW(rates, weight_decay=learning.weight_decay, fused=True)

    def begin(self) -> None:
        self.calibrate(self.index)

    def end(self) -> None:
        if self.length:
            self.calibrate(self.index)

    def diagnose(self, history: Sequence[Mapping[str, Any]]) -> str | None:
        own = [entry for entry in history if entry["stage"] == self.name]
        if not own or self.round < self.recipe.learning.rounds - 1:
            return None
        half = max(len(own) // 2, 1)
        first, last = own[:half][:3], own[-half:][-10:]
        name, learning = self.name.capitalize(), self.recipe.learning

        def change(metric: str) -> tuple[float, float]:
            return fmean(each[metric] for each in first), fmean(each[metric] for each in last)

        (before, after), (_, rate) = change("ed_d"), change("rate")
        if self.recipe.network.blocks != "relu" and not 0.002 < rate < 0.9:
            return (
                f"{name} is {'saturated' if rate > 0.5 else 'almost silent'}: its outputs fire at "
                f"{rate:.1%} of the steps. Change network.offset or network.gain."
            )
        channels = self.network.blocks[self.index].channels
        k = channels if self.projection is None else self.groups * len(self.projection)
        if learning.per_trial:  # here ED_d may rightly stay low, or give way to ED_c
            collapsed = after < 0.6 * before
            stalled = len(own) >= _JUDGED_UPDATES and operator.le(*change("loss"))
        else:
            stalled = after < k / 2 and (after < 3 or after < 1.05 * before)
            collapsed = stalled and after < 0.8 * before
        if not (collapsed or stalled):
            return None
        return (
            f"{name} has {'collapsed' if collapsed else 'stalled'}: its ED_d went from "
            f"{before:.1f} to {after:.1f} of a possible {k}, so it may be worse than untrained. "
            "Keep learning.alpha at 0.5 or less, and try another learning.rate, a larger "
            "learning.batch or more learning.updates."
        )

    def schedule(self, number: float) -> float:
        return super().schedule((self.round * self.length + number) / self.recipe.learning.rounds)

    def loss(self, number: int) -> tuple[Tensor, dict[str, Tensor]]:
        learning, learner = self.recipe.learning, range(self.index, self.index + 1)
        number += self.round * self.length
        (*_, counts), chosen = self.batch(
            self.name, number, learning.batch, learning.trials, learner, steps=self.steps
        )
        # Channels are last in memory, and so their gradients are when they are joined again.
        groups = counts.movedim(2, -1).chunk(self.groups, -1)
        terms = [self._terms(each.movedim(-1, 2), chosen) for each in groups]
        loss, ed_c, ed_d = torch.stack(terms).mean(0)
        rate = counts.detach().sum().float() / (counts.numel() * self.steps)
        return loss, {"loss": loss.detach(), "ed_c": ed_c, "ed_d": ed_d * self.groups, "rate": rate}

    def _terms(self, counts: Tensor, chosen: Tensor) -> Tensor:
        """The loss, ED_c and ED_d of one group's counts, for the examples at indices `chosen`."""
        learning = self.recipe.learning
        alpha = of_block(learning.alpha, self.index)
        if learning.rule == "ed":
            labels = None
            if learning.group_by_label:
                labels = F.one_hot(self.labels[chosen], self.examples.classes)
            ed_c, ed_d = ed_terms(
                counts, self.projection, labels, centred=learning.centred, total=ranks.total
            )
            loss = alpha * ed_c - (1 - alpha) * ed_d
        else:
            ed_c, ed_d = trial_ed_terms(counts, self.projection, total=ranks.total)
            weight = _CONSISTENCY * self.steps**0.5  # a longer window leaves less noise to weigh
            loss = alpha * weight * ed_c.log() - (1 - alpha) * ed_d.log()
        return torch.stack(
            [_checked(self.custom(counts.float())) if self.custom else loss, ed_c, ed_d]
        )

    def _window(self) -> int:
        """The noise is strongest in one step, but that samples a rate only after a random phase."""
        short = self.recipe.learning.per_trial and self.network.phased(self.index)
        return 1 if short else self.network.steps


def _checked(loss: object) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
        given = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
        raise UserError(
            f"The loss must give one number as a tensor that has a gradient, not {given}."
        )
    return loss.reshape(())
