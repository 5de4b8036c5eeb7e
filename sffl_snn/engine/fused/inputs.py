"""A layer's input, in the form that its `Mode` reads."""

import numpy as np

from sffl_chip.circuit import Layer
from sffl_chip.circuit.noise import frame_of_step
from sffl_chip.circuit.ranges import EVENT_LIMIT
from sffl_snn.engine.fused.kernels import list_counts, list_events
from sffl_snn.engine.fused.plan import Mode, Plan


def host_input(layer: Layer, mode: Mode, shown: np.ndarray, steps: int) -> np.ndarray:
    """From int8 [window, frame, channel, y, x]: spikes as bits, or padded frames, channels last."""
    if mode == Mode.COUNTS:  # as they are, with a frame for each step
        shown = shown.reshape(*shown.shape[:2], -1, 1, 1) if layer.dense else shown
        repeats = steps // shown.shape[1]
        return shown.repeat(repeats, 1) if repeats > 1 else np.ascontiguousarray(shown)
    frames = shown.reshape(*shown.shape[:2], 1, 1, -1) if layer.dense else np.moveaxis(shown, 2, -1)
    if mode.listed:
        bits = np.packbits(frames.view(bool), axis=-1, bitorder="little")
        bits = bits[:, frame_of_step(shown.shape[1], steps)]
        return np.ascontiguousarray(np.moveaxis(bits, 1, 3))
    if any(layer.synapses.padding):
        frames = np.pad(frames, [(0, 0), (0, 0), *((p, p) for p in layer.synapses.padding), (0, 0)])
    frames = np.ascontiguousarray(frames)
    return _row_codes(frames, layer.weight[0, :, 0].size) if mode == Mode.LOOKUP else frames


def _row_codes(frames: np.ndarray, length: int) -> np.ndarray:
    """At each place, a byte whose bits are the `length` spikes from there on, the first highest."""
    flat = frames.view(np.uint8).ravel()
    codes = flat.copy()
    for offset in range(1, length):
        codes += codes
        codes[:-offset] += flat[offset:]
    return codes.reshape(frames.shape)


class EventList:
    """Lists spikes, in memory that it keeps for the next chunk of windows."""

    def __init__(self, plan: Plan) -> None:
        self.used = plan.weight.shape[3] // 8  # bytes of a position that hold real channels
        self.events = self.starts = np.empty(0, np.uint32)

    def of(self, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`list_events` of uint8 [window, y, x, step, byte]."""
        windows, height, width, steps, _ = bits.shape
        if len(self.starts) < windows:
            self.events = np.empty(8 * (bits.size + 1), np.uint32)
            self.starts = np.empty((windows, height, steps, width + 1), np.uint32)
        list_events(bits, self.used, self.events, self.starts)
        return self.events, self.starts

    def of_counts(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`list_counts` of int8 [window, step, channel, y, x]."""
        windows, steps, _, height, width = counts.shape
        if len(self.starts) < windows:  # only the pages that events reach are ever touched
            self.events = np.empty(EVENT_LIMIT * (counts.size + 1), np.uint32)
            self.starts = np.empty((windows, height, steps, width + 1), np.uint32)
        list_counts(counts, self.events, self.starts)
        return self.events, self.starts
