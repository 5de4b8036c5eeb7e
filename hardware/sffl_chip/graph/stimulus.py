"""From encoded inputs to what an executor is fed: a window for each trial, with its noise key."""

from typing import NamedTuple

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph.hashing import Source, neuron_table, step_keys, window_keys
from sffl_chip.graph.layers import Graph
from sffl_chip.graph.noise import dither, happens
from sffl_chip.graph.parts import Events, Noise, Signal


class Stimulus(NamedTuple):
    """The input of some windows, and their noise. Step t sees frame t · frames // steps."""

    frames: np.ndarray  # int8 [window, frame, channel, y, x]
    keys: np.ndarray  # uint32 [window]
    steps: int

    def part(self, windows: slice | np.ndarray) -> "Stimulus":
        """Only these windows."""
        return Stimulus(self.frames[windows], self.keys[windows], self.steps)

    def by_step(self) -> np.ndarray:
        """[window, step, channel, y, x]."""
        frames = self.frames.shape[1]
        return self.frames[:, frame_of_step(frames, self.steps)]


def present(
    graph: Graph,
    inputs: np.ndarray,
    steps: int,
    *,
    trials: int = 1,
    seed: int = 0,
    keys: np.ndarray | None = None,
    first: int = 0,
    past: np.ndarray | None = None,
) -> Stimulus:
    """Windows [trial · input] for int8 [input, frame, channel, y, x], or each trial's own inputs.

    `keys` [trial, input] replace those that `trials` and `seed` give. For a later chunk of a
    stream, `first` is the number of its first step, and `past` are the `latest_frames` before it.
    """
    signal = graph.input
    _check_values(signal, inputs)
    if keys is None:
        keys = input_keys(graph, inputs, seed, trials)
    if past is None:
        inputs = delayed(signal, inputs)
    else:
        inputs = delayed(signal, np.concatenate([past, inputs], axis=1))[:, past.shape[1] :]
    noise = graph.layers[0].noise
    frames = with_input_noise(noise, inputs, keys, steps, signal.limit, first)
    return Stimulus(frames.reshape(-1, *frames.shape[2:]), keys.ravel(), steps)


def _check_values(signal: Signal, inputs: np.ndarray) -> None:
    lowest_allowed = -signal.limit if signal.signed else 0
    low = inputs.min(initial=0)
    high = inputs.max(initial=0)
    if low < lowest_allowed or high > signal.limit:
        raise UserError(
            f"The encoded input runs from {low} to {high}; the limit for the first layer is "
            f"{lowest_allowed} to {signal.limit}."
        )


def input_keys(graph: Graph, inputs: np.ndarray, seed: int, trials: int | range) -> np.ndarray:
    """The windows' noise keys, uint32 [trial, input], from a hash of each input's frames."""
    if all(layer.noise == Noise() for layer in graph.layers):
        inputs = inputs[..., :0, :, :, :]  # no key will be used, so none need differ
    elif isinstance(graph.input, Events):
        inputs = inputs[..., :1, :, :, :]  # a stream's later frames are not known yet
    return window_keys(inputs, seed, trials)


def delayed(signal: Signal, inputs: np.ndarray) -> np.ndarray:
    """Frames [..., frame, channel, y, x] as the synapses see them: the channels at each delay."""
    if not isinstance(signal, Events) or signal.delays == (0,):
        return inputs
    series = inputs.reshape(-1, *inputs.shape[-4:])
    count, frames, *shape = series.shape
    copies = np.zeros((count, frames, len(signal.delays), *shape), inputs.dtype)
    for index, delay in enumerate(signal.delays):
        copies[:, delay:, index] = series[:, : max(frames - delay, 0)]
    return copies.reshape(*inputs.shape[:-3], *signal.shape)


def latest_frames(signal: Signal, past: np.ndarray | None, frames: np.ndarray) -> np.ndarray | None:
    """As many of a stream's frames [input, frame, ...] as the input's delays reach back, if any."""
    if not isinstance(signal, Events) or signal.delays == (0,):
        return None
    known = frames if past is None else np.concatenate([past, frames], axis=1)
    return known[:, -max(signal.delays) :]


def with_input_noise(
    noise: Noise, inputs: np.ndarray, keys: np.ndarray, steps: int, limit: int, first: int = 0
) -> np.ndarray:
    """int8 [trial, input, frame, channel, y, x]. Stochastic input has one frame for each step."""
    shown = np.broadcast_to(inputs, keys.shape + inputs.shape[-4:])
    if noise.dropout:
        by_step = step_keys(keys, 0, 1).swapaxes(-1, -2)
        table = neuron_table(inputs.shape[-3:])
        shown = shown * ~happens(noise.dropout, table, by_step, Source.DROPOUT)
    if noise.quantum:
        by_step = step_keys(keys, 0, steps, first).swapaxes(-1, -2)
        raised = dither(noise.quantum, neuron_table(inputs.shape[-3:]), by_step)
        raised += shown[:, :, frame_of_step(shown.shape[2], steps)]
        shown = (raised // noise.quantum * noise.quantum).clip(-limit, limit)
    return shown.astype(np.int8, copy=False)


def frame_of_step(frames: int, steps: int) -> np.ndarray:
    """The frame that each step of a window sees."""
    return np.arange(steps) * frames // steps
