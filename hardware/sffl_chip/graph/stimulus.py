"""From encoded inputs to what an executor is fed: a window for each trial, with its noise key."""

from typing import NamedTuple

import numpy as np

from sffl_chip.errors import UserError
from sffl_chip.graph.hashing import Source, neuron_table, step_keys, window_keys
from sffl_chip.graph.layers import Graph
from sffl_chip.graph.noise import dither, happens
from sffl_chip.graph.parts import Events, Noise, Signal


class Stimulus(NamedTuple):
    """Step t of `steps` sees frame t · frames // steps."""

    frames: np.ndarray  # int8 [window, frame, channel, y, x]
    keys: np.ndarray  # uint32 [window]
    steps: int

    def part(self, windows: slice | np.ndarray) -> "Stimulus":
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
    taken = graph.input
    low, high = inputs.min(initial=0), inputs.max(initial=0)
    if low < -taken.limit * taken.signed or high > taken.limit:
        raise UserError(
            f"The encoded input runs from {low} to {high}; the limit for the first layer is "
            f"{-taken.limit * taken.signed} to {taken.limit}."
        )
    if keys is None:
        keys = input_keys(graph, inputs, seed, trials)
    if past is None:
        inputs = delayed(taken, inputs)
    else:
        inputs = delayed(taken, np.concatenate([past, inputs], axis=1))[:, past.shape[1] :]
    noise = graph.layers[0].noise
    frames = with_input_noise(noise, inputs, keys, steps, taken.limit, first)
    return Stimulus(frames.reshape(-1, *frames.shape[2:]), keys.ravel(), steps)


def input_keys(graph: Graph, inputs: np.ndarray, seed: int, trials: int | range) -> np.ndarray:
    """uint32 [trial, input]. Events are known by their first frame alone."""
    quiet = all(layer.noise == Noise() for layer in graph.layers)  # then nothing need be hashed
    hashed = 0 if quiet else 1 if isinstance(graph.input, Events) else None
    return window_keys(inputs[..., :hashed, :, :, :], seed, trials)


def delayed(taken: Signal, inputs: np.ndarray) -> np.ndarray:
    """Frames [..., frame, channel, y, x] as the synapses see them: the channels at each delay."""
    if not isinstance(taken, Events) or taken.delays == (0,):
        return inputs
    series = inputs.reshape(-1, *inputs.shape[-4:])
    count, frames, *shape = series.shape
    copies = np.zeros((count, frames, len(taken.delays), *shape), inputs.dtype)
    for index, delay in enumerate(taken.delays):
        copies[:, delay:, index] = series[:, : max(frames - delay, 0)]
    return copies.reshape(*inputs.shape[:-3], *taken.shape)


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
    return np.arange(steps) * frames // steps
