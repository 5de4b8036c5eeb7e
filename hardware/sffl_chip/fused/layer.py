"""One layer on a chunk of windows: its sources in the form that the kernels read, and the calls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sffl_chip.fused import kernels
from sffl_chip.fused.neurons import Chunk
from sffl_chip.fused.plan import (
    LANES,
    Detail,
    Mode,
    Summing,
    aligned,
    aligned_empty,
    noise_table,
    plan_cells,
    plan_summing,
)
from sffl_chip.fused.sparse import SparseSumming, is_sparse
from sffl_chip.graph import INPUT, Layer, dynamics
from sffl_chip.graph.hashing import Source
from sffl_chip.graph.noise import shared_current
from sffl_chip.graph.stimulus import frame_of_step

_NO_STATE = np.empty((0, 0), np.int32)
_SHORT_WINDOWS = range(3, 17)  # in which many inputs fire at every step, and are summed only once


class Fired(NamedTuple):
    """What a layer did. All but the potentials are bits, uint8 [window, y, x, step, byte]."""

    spikes: np.ndarray
    transmitted: np.ndarray  # after OR pooling and transmission noise
    sent: np.ndarray  # the spikes of a pooled sum stay apart, as further channels
    reached: np.ndarray  # int32 [window, y, x, step, channel], if asked for


class Carried(NamedTuple):
    """What a layer keeps between calls. The kernels change it in place."""

    neurons: np.ndarray  # `Chunk.carried`
    late: np.ndarray  # uint8 [window, y, x, byte]: delayed spikes
    own: np.ndarray  # its latest spikes, as far back as its `loop` reaches

    def forget_spikes(self) -> None:
        self.late[:] = self.own[:] = 0


class FusedLayer:
    """A single connection is fused with the neurons. Several are summed into a buffer first."""

    def __init__(self, layer: Layer, index: int) -> None:
        own = [each for each in layer.connections if each.source == index]
        looped = len(own) == 1 and not own[0].synapses.pooling
        self.shape, self.noise, self.pooling = layer.shape, layer.noise, layer.pooling
        self.transmitted_shape = layer.transmitted_shape
        self.loop = plan_summing(own[0], recurrent=True) if looped else None  # within one kernel
        others = (each for each in layer.connections if not (looped and each is own[0]))
        self.connections = list(others)  # whose signals `run` takes
        sparse = len(layer.connections) == 1 and not own and is_sparse(layer.connection)
        self.sparse = SparseSumming(layer.connection) if sparse else None
        self.summings = [] if sparse else [plan_summing(each) for each in self.connections]
        self.fused = len(self.summings) == 1 and not looped and self.summings[0].fuses
        if lead := self.summings[0] if self.fused else self.sparse or self.loop:
            self.lanes, self.channels = lead.lanes, lead.channels
        else:
            self.lanes = self.channels = -(-layer.shape[0] // LANES) * LANES
        self.cells, self.detail = plan_cells(layer, self.lanes, self.channels)

    def at_rest(self, windows: int) -> Carried:
        size, delay = self.channels // 8, self.loop.connection.delay if self.loop else 0
        return Carried(
            np.zeros((windows, 3 * self.cells.bias.size), np.int32),
            np.zeros((windows, *self.transmitted_shape[1:], size), np.uint8),
            np.zeros((windows, *self.shape[1:], delay, size), np.uint8),
        )

    def silence(self, windows: int, steps: int) -> Fired:
        spikes = np.zeros((windows, *self.shape[1:], steps, self.channels // 8), np.uint8)
        transmitted = self._pooled(spikes)
        return Fired(spikes, transmitted, self._apart(transmitted), _NO_STATE)

    def run(
        self,
        sources: Sequence[np.ndarray],
        keys: np.ndarray,
        begins: bool,
        carried: Carried | None,
        potentials: bool,
    ) -> Fired:
        """`sources` are bits, or the host's frames, for each of `summings`."""
        (windows, _, steps), (_, height, width), noise = keys.shape, self.shape, self.noise
        if not carried and (self.loop or noise.failure or noise.delay):
            carried = self.at_rest(windows)
        delay, places = carried.own.shape[3] if carried else 0, (windows, height, width)
        chunk = Chunk(
            keys,
            shared_current(noise, keys[:, Source.SHARED]) if noise.shared else _NO_STATE,
            aligned_empty((*places, delay + steps, self.channels // 8), np.uint8),
            carried.neurons if carried else _NO_STATE,
            np.empty((windows * potentials, height, width, steps, self.channels), np.int32),
            begins,
        )
        detail, spikes = int(Detail.FULL if potentials else self.detail), chunk.spikes
        if detail == Detail.PLAIN and steps == 1 and not carried:
            detail = int(Detail.ONE_STEP)
        if self.sparse:
            self.sparse.fire(sources[0], self.cells, chunk, detail)
        elif self.fused:
            self._connect(self.summings[0], sources[0], chunk, detail)
        elif self.loop and carried:
            spikes[:, :, :, :delay] = carried.own
            sums = aligned_empty((1, 1, 1, width, self.lanes), np.int32)
            arguments = *self._currents(sources, chunk), *_lists(self.loop, spikes, 1), sums
            kernels.recurrent_kernel(self.lanes)(self.loop.wiring, *arguments, self.cells, chunk)
            carried.own[:], spikes = (
                spikes[:, :, :, steps:],
                aligned(spikes[:, :, :, delay:], np.uint8),
            )
        else:
            kernels.neuron_kernel(detail)(self.cells, chunk, *self._currents(sources, chunk))
        transmitted = self._pooled(spikes)
        if carried and (noise.failure or noise.delay):
            transmitted = transmitted.copy()
            table = noise_table(self.transmitted_shape, self.channels, self.channels)
            kernels.transmit(table, keys, noise.failure, noise.delay, transmitted, carried.late)
        return Fired(spikes, transmitted, self._apart(transmitted), chunk.reached)

    def _connect(
        self, summing: Summing, source: np.ndarray, chunk: Chunk, detail: int | None = None
    ) -> np.ndarray:
        """Its sums, [window, y, frame, x, channel]. With `detail`, the neurons fire on them."""
        (windows, _, steps), (_, height, width) = chunk.keys.shape, summing.connection.sum_shape
        mode, source = summing.mode, _readable(summing, source, steps)
        frames = steps if mode == Mode.SPIKES else source.shape[2]
        whole = (windows, height, frames, width, summing.channels)
        shape = whole if detail is None else (1, 1, frames, width, summing.lanes)
        sums = filled = aligned_empty(shape, summing.dtype)
        if summing.batched:
            source = source.reshape(1, 1, -1, *source.shape[3:])
            filled = sums.reshape(1, 1, -1, 1, summing.channels)
        connect = kernels.connection_kernel(int(mode), summing.lanes, detail or 0)
        cells = None if detail is None else self.cells
        connect(
            summing.wiring, source, *_lists(summing, source, source.shape[3]), filled, cells, chunk
        )
        return sums

    def _currents(self, sources: Sequence[np.ndarray], chunk: Chunk) -> tuple[np.ndarray, int]:
        """[window, y, frame, x, channel], of one frame or all steps, and a shift still to make."""
        (windows, _, steps), (out, height, width) = chunk.keys.shape, self.shape
        parts = []
        for summing, source in zip(self.summings, sources, strict=True):
            sums, shift = self._connect(summing, source, chunk), summing.wiring.shift
            pooling, fits = summing.connection.synapses.pooling, summing.channels >= self.channels
            if len(sources) == 1 and fits and not pooling and sums.shape[2] in (1, steps):
                return sums, shift
            sums = sums[..., :out]
            if pooling:
                by_frame = sums.transpose(0, 2, 4, 1, 3).astype(np.int32, copy=False)
                sums = dynamics.pool(pooling, by_frame).transpose(0, 3, 1, 4, 2)
            if sums.shape[2] not in (1, steps):
                sums = sums[:, :, frame_of_step(sums.shape[2], steps)]
            if shift:
                sums = sums >> shift if shift > 0 else sums.astype(np.int32) << -shift
            parts.append(sums)
        frames = max((part.shape[2] for part in parts), default=1)
        currents = np.zeros((windows, height, frames, width, self.channels), np.int32)
        for part in parts:
            currents[..., :out] += part
        return currents, 0

    def _pooled(self, spikes: np.ndarray) -> np.ndarray:
        if not self.pooling or self.pooling.kind != "or":
            return spikes
        pooled = aligned_empty(
            (len(spikes), *self.transmitted_shape[1:], *spikes.shape[3:]), np.uint8
        )
        words = (each.reshape(*each.shape[:3], -1).view(np.uint32) for each in (spikes, pooled))
        geometry = *self.pooling.size, *self.pooling.stride, *self.pooling.padding
        kernels.pool(tuple(map(int, geometry)), *words)
        return pooled

    def _apart(self, bits: np.ndarray) -> np.ndarray:
        if not self.pooling or self.pooling.kind != "sum":
            return bits
        used = bits[..., : -(-self.shape[0] // 8)].transpose(0, 3, 4, 1, 2)
        members = dynamics.patches(self.pooling, used).transpose(0, 3, 4, 1, 5, 6, 2)
        return members.copy().reshape(*members.shape[:4], -1)


def _readable(summing: Summing, source: np.ndarray, steps: int) -> np.ndarray:
    """As its `Mode` reads it, from bits or from the host's int8 [window, frame, channel, y, x]."""
    connection, mode = summing.connection, summing.mode
    if connection.source != INPUT and steps in _SHORT_WINDOWS and source.shape[-1] % 4 == 0:
        parted = np.empty((*source.shape[:3], steps + 1, source.shape[-1]), np.uint8)
        words = (each.reshape(-1, *each.shape[3:]).view(np.uint32) for each in (source, parted))
        kernels.set_steady_apart(*words)
        source = parted
    if summing.routes is not None:
        routed = np.empty((*source.shape[:-1], summing.routes.shape[1]), np.uint8)
        flat = (each.reshape(-1, each.shape[-1]) for each in (source, routed))
        kernels.route(summing.routes, *flat)
        return routed
    if connection.source != INPUT:
        return source
    windows, frames = source.shape[:2]
    if mode == Mode.SPIKES:
        bits = np.packbits(source.reshape(windows, frames, -1), axis=-1, bitorder="little")
        return bits.take(frame_of_step(frames, steps), axis=1)[:, None, None]
    if connection.dense:
        source = source.reshape(
            windows, frames, *((1, 1, -1) if mode == Mode.EVENTS else (-1, 1, 1))
        )
    sets = source[None] if summing.seen is None else np.moveaxis(source[:, :, summing.seen], 2, 0)
    if mode == Mode.EVENTS:
        return aligned(sets, np.int8)
    (top, left), (channels, height, width) = connection.synapses.padding, sets.shape[3:]
    padded = aligned_empty(
        (*sets.shape[:3], height + 2 * top, width + 2 * left, channels), np.int16
    )
    padded.fill(0)
    padded[..., top : top + height, left : left + width, :] = sets.transpose(0, 1, 2, 4, 5, 3)
    return padded


def _lists(summing: Summing, source: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for the longest list of spikes or events, and for its marks."""
    if summing.mode == Mode.SPIKES:
        width, (_, _, rows, inputs, _) = source.shape[2], summing.wiring.weight.shape
        events = np.empty(steps * width * rows * inputs + 8, np.uint32)
        return events, np.empty((steps, width + 1), np.uint32)
    events = np.empty(source[0, 0].size * (summing.mode == Mode.EVENTS) + 8, np.uint64)
    return events, np.empty((1, source.shape[4] + 1), np.uint32)
