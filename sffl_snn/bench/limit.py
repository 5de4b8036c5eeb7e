"""One core's limit: the bare additions and neuron updates of a window, each at its peak rate.

The first convolution, event lists, pooling and counting are taken to cost nothing.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from numba import int16, int32, njit

from sffl_chip.fused.lanes import as_integer, count_bits, item, load, store, where, zeros
from sffl_chip.fused.neurons import draw
from sffl_chip.fused.plan import BUNDLES, LANES, plan_summing
from sffl_snn.bench.workload import Figures, Workload

_L1_BYTES = 2**14
_ROWS_A_CALL, _STEPS_A_CALL = 2**20, 2**18


@cache
def row_adder(pairs: int) -> Callable[..., None]:
    @njit(_nrt=False)
    def add_rows(words: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
        """Sums `rows` of int16 [row, pair] into `sums` [2, pair]: words and their high bytes."""
        whole = highs = zeros(int16, pairs)
        for event in range(len(rows)):
            word = load(words, item(rows, event) * pairs, pairs)
            whole += word
            highs += word >> 8
        store(sums, 0, whole)
        store(sums, pairs, highs)

    return add_rows


@cache
def neuron_updater(lanes: int) -> Callable[..., int]:
    @njit(_nrt=False)
    def update(table: np.ndarray, keys: np.ndarray, span: int, threshold: int) -> int:
        """The spikes of `lanes` neurons that integrate one draw of noise for each key."""
        own, potential, fired = load(table, 0, lanes), zeros(int32, lanes), 0
        for step in range(len(keys)):
            potential += draw(own, item(keys, step), span)
            spike = potential > threshold
            potential = where(spike, 0, potential)
            fired += count_bits(as_integer(spike))
        return fired

    return update


def measure_limit(workload: Workload) -> Figures:
    """The limit with all weights in the L1 cache, and with a layer's own group of weights."""
    circuit, rng = workload.circuit, np.random.default_rng(0)

    def additions(words: np.ndarray, pairs: int) -> float:
        rows = rng.integers(words.size // pairs, size=_ROWS_A_CALL, dtype=np.uint32)
        work = partial(row_adder(pairs), words, rows, np.empty((2, pairs), np.int16))
        return 2 * pairs * len(rows) / workload.time(work, share=0.2)

    def updates(lanes: int) -> float:
        table, keys = (rng.integers(2**32, size=n, dtype=np.uint32) for n in (lanes, _STEPS_A_CALL))
        work = partial(neuron_updater(lanes), table, keys, 100, 1000)
        return lanes * len(keys) / workload.time(work, share=0.2)

    groups = [plan_summing(layer.connection).wiring.weight[0] for layer in circuit.layers[1:]]
    by_layer = [additions(group, group.shape[-1]) for group in groups]
    small = torch.zeros(_L1_BYTES // 2, dtype=torch.int16).numpy()  # torch aligns to cache lines
    in_l1 = max(additions(small, lanes // 2) for lanes in BUNDLES)
    update_rate = max(map(updates, (LANES, 2 * LANES)))

    def images_per_second(addition_rates: list[float] | float) -> float:
        adding = np.sum(np.divide(workload.events.layers[1:], addition_rates))
        updating = workload.neurons * circuit.steps / update_rate
        return float(1 / (circuit.trials * (adding + updating)))

    return {
        "additions_per_second": in_l1,
        "layer_additions_per_second": by_layer,
        "layer_group_bytes": [group.nbytes for group in groups],
        "updates_per_second": update_rate,
        "l1_images_per_second": images_per_second(in_l1),
        "cached_images_per_second": images_per_second(by_layer),
    }
