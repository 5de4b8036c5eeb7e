"""What each noise source does with the hashes.

`keys` are uint32 [..., source] for one step, from `hashing.step_keys`; `table` is the
`hashing.neuron_table` of the shape that the source acts on. Results are [..., *shape].
"""

import numpy as np

from sffl_chip.graph.hashing import Source, draw, draw_bell
from sffl_chip.graph.parts import CERTAIN, Noise


def noise_current(noise: Noise, table: np.ndarray, keys: np.ndarray, step: int) -> np.ndarray:
    """Phase, membrane, Gaussian and shared noise: what joins the synaptic current."""
    current = np.zeros(keys.shape[:-1] + table.shape, np.int32)
    if noise.phase and step == 0:
        current += draw(table, _key(table, keys, Source.PHASE), noise.phase)
    if noise.membrane:
        current += _centred(table, _key(table, keys, Source.MEMBRANE), noise.membrane)
    if noise.gaussian:
        current += draw_bell(table, _key(table, keys, Source.GAUSSIAN), noise.gaussian)
    if noise.shared:
        current += shared_current(noise, _key(table, keys, Source.SHARED))
    return current


def shared_current(noise: Noise, keys: np.ndarray) -> np.ndarray:
    """One current for each of the shared source's keys."""
    return _centred(np.zeros(1, np.uint32), keys, noise.shared).reshape(keys.shape)


def threshold_jitter(noise: Noise, table: np.ndarray, keys: np.ndarray) -> np.ndarray | int:
    """What each neuron's threshold gains in this step."""
    if not noise.threshold:
        return 0
    return _centred(table, _key(table, keys, Source.THRESHOLD), noise.threshold)


def happens(chance: int, table: np.ndarray, keys: np.ndarray, source: Source) -> np.ndarray:
    """True with a probability of `chance` out of CERTAIN."""
    return draw(table, _key(table, keys, source), CERTAIN) < chance


def dither(quantum: int, table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """What an input gains before it is rounded down to a multiple of `quantum`."""
    return draw(table, _key(table, keys, Source.QUANTUM), quantum)


def _key(table: np.ndarray, keys: np.ndarray, source: Source) -> np.ndarray:
    """One source's keys, shaped to broadcast against the table."""
    return keys[..., source].reshape(keys.shape[:-1] + (1,) * table.ndim)


def _centred(table: np.ndarray, key: np.ndarray, reach: int) -> np.ndarray:
    """Uniform in ±reach."""
    return draw(table, key, 2 * reach + 1) - reach
