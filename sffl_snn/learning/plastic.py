"""Phase 1 as a local circuit: all blocks learn at once, in integers, without autograd."""

from collections.abc import Generator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from sffl_chip.plasticity import PlasticLayer, Rule, Setpoints
from sffl_chip.plasticity.chain import learn_batch, mean_activity
from sffl_chip.plasticity.fixed import TRACE_ONE, WEIGHT_ONE
from sffl_chip.plasticity.rule import TRIALS
from sffl_snn.learning.batches import Examples
from sffl_snn.learning.stage import Metrics, Stage
from sffl_snn.model.network import Network
from sffl_snn.recipes.schema import of_block
from sffl_snn.seeds import derive

_SETPOINT_IMAGES = 128
_KERNEL_SPREAD = 0.1  # of a new block's float weights, which learning.rate is measured against


def compared_steps(network: Network, index: int, frames: int) -> int:
    """One step samples a block's rates only after a random phase, and only on a still image."""
    short = frames == 1 and network.phased(index)
    return network.recipe.learning.steps or (1 if short else network.steps)


class PlasticStage(Stage):
    """Starts from the untrained network, and holds the firing rates that it has."""

    name = "plasticity"

    def __init__(self, network: Network, examples: Examples, in_lava: bool = False) -> None:
        super().__init__(network, examples)
        self.length = self.recipe.learning.updates * self.recipe.learning.rounds
        self.size = min(self.recipe.learning.batch, len(examples))
        self.in_lava = in_lava
        self.chain: list[PlasticLayer] = []
        self.lava: Generator[list[PlasticLayer], None, None] | None = None

    def begin(self) -> None:
        for index in range(len(self.network.blocks)):
            self.measure_statistics(index)
        if self.length:
            self.chain = self._untrained()

    def state(self) -> dict[str, np.ndarray]:
        return {f"plastic/{index}": layer.state.flat() for index, layer in enumerate(self.chain)}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        untrained = enumerate(self._untrained())
        self.chain = [layer.with_state(arrays[f"plastic/{index}"]) for index, layer in untrained]

    def update(self, number: int) -> Metrics:
        steps = self.network.steps
        if self.in_lava:
            from sffl_chip.lava.learning import learn_in_lava

            updates = range(number, self.length)
            self.lava = self.lava or learn_in_lava(self.chain, steps, self._batch, updates)
            self.chain = next(self.lava)
        else:
            inputs, seed = self._batch(number)
            self.chain, _ = learn_batch(self.chain, inputs, steps, seed, self.network.engine)
        terms = [layer.interneurons.dimensionalities() for layer in self.chain if layer.rule.rate]
        if not terms:
            return {}
        ed_c, ed_d = zip(*terms, strict=True)
        return {"ed_c": fmean(ed_c), "ed_d": fmean(ed_d)}

    def close(self) -> None:
        if self.lava:
            self.lava.close()

    def end(self) -> None:
        """The network rounds the 16-bit synapses as it does any weights, to all of 8 bits."""
        for index, plastic in enumerate(self.chain):
            first = plastic.initial
            state = plastic.state
            weight = state.synapses.reshape(first.weight.shape) / (WEIGHT_ONE * first.threshold)
            self.network.unfold(index, torch.tensor(weight), torch.tensor(state.inputs / TRACE_ONE))

    def diagnose(self, history: Sequence[Mapping[str, Any]]) -> str | None:
        for number, plastic in enumerate(self.chain, 1):
            _, ed_d = plastic.interneurons.dimensionalities()
            channels = len(plastic.initial.weight)
            if plastic.rule.rate and ed_d < min(3, channels / 4):
                return (
                    f"Block {number} has collapsed: its ED_d is {ed_d:.1f} of a possible "
                    f"{channels}, so it may be worse than untrained. Keep learning.lateral on, and "
                    "learning.alpha at 0.5 or less."
                )
        return None

    def _untrained(self) -> list[PlasticLayer]:
        layers = self.network.layers()
        seed = derive(self.recipe.seed, "setpoints")
        inputs, _ = self.examples.trials("setpoints", 0, _SETPOINT_IMAGES, trials=1)
        usual = mean_activity(layers, inputs, self.network.steps, seed, self.network.engine)
        chain = []
        for index, (layer, (rates, *_)) in enumerate(zip(layers, usual, strict=True)):
            # The kernels are still to be learnt, so no neuron has a rate of its own to keep.
            level = np.full_like(rates, rates.sum() // rates.size)
            mean_input = self.network.blocks[index].mean.double().cpu()
            centre = (mean_input * TRACE_ONE).round().long().numpy()
            chain.append(PlasticLayer.of(layer, Setpoints(level, centre), self._rule(index)))
        return chain

    def _rule(self, index: int) -> Rule:
        learning = self.recipe.learning
        return Rule(
            updates=self.length,
            batch=self.size,
            steps=compared_steps(self.network, index, self.examples.images.shape[1]),
            rate=of_block(learning.rate, index) / _KERNEL_SPREAD,
            alpha=of_block(learning.alpha, index),
            lateral=learning.lateral,
        )

    def _batch(self, number: int) -> tuple[np.ndarray, int]:
        inputs, _ = self.examples.trials(self.name, number, self.size, TRIALS)
        return inputs, derive(self.recipe.seed, self.name, "noise", number)
