"""Training: one update of a block, by our rule or by backpropagation through time (BPTT)."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from sffl_chip.graph.parts import Signal
from sffl_snn.bench.inference import EAGER, ENGINES, FUSED, JELLY, OUR_MODULES, PEERS
from sffl_snn.bench.peers import Peer
from sffl_snn.bench.workload import Figures, Workload
from sffl_snn.engine import Engine, make_engine
from sffl_snn.learning.batches import Examples
from sffl_snn.learning.local import BlockStage
from sffl_snn.model.network import Network, SpikingNetwork
from sffl_snn.recipes import Recipe, load_recipe
from sffl_snn.runs import folder
from sffl_snn.runs.run import Run

_GPU_BATCH = 256
_MEMORY_BATCH = {False: 8, True: 32}  # on a CPU and on a GPU, so that BPTT fits at long windows

OUR_RULE, SAME_RULE = "our rule, fused", "our rule, snnTorch engine"
SAME_LOSS = "our loss, plain snnTorch"  # on our rule's window, by snnTorch's own gradients
BPTT, JELLY_BPTT = "BPTT, snnTorch", "BPTT, SpikingJelly"  # on the network's whole window
LEARNERS = {
    OUR_RULE: FUSED,
    SAME_RULE: OUR_MODULES,
    SAME_LOSS: EAGER,
    BPTT: EAGER,
    JELLY_BPTT: JELLY,
}


class BpttNetwork(SpikingNetwork):
    """The same blocks with a peer's neurons. It is spared the upkeep of their statistics."""

    def __init__(self, recipe: Recipe, signal: Signal, engine: Engine, peer: type[Peer]) -> None:
        super().__init__(recipe, signal, engine)
        self.peer = peer
        self._stacks: dict[int, Peer] = {}  # the last one used, by its depth

    def counts(
        self,
        inputs: np.ndarray,
        *,
        trials: int,
        seed: int,
        learners: range = range(0),
        steps: int | None = None,
        starts: Sequence[int] = (0,),
    ) -> list[Tensor]:
        depth, device = learners.stop if learners else len(self.blocks), self.engine.device
        if depth not in self._stacks:
            drives = [block.drive for block in self.blocks]
            self._stacks = {depth: self.peer(self.layers()[:depth], drives=drives).to(device)}
        for index, block in enumerate(self.blocks):
            block.requires_grad_(index in learners)
        shown = torch.tensor(inputs, device=device).flatten(0, -5)
        repeats = trials // len(inputs)  # each trial has its own inputs, or none has
        counts = self._stacks[depth](shown, steps or self.steps, repeats)
        return [each.flatten(0, 1).unflatten(0, (trials, -1)) for each in counts]


def make_stages(workload: Workload, learner: str, settings: dict[str, int]) -> list[BlockStage]:
    """One for each block. Their learning rate is 0, so the firing rates stay as trained."""
    name = LEARNERS[learner]
    run = Run.unpack(
        folder.read(workload.run), make_engine(ENGINES.get(name, "fused"), workload.device)
    )
    if learner in (BPTT, JELLY_BPTT):
        settings = {"learning.steps": run.recipe.network.steps} | settings
    recipe = load_recipe(run.recipe, {"learning.rate": 0, "learning.updates": 1, **settings})
    parts = recipe, run.network.input, run.network.engine
    network: Network = BpttNetwork(*parts, PEERS[name]) if name in PEERS else SpikingNetwork(*parts)
    network.load_state_dict(run.network.state_dict())
    split = workload.images(recipe.learning.batch)
    examples = Examples(split.images, split.labels, len(run.classes), run.trained.encoder, recipe)
    return [BlockStage(network, examples, index) for index in range(len(network.blocks))]


def measure_training(workload: Workload, learner: str) -> Figures:
    """The mean over the blocks, at the recipe's batch on a CPU."""
    settings = {"learning.batch": _GPU_BATCH} if workload.on_gpu else {}
    return _time_updates(workload, make_stages(workload, learner, settings), share=1)


def measure_window(workload: Workload, learner: str, steps: int) -> Figures:
    """The last block learning from windows of so many steps, for its peak memory."""
    batch = _MEMORY_BATCH[workload.on_gpu]
    settings = {"learning.batch": batch, "network.steps": steps, "learning.steps": steps}
    return _time_updates(workload, make_stages(workload, learner, settings)[-1:], share=0)


def _time_updates(workload: Workload, stages: Sequence[BlockStage], share: float) -> Figures:
    seconds = [workload.time(partial(stage.update, 0), share) for stage in stages]
    learning = stages[0].recipe.learning
    return {
        "images_per_second": learning.batch / fmean(seconds),
        "update_seconds": seconds,
        "batch": learning.batch,
        "trials": learning.trials,
        "window": stages[-1].steps,
    }
