"""Runs a circuit in Lava. Importing this package does not import Lava."""

from sffl_chip.lava.install import LavaMissing, require_lava
from sffl_chip.lava.protocol import LavaFailed
from sffl_chip.lava.stock_limits import check_stock

__all__ = ["LavaFailed", "LavaMissing", "check_stock", "require_lava"]
