"""A layer's input, in the form that its `Mode` reads."""

import numpy as np

from sffl_chip.circuit import Layer
from sffl_chip.circuit.noise import frame_of_step
from sffl_snn.engine.fused.kernels import list_events, spread_counts
from sffl_snn.engine.fused.plan import Mode, Plan, aligned_empty, paired


def host_input(layer: Layer, mode: Mode, shown: np.ndarray, steps: int) -> np.ndarray:
    """From int8 [window, frame, channel, y, x]: spikes as bits, or padded frames, channels last."""
    if mode == Mode.COUNTS:  # as they are
        return np.ascontiguousarray(
            shown.reshape(*shown.shape[:2], -1, 1, 1) if layer.dense else shown
        )
    frames = shown.reshape(*shown.shape[:2], 1, 1, -1) if layer.dense else np.moveaxis(shown, 2, -1)
    if mode.listed:
        bits = np.packbits(frames.view(bool), axis=-1, bitorder="little")
        bits = bits[:, frame_of_step(shown.shape[1], steps)]
        return np.ascontiguousarray(np.moveaxis(bits, 1, 3))
    if any(layer.synapses.padding):
        frames = np.pad(frames, [(0, 0), (0, 0), *((p, p) for p in layer.synapses.padding), (0, 0)])
    frames = np.ascontiguousarray(frames)
    if mode == Mode.LOOKUP:
        return _row_codes(frames, layer.weight[0, :, 0].size)
    return paired(frames, np.roll(frames, -1))  # each value with the next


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


class Currents:
    """Sums a first layer's currents from numbers of events, in memory that it keeps likewise."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.currents = plan, np.empty(0)

    def of(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`spread_counts` of int8 [window, frame, channel, y, x]."""
        plan = self.plan
        if len(self.currents) < len(counts):
            shape = plan.current_height, plan.current_width, plan.bias.shape[-1]
            self.currents = aligned_empty((*counts.shape[:2], *shape), plan.weight.dtype)
        spread_counts(plan, counts, self.currents)
        return self.currents, self.currents
