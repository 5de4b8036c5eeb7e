"""One block's noise in physical units, and its rounding to a Circuit's."""

from dataclasses import dataclass
from typing import Any

from sffl_chip.circuit import Noise
from sffl_chip.errors import UserError
from sffl_chip.graph import Graph
from sffl_chip.graph.hashing import BELL_REACH
from sffl_chip.graph.parts import CERTAIN, INPUT_LIMIT
from sffl_snn.recipes.schema import NoiseSettings, Recipe, of_block

NOISE_ROOM = 4  # thresholds of current that rounding keeps free, within what Lava computes


@dataclass(frozen=True)
class NoiseLevels:
    """In the units of `NoiseSettings`, but with `input` in integer levels."""

    phase: float = 0.0
    membrane: float = 0.0
    shared: float = 0.0
    threshold: float = 0.0
    delay: float = 0.0
    failure: float = 0.0
    input: float = 0.0
    dropout: float = 0.0
    gaussian: float = 0.0

    @property
    def peak(self) -> float:
        """The most that it can move a potential, or a threshold, in one step."""
        current = 3**0.5 * (self.membrane + self.shared) + BELL_REACH * self.gaussian
        return self.phase + max(current, 3**0.5 * self.threshold)

    def rounded(self, threshold: int, input_limit: int = INPUT_LIMIT) -> Noise:
        reach = 3**0.5 * threshold  # of a uniform draw whose standard deviation is one threshold
        return Noise(
            phase=round(self.phase * threshold),
            membrane=round(self.membrane * reach),
            shared=round(self.shared * reach),
            threshold=round(self.threshold * reach),
            delay=round(self.delay * CERTAIN),
            failure=round(self.failure * CERTAIN),
            quantum=min(round(self.input), input_limit),
            dropout=round(self.dropout * CERTAIN),
            gaussian=round(self.gaussian * BELL_REACH * threshold),
        )


def noise_levels(noise: NoiseSettings, block: int, input_levels: float) -> NoiseLevels:
    def scaled(values: tuple[float, ...]) -> float:
        return noise.scale * of_block(values, block)

    return NoiseLevels(
        phase=min(scaled(noise.phase), 1),
        membrane=scaled(noise.membrane),
        gaussian=scaled(noise.gaussian),
        shared=scaled(noise.shared),
        threshold=scaled(noise.threshold),
        delay=min(scaled(noise.delay), 1),
        failure=min(scaled(noise.failure), 1),
        input=scaled((noise.input * input_levels, 0)),
        dropout=min(scaled((noise.dropout, 0)), 1),
    )


def check_noise(recipe: Recipe) -> None:
    for block in range(len(recipe.network.channels)):
        for settings in (recipe.noise, recipe.test_noise):
            peak = noise_levels(settings, block, recipe.input.levels).peak
            if peak > NOISE_ROOM:
                raise UserError(
                    f"The noise of block {block + 1} can reach {peak:.1f} thresholds in one step; "
                    f"the limit is {NOISE_ROOM}."
                )


def noise_settings(graph: Graph) -> NoiseSettings:
    """Those that give the layers' own noise, with `input` as a share of the largest input."""

    layers = graph.layers

    def of(source: str) -> tuple[float, ...]:
        whole = NoiseLevels(**{source: 2**20})  # so large that rounding leaves the unit exact
        units = (getattr(whole.rounded(layer.threshold), source) / 2**20 for layer in layers)
        return tuple(
            getattr(layer.noise, source) / (unit or 1)
            for layer, unit in zip(layers, units, strict=True)
        )

    sources = "phase", "membrane", "gaussian", "shared", "threshold", "delay", "failure"
    own: dict[str, Any] = {source: of(source) for source in sources}
    first = layers[0]
    own |= {"input": first.noise.quantum / graph.input.limit, "dropout": of("dropout")[0]}
    return NoiseSettings.model_construct(**own)
