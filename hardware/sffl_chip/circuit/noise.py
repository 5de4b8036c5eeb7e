"""What each noise source does with the stream.

`keys` are uint32 [..., source] for one step, from `stream.step_keys`; `table` is the
`stream.neuron_table` of the shape that the source acts on. Results are [..., *shape].
"""

import numpy as np

from sffl_chip.circuit.encoding import INPUT_LIMIT
from sffl_chip.circuit.network import CERTAIN, Layer
from sffl_chip.circuit.parts import Events, Input, Noise
from sffl_chip.circuit.stream import Source, draw, draw_bell, neuron_table, step_keys, window_keys
from sffl_chip.errors import UserError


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
    return noise.threshold and _centred(table, _key(table, keys, Source.THRESHOLD), noise.threshold)


def happens(chance: int, table: np.ndarray, keys: np.ndarray, source: Source) -> np.ndarray:
    """True with a probability of `chance` out of CERTAIN."""
    return draw(table, _key(table, keys, source), CERTAIN) < chance


def input_keys(taken: Input, inputs: np.ndarray, seed: int, trials: int) -> np.ndarray:
    """`window_keys` for a first layer's input. Events are known by their first frame alone."""
    return window_keys(inputs[:, :1] if isinstance(taken, Events) else inputs, seed, trials)


def delayed(taken: Input, inputs: np.ndarray) -> np.ndarray:
    """Frames [image, frame, channel, y, x] as the synapses see them: the channels at each delay."""
    if not isinstance(taken, Events) or taken.delays == (0,):
        return inputs
    images, frames, *shape = inputs.shape
    copies = np.zeros((images, frames, len(taken.delays), *shape), inputs.dtype)
    for index, delay in enumerate(taken.delays):
        copies[:, delay:, index] = inputs[:, : max(frames - delay, 0)]
    return copies.reshape(images, frames, *taken.shape)


def shown_inputs(layer: Layer, inputs: np.ndarray, windows: np.ndarray, steps: int) -> np.ndarray:
    """`presented_inputs` for a layer, which refuses values that its ranges do not allow for."""
    high = layer.input.limit
    low = -high * layer.input.signed
    if inputs.min(initial=0) < low or inputs.max(initial=0) > high:
        raise UserError(
            f"The encoded input runs from {inputs.min()} to {inputs.max()}; the limit for the "
            f"first layer is {low} to {high}."
        )
    return presented_inputs(layer.noise, delayed(layer.input, inputs), windows, steps, high)


def presented_inputs(
    noise: Noise,
    inputs: np.ndarray,
    windows: np.ndarray,
    steps: int,
    limit: int = INPUT_LIMIT,
    first: int = 0,
) -> np.ndarray:
    """What the host feeds to the first layer: int8 [trial, image, frame, channel, y, x].

    Step t sees frame t · frames // steps. Stochastic input has one frame for each step. `first` is
    the number of the first step, for a later chunk of a stream.
    """
    shown = np.broadcast_to(inputs, windows.shape + inputs.shape[1:])
    if not (noise.dropout or noise.quantum):
        return shown
    table = neuron_table(inputs.shape[2:])
    if noise.dropout:
        keys = step_keys(windows, 0, 1).swapaxes(-1, -2)
        shown = shown * ~happens(noise.dropout, table, keys, Source.DROPOUT)
    if noise.quantum:
        keys = step_keys(windows, 0, steps, first).swapaxes(-1, -2)
        dither = draw(table, _key(table, keys, Source.QUANTUM), noise.quantum)
        dither += shown[:, :, frame_of_step(inputs.shape[1], steps)]
        shown = (dither // noise.quantum * noise.quantum).clip(-limit, limit)
    return shown.astype(np.int8)


def frame_of_step(frames: int, steps: int) -> np.ndarray:
    return np.arange(steps) * frames // steps


def _key(table: np.ndarray, keys: np.ndarray, source: Source) -> np.ndarray:
    return keys[..., source].reshape(keys.shape[:-1] + (1,) * table.ndim)


def _centred(table: np.ndarray, key: np.ndarray, reach: int) -> np.ndarray:
    return draw(table, key, 2 * reach + 1) - reach
