"""Training: one update of a block, by our rule or by backpropagation through time (BPTT).

Both minimise the same loss, on the same batch and the same number of steps.
"""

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

TRAINING_STEPS = (1, 4)  # our recipes learn from one
MEMORY_STEPS = (4, 16, 64)
_GPU_BATCH = 256
_MEMORY_BATCH = 4  # so that BPTT fits at long windows
_GPU_MEMORY_BATCH = 32

OUR_RULE = "our rule, fused"
SAME_RULE = "our rule, snnTorch engine"
BPTT = "BPTT, snnTorch"
JELLY_BPTT = "BPTT, SpikingJelly"
LEARNERS = {OUR_RULE: FUSED, SAME_RULE: OUR_MODULES, BPTT: EAGER, JELLY_BPTT: JELLY}  # contestants


class BpttNetwork(SpikingNetwork):
    """The same blocks with a peer's neurons. It is spared the upkeep of their statistics."""

    def __init__(self, recipe: Recipe, signal: Signal, engine: Engine, peer: type[Peer]) -> None:
        super().__init__(recipe, signal, engine)
        self.peer = peer
        self._stacks: dict[int, Peer] = {}  # the last one used, by its depth

    def counts(
        self,
        frames: np.ndarray,
        *,
        trials: int,
        seed: int,
        learners: range = range(0),
        steps: int | None = None,
        starts: Sequence[int] = (0,),
    ) -> list[Tensor]:
        depth = learners.stop if learners else len(self.blocks)
        device = self.engine.device
        if depth not in self._stacks:
            drives = [block.drive for block in self.blocks]
            self._stacks = {depth: self.peer(self.layers()[:depth], drives=drives).to(device)}
        for index, block in enumerate(self.blocks):
            block.requires_grad_(index in learners)
        shown = torch.tensor(frames, device=device).flatten(0, -5)
        repeats = trials // len(frames)  # each trial has its own inputs, or none has
        counts = self._stacks[depth](shown, steps or self.steps, repeats)
        return [count.flatten(0, 1).unflatten(0, (trials, -1)) for count in counts]


def make_stages(
    workload: Workload, learner: str, steps: int, batch: int | None = None
) -> list[BlockStage]:
    """One for each block. Their learning rate is 0, so the firing rates stay as trained."""
    name = LEARNERS[learner]
    engine = make_engine(ENGINES.get(name, "fused"), workload.device)
    run = Run.unpack(folder.read(workload.run), engine)
    settings = {"network.steps": steps, "learning.steps": steps}
    settings |= {"learning.rate": 0, "learning.updates": 1}
    settings["learning.batch"] = batch or run.recipe.learning.batch
    recipe = load_recipe(run.recipe, settings)
    network: Network
    if name in PEERS:
        network = BpttNetwork(recipe, run.network.input, engine, PEERS[name])
    else:
        network = SpikingNetwork(recipe, run.network.input, engine)
    network.load_state_dict(run.network.state_dict())
    split = workload.images(recipe.learning.batch)
    examples = Examples(split.images, split.labels, len(run.classes), run.trained.encoder, recipe)
    return [BlockStage(network, examples, index) for index in range(len(network.blocks))]


def measure_training(workload: Workload, learner: str, steps: int) -> Figures:
    """The mean over the blocks, at the recipe's batch on a CPU."""
    stages = make_stages(workload, learner, steps, _GPU_BATCH if workload.on_gpu else None)
    return _time_updates(workload, stages, share=1)


def measure_memory(workload: Workload, learner: str, steps: int) -> Figures:
    """The last block learning from windows of so many steps, for its peak memory."""
    batch = _GPU_MEMORY_BATCH if workload.on_gpu else _MEMORY_BATCH
    return _time_updates(workload, make_stages(workload, learner, steps, batch)[-1:], share=0)


def label(learner: str, steps: int) -> str:
    """Of one measurement, in the report."""
    return f"{learner}, {steps} step{'s' if steps > 1 else ''}"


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
