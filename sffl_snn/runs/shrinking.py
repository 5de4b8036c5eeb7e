"""Cheaper versions of a recipe: coarser, shallower, sparser and narrower."""

from collections.abc import Iterator
from math import prod

from sffl_chip.graph.activity import NEURON_UPDATE_PJ, SYNAPTIC_EVENT_PJ
from sffl_snn.data import Data
from sffl_snn.model.geometry import Geometry, block_geometries
from sffl_snn.recipes import Recipe, load_recipe
from sffl_snn.recipes.schema import of_block

FEWEST_CHANNELS = 4
_STRIDES = 2, 3, 4, 6, 8, 12
_FEWEST_POSITIONS = 4  # along a side of the first block, for a stride to make sense
_USUAL_ACTIVITY = 0.3  # the share of a neuron's synapses that get an event in a step
_LARGEST_KERNEL = 15
_FEWEST_SYNAPSES = 4
_AS_THE_LAST = "gain", "offset", "synapses", "group_size"
_CHANGED = "channels", "stride", "kernel", "pool", "padded", *_AS_THE_LAST
KEYS = [f"network.{name}" for name in _CHANGED]  # the settings that shrinking may change


def layouts(recipe: Recipe, data: Data) -> Iterator[Recipe]:
    """The recipe, and the same with a stride in place of its first pooling, or as one block."""
    network = recipe.network
    depth = len(network.channels)
    yield recipe
    for stride in _STRIDES:
        if max(data.shape[2:]) // stride < _FEWEST_POSITIONS:
            break
        if stride <= network.stride[0]:
            continue
        kernel = min(max(network.kernel[0], 2 * stride + 1), _LARGEST_KERNEL)
        first = {"stride": stride, "kernel": kernel, "pool": 1, "padded": False}
        if depth > 1:
            yield _with_first_block(recipe, first)
        # A lone block sees further, and fires as sparsely as a last one.
        first |= {"kernel": min(kernel + 2, _LARGEST_KERNEL), "channels": network.channels[-1]}
        first |= {name: of_block(getattr(network, name), depth - 1) for name in _AS_THE_LAST}
        yield load_recipe(recipe, {f"network.{name}": value for name, value in first.items()})


def sparser(recipe: Recipe, data: Data) -> Recipe:
    """With half of the synapses, if its blocks can be pruned."""
    if recipe.learning.rule == "plastic" or any(recipe.network.separable):
        return recipe
    synapses = [max(count // 2, min(count, _FEWEST_SYNAPSES)) for count in _synapses(recipe, data)]
    return load_recipe(recipe, {"network.synapses": synapses})


def scaled(recipe: Recipe, scale: float) -> Recipe:
    """The last block is `scale` times as wide. The others, which it draws on, change less."""
    *early, last = recipe.network.channels
    widths = [*(channels * scale**0.5 for channels in early), last * scale]
    channels = list(map(min, map(_rounded, widths), recipe.network.channels))
    return load_recipe(recipe, {"network.channels": channels})


def scaled_to(recipe: Recipe, data: Data, cost: float) -> Recipe:
    """The widest version whose `rough_cost` is at most this, or else the narrowest."""
    low = 0.0
    high = 1.0
    if rough_cost(recipe, data) <= cost:
        return recipe
    for _ in range(16):
        middle = (low + high) / 2
        if rough_cost(scaled(recipe, middle), data) <= cost:
            low = middle
        else:
            high = middle
    return scaled(recipe, low)


def rough_cost(recipe: Recipe, data: Data) -> float:
    """In proportion to a step's energy, without any spikes being counted."""
    cost = 0.0
    for geometry, synapses in zip(_geometries(recipe, data), _synapses(recipe, data), strict=True):
        events = _USUAL_ACTIVITY * synapses
        cost += prod(geometry.neurons) * (NEURON_UPDATE_PJ + events * SYNAPTIC_EVENT_PJ)
        cost += prod(geometry.output) * NEURON_UPDATE_PJ if geometry.pool > 1 else 0
    return cost


def described(recipe: Recipe, data: Data) -> str:
    """Its blocks, in words."""
    blocks = []
    for geometry, synapses in zip(_geometries(recipe, data), _synapses(recipe, data), strict=True):
        channels, height, width = geometry.neurons
        blocks.append(f"{channels} channels of {height}×{width} neurons with {synapses} synapses")
    return ", then ".join(blocks)


def _with_first_block(recipe: Recipe, settings: dict[str, int]) -> Recipe:
    network = recipe.network
    later = range(1, len(network.channels))
    changes = {
        f"network.{name}": [value, *(of_block(getattr(network, name), block) for block in later)]
        for name, value in settings.items()
    }
    return load_recipe(recipe, changes)


def _geometries(recipe: Recipe, data: Data) -> list[Geometry]:
    _, channels, height, width = data.shape
    events = data.format.kind == "events"
    copies = recipe.input.delays + 1 if events else 1
    return block_geometries(recipe.network, (copies * channels, height, width), events)


def _synapses(recipe: Recipe, data: Data) -> list[int]:
    """Of a neuron in each block."""
    counts = []
    for block, geometry in enumerate(_geometries(recipe, data)):
        kept = of_block(recipe.network.synapses, block)
        counts.append(
            geometry.kernel_weights if kept == "all" else min(kept, geometry.kernel_weights)
        )
    return counts


def _rounded(width: float) -> int:
    """Down, to a number that divides into groups of a sensible size."""
    step = 32 if width >= 256 else 4 if width >= 32 else 1
    return max(int(width) // step * step, FEWEST_CHANNELS)
