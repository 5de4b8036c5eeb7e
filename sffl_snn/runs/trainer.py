"""Takes a network through the stages of training, from the start or from a checkpoint."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from torch import nn

from sffl_chip.errors import UserError
from sffl_chip.progress import progress_bar
from sffl_snn.learning import ranks
from sffl_snn.learning.backprop import BackpropStage, TuningStage
from sffl_snn.learning.batches import Examples
from sffl_snn.learning.local import BlockStage, LocalLoss
from sffl_snn.learning.plastic import PlasticStage
from sffl_snn.learning.readout import ReadoutStage
from sffl_snn.learning.stage import Stage
from sffl_snn.model.network import Network
from sffl_snn.model.readout import LinearReadout
from sffl_snn.model.timing import TimeBins
from sffl_snn.runs.folder import Saved, arrays_under, tensors_under

CHECKPOINT_SECONDS = 30
log = logging.getLogger("sffl_snn")

Save = Callable[[Saved], None]


class Position(NamedTuple):
    """The next update."""

    stage: int = 0
    update: int = 0


class Trainer:
    """The blocks learn from `everything`, and the readout from the `labelled` examples.

    `loss` is a user's own for the blocks. With `in_lava`, the plastic rule runs as Lava processes.
    """

    def __init__(
        self,
        network: Network,
        everything: Examples,
        labelled: Examples,
        bins: TimeBins,
        loss: LocalLoss | None = None,
        in_lava: bool = False,
    ) -> None:
        self.network = network
        self.metrics: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        self._frozen = False
        for block in network.blocks:
            block.total = ranks.total
        settings = network.recipe.readout
        readout = LinearReadout(network.shapes[1:], labelled.classes, settings, bins)
        self.readout_stage = ReadoutStage(network, labelled, readout.to(network.engine.device))
        self._stages = [
            *self._block_stages(everything, labelled, loss, in_lava),
            self.readout_stage,
        ]
        # By their names in a checkpoint.
        self._modules: dict[str, nn.Module] = {"network": network, "readout": readout}
        if self.readout_stage.blind is not readout:
            self._modules["twin"] = self.readout_stage.blind

    def keep_blocks(self, learnt: Network, metrics: list[dict], warnings: list[str]) -> None:
        """Take another network's blocks, with their history, in place of learning."""
        self.network.load_state_dict(learnt.state_dict(), strict=False)
        self.metrics = _before_the_readout(metrics)
        self.warnings = list(warnings)
        self._frozen = True
        self._stages = [self.readout_stage]

    def run(self, resumed: Saved | None, save: Save, progress: bool) -> None:
        """Go on from the checkpoint `resumed`, if there is one, and `save` later ones."""
        if resumed:
            position = self._restore(resumed)
        else:  # the first weights may be another run's
            position = Position()
            save(self._checkpoint(position))
        for index in range(position.stage, len(self._stages)):
            stage = self._stages[index]
            start = position if index == position.stage else Position(index)
            if resumed and start.update:
                stage.restore(resumed[1])
            else:
                stage.begin()
            self._update(stage, start, save, progress)
            stage.end()
            if fault := stage.diagnose(self.metrics):
                self.warnings.append(fault)
                log.warning(fault)
            save(self._checkpoint(Position(index + 1)))

    def _block_stages(
        self, everything: Examples, labelled: Examples, loss: LocalLoss | None, in_lava: bool
    ) -> Iterator[Stage]:
        network = self.network
        learning = network.recipe.learning
        if learning.rule == "backprop":
            yield BackpropStage(network, labelled, self.readout_stage.readout)
        elif learning.rule == "plastic":
            yield PlasticStage(network, everything, in_lava)
        else:
            examples = labelled if learning.group_by_label else everything
            for round_ in range(learning.rounds):
                for index in range(len(network.blocks)):
                    yield BlockStage(network, examples, index, round_, loss)
        if network.recipe.tuning.updates:
            yield TuningStage(network, labelled, self.readout_stage.readout)

    def _update(self, stage: Stage, start: Position, save: Save, progress: bool) -> None:
        """All of a stage's updates that are left."""
        saved_at = time.monotonic()
        updates = range(start.update, stage.length)
        shown = progress and bool(updates) and ranks.rank() == 0
        bar = progress_bar(
            updates, desc=stage.name, total=stage.length, initial=start.update, shown=shown
        )
        with bar, closing(stage):
            for number in bar:
                metrics = stage.update(number)
                self.metrics.append({"stage": stage.name, "update": number, **metrics})
                bar.set_postfix_str(_summary(metrics), refresh=False)
                if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                    save(self._checkpoint(Position(start.stage, number + 1), stage))
                    saved_at = time.monotonic()

    def _restore(self, checkpoint: Saved) -> Position:
        header, arrays = checkpoint
        if header.get("frozen", self._frozen) != self._frozen:
            raise UserError(
                f"The run began with frozen={not self._frozen}. Resume it with the same start and "
                "frozen."
            )
        position = Position(*header["position"])
        self.metrics = header["metrics"]
        self.warnings = header["warnings"]
        modules = self._modules
        if is_older_checkpoint(checkpoint):  # its blocks stay, and its stage begins again
            position = Position(min(position.stage, len(self._stages) - 1))
            self.metrics = _before_the_readout(self.metrics)
            modules = {"network": self.network}
        for name, module in modules.items():
            module.load_state_dict(tensors_under(name, arrays))
        return position

    def _checkpoint(self, position: Position, unfinished: Stage | None = None) -> Saved:
        arrays: dict[str, Any] = {}
        for name, module in self._modules.items():
            arrays |= arrays_under(name, module.state_dict())
        if unfinished:
            arrays |= unfinished.state()
        history = {"metrics": self.metrics, "warnings": self.warnings}
        return {"position": position, "frozen": self._frozen, **history}, arrays


def is_older_checkpoint(saved: Saved) -> bool:
    """Before format 3, an unfinished readout was held in another form."""
    return "circuit" not in saved[0] and "readout/shaping.mean" not in saved[1]


def _before_the_readout(metrics: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [entry for entry in metrics if entry["stage"] != ReadoutStage.name]


def _summary(metrics: dict[str, float]) -> str:
    names = {"ed_c": "ED_c", "ed_d": "ED_d"}
    return ", ".join(f"{names.get(name, name)} {value:.3g}" for name, value in metrics.items())
