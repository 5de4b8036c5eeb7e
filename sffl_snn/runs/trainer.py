"""Takes a network through the stages of training, from the start or from a checkpoint."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from torch import nn

from sffl_chip.progress import progress_bar
from sffl_snn.learning import ranks
from sffl_snn.learning.confidence import CalibratedReadoutStage, make_judge
from sffl_snn.learning.local import BlockStage, LocalLoss
from sffl_snn.learning.plastic import PlasticStage
from sffl_snn.learning.stage import Examples, Stage
from sffl_snn.learning.supervised import BackpropStage, ReadoutStage
from sffl_snn.model.events import EventNetwork
from sffl_snn.model.network import Network
from sffl_snn.model.readout import LinearReadout, Rounded
from sffl_snn.runs.folder import Saved, arrays_under, tensors_under

CHECKPOINT_SECONDS = 30
log = logging.getLogger("sffl_snn")


class Trainer:
    def __init__(
        self,
        network: Network,
        everything: Examples,
        labelled: Examples,
        loss: LocalLoss | None = None,
        in_lava: bool = False,
    ) -> None:
        recipe = network.recipe
        self.network, self.everything, self.labelled = network, everything, labelled
        self.loss, self.in_lava, self.frozen = loss, in_lava, False
        timing = network.timing if isinstance(network, EventNetwork) else None
        self.readout = LinearReadout(network.shapes[1:], labelled.classes, recipe.readout, timing)
        self.readout.to(network.engine.device)
        self.modules: dict[str, nn.Module] = {"network": network, "readout": self.readout}
        if recipe.readout.calibrated:
            self.modules["twin"] = judge = make_judge(self.readout, labelled, recipe.seed)
            self.last: ReadoutStage = CalibratedReadoutStage(network, labelled, self.readout, judge)
        else:
            self.last = ReadoutStage(network, labelled, self.readout)
        self.metrics: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        for block in network.blocks:
            block.total = ranks.total

    def keep_blocks(self, learnt: Network, metrics: list[dict], warnings: list[str]) -> None:
        """Take another network's blocks, with their history, in place of learning."""
        self.network.load_state_dict(learnt.state_dict(), strict=False)
        self.metrics = [entry for entry in metrics if entry["stage"] != self.last.name]
        self.warnings, self.frozen = list(warnings), True

    def run(self, resumed: Saved | None, save: Callable[[Saved], None], progress: bool) -> None:
        first_stage, first_update = 0, 0
        stages = [self.last] if self.frozen else list(self._stages())
        if resumed:
            header, arrays = resumed
            first_stage, first_update = header["position"]
            self.metrics, self.warnings = header["metrics"], header["warnings"]
            modules = self.modules
            if is_older_checkpoint(resumed):  # its blocks stay, and its stage begins again
                first_stage, first_update = min(first_stage, len(stages) - 1), 0
                self.metrics = [each for each in self.metrics if each["stage"] != self.last.name]
                modules = {"network": self.network}
            for name, module in modules.items():
                module.load_state_dict(tensors_under(name, arrays))
        else:  # the first weights may be another run's
            save(self._checkpoint(0, 0, None))
        for index, stage in enumerate(stages):
            if index < first_stage:
                continue
            start = first_update if index == first_stage else 0
            if resumed and start:
                stage.restore(resumed[1])
            else:
                stage.begin()
            saved_at = time.monotonic()
            updates = range(start, stage.length)
            shown = progress and bool(updates) and ranks.rank() == 0
            bar = progress_bar(
                updates, desc=stage.name, total=stage.length, initial=start, shown=shown
            )
            with bar, closing(stage):
                for number in bar:
                    metrics = stage.update(number)
                    self.metrics.append({"stage": stage.name, "update": number, **metrics})
                    bar.set_postfix_str(_summary(metrics), refresh=False)
                    if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                        save(self._checkpoint(index, number + 1, stage))
                        saved_at = time.monotonic()
            stage.end()
            if fault := stage.diagnose(self.metrics):
                self.warnings.append(fault)
                log.warning(fault)
            save(self._checkpoint(index + 1, 0, None))

    def rounded_readout(self) -> Rounded:
        return self.last.rounded()

    def _stages(self) -> Iterator[Stage]:
        network, learning = self.network, self.network.recipe.learning
        if learning.rule == "backprop":
            yield BackpropStage(network, self.labelled, self.readout)
        elif learning.rule == "plastic":
            yield PlasticStage(network, self.everything, self.in_lava)
        else:
            examples = self.labelled if learning.group_by_label else self.everything
            for round_ in range(learning.rounds):
                for index in range(len(network.blocks)):
                    yield BlockStage(network, examples, index, round_, self.loss)
        yield self.last

    def _checkpoint(self, index: int, update: int, stage: Stage | None) -> Saved:
        arrays: dict[str, Any] = {}
        for name, module in self.modules.items():
            arrays |= arrays_under(name, module.state_dict())
        if stage:
            arrays |= stage.state()
        header = {"position": (index, update), "metrics": self.metrics, "warnings": self.warnings}
        return header, arrays


def is_older_checkpoint(saved: Saved) -> bool:
    """Before format 3, an unfinished readout was held in another form."""
    return "circuit" not in saved[0] and "readout/shaping.mean" not in saved[1]


def _summary(metrics: dict[str, float]) -> str:
    names = {"ed_c": "ED_c", "ed_d": "ED_d"}
    return ", ".join(f"{names.get(name, name)} {value:.3g}" for name, value in metrics.items())
