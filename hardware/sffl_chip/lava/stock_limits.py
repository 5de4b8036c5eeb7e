"""What Lava's own processes can express, and when each layer then takes its steps."""

from sffl_chip.circuit import Circuit
from sffl_chip.errors import UserError
from sffl_chip.graph import INPUT, Graph
from sffl_chip.graph.features import FORMAT_3, RESETS, check_features
from sffl_chip.graph.ranges import peak_sum

STOCK = "Lava's own processes"
STOCK_FEATURES = (FORMAT_3 - RESETS) - {
    "pooling.kind=max",
    "neurons.thresholds[]",
    "neurons.leak[]",
    "neurons.current_leak[]",
    "noise.threshold",
    "noise.delay",
}
_CONV_LIMIT = 2**23 - 1  # Lava's Conv wraps past this
_REMEDY = "Our process models run it: simulate without --stock."


def check_stock(network: Circuit | Graph, remedy: str = _REMEDY) -> None:
    """Refuse, by layer and by name, what Lava's own processes cannot express."""
    graph = network if isinstance(network, Graph) else network.graph
    check_features(graph, STOCK_FEATURES, STOCK, remedy)
    for number, layer in enumerate(graph.layers, 1):
        convolutions = [connection for connection in layer.connections if not connection.dense]
        if any(peak_sum(connection) > _CONV_LIMIT for connection in convolutions):
            raise UserError(
                f"Layer {number} has a convolution whose sums can pass {_CONV_LIMIT:,}, which "
                f"{STOCK} cannot express. {remedy}".strip()
            )
    layer_lags(graph, remedy)


def layer_lags(graph: Graph, remedy: str = _REMEDY) -> list[int]:
    """The fewest steps by which each layer's neurons can trail the input.

    Synapses take a step, and so does pooling. A connection's own delay pays for these steps.
    """
    lags = [0] * len(graph.layers)
    for _ in range(len(lags) + 1):  # Bellman-Ford: lags that still rise after this rise for ever
        raised = []
        for index, layer in enumerate(graph.layers):
            for connection in layer.connections:
                needed = source_lag(graph, lags, connection.source, index) + 1 - connection.delay
                if needed > lags[index]:
                    lags[index] = needed
                    raised.append(index)
        if not raised:
            return lags
    raise UserError(
        f"Layer {raised[0] + 1} is in a cycle whose delays add up to less than one step for each "
        f"connection and pooling on it, which {STOCK} cannot express. {remedy}".strip()
    )


def source_lag(graph: Graph, lags: list[int], source: int, target: int | None = None) -> int:
    """Of the signal that a connection from `source` to the layer `target` takes."""
    if source == INPUT:
        return 0
    pooled = source != target and graph.layers[source].pooling is not None
    return lags[source] + 1 if pooled else lags[source]
