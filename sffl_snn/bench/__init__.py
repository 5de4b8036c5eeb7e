"""Times one trained, noisy network on our engines, on their peers and in Lava."""

from sffl_snn.bench.suite import PARTS, SIZES, bench

__all__ = ["PARTS", "SIZES", "bench"]
