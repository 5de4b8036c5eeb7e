"""Runs a graph in Lava. Importing this package does not import Lava.

The caller's side is the `executor`, with its `supervisor`. Lava lives in a child interpreter:
`child` guards it, and `host` drives a network of our `fast` processes or of Lava's `stock` ones,
through the ports that a `harness` lists.
"""

from sffl_chip.lava.executor import Lava
from sffl_chip.lava.install import LavaMissing, require_lava
from sffl_chip.lava.protocol import LavaFailed
from sffl_chip.lava.simulation import LavaStream, simulate
from sffl_chip.lava.stock_limits import check_stock

__all__ = [
    "Lava",
    "LavaFailed",
    "LavaMissing",
    "LavaStream",
    "check_stock",
    "require_lava",
    "simulate",
]
