"""Names for what a layer may use and an executor may lack. One that lacks any refuses by name."""

from collections.abc import Collection, Sequence
from enum import Enum

from sffl_chip.circuit.network import Circuit, Layer
from sffl_chip.circuit.parts import Events
from sffl_chip.errors import UserError


class Feature(Enum):
    OTHER_GEOMETRY = "synapses other than an odd, square kernel that keeps the size"
    SHIFTED_CONVOLUTION = "a convolution whose sums are shifted"
    SHIFTED_DENSE = "dense synapses whose sums are shifted"
    SUBTRACTION = "reset by subtraction"
    MAX_POOLING = "max pooling of currents"
    SUM_POOLING = "sum pooling"
    OWN_THRESHOLDS = "threshold mismatch or dead neurons"
    THRESHOLD_JITTER = "threshold jitter"
    SPIKE_JITTER = "spike-time jitter"
    SUMMED_FAILURE = "release failure before sum pooling"


STOCK_LACKS = frozenset(Feature) - {
    Feature.OTHER_GEOMETRY,
    Feature.SHIFTED_DENSE,
    Feature.SUM_POOLING,
}


def features(layer: Layer) -> list[Feature]:
    synapses, noise = layer.synapses, layer.noise
    centred = {*synapses.size} == {2 * synapses.padding[0] + 1} == {2 * synapses.padding[1] + 1}
    used = {
        Feature.OTHER_GEOMETRY: not centred or synapses.stride != (1, 1),
        Feature.SHIFTED_CONVOLUTION: synapses.shift and not layer.dense,
        Feature.SHIFTED_DENSE: synapses.shift and layer.dense,
        Feature.SUBTRACTION: layer.neurons.reset != "zero",
        Feature.MAX_POOLING: layer.pools("max_current"),
        Feature.SUM_POOLING: layer.pools("sum"),
        Feature.OWN_THRESHOLDS: layer.neurons.thresholds is not None,
        Feature.THRESHOLD_JITTER: noise.threshold,
        Feature.SPIKE_JITTER: noise.delay,
        Feature.SUMMED_FAILURE: noise.failure and layer.pools("sum"),
    }
    return [feature for feature, present in used.items() if present]


def check_features(
    layers: Sequence[Layer], lacking: Collection[Feature], executor: str, remedy: str = ""
) -> None:
    """Refuse layers that use what an executor lacks, naming all of it."""
    gaps = [
        f"Layer {number} has {' and '.join(names)}, which {executor} cannot express."
        for number, layer in enumerate(layers, 1)
        if (names := [feature.value for feature in features(layer) if feature in lacking])
    ]
    if gaps:
        raise UserError(" ".join([*gaps, remedy]).strip())


def check_timeless(circuit: Circuit, executor: str) -> None:
    """Refuse time bins and delayed input, for an executor that has neither."""
    taken = circuit.layers[0].input
    if len(circuit.readout.bins) > 1 or (isinstance(taken, Events) and taken.delays != (0,)):
        raise UserError(
            f"The circuit has time bins or delayed input, which {executor} cannot express. Train "
            "it with --set readout.time_bins=1 --set input.delays=0."
        )


def check_stock(
    circuit: Circuit, remedy: str = "Our process models run it: simulate without --stock."
) -> None:
    """Refuse what Lava's own processes cannot express."""
    check_features(circuit.layers, STOCK_LACKS, "Lava's own processes", remedy)
