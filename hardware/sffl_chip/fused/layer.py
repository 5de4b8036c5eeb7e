"""One layer on a chunk of windows: its sources in the form that the kernels read, and the calls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sffl_chip.fused import kernels
from sffl_chip.fused.arrays import LANES, aligned, aligned_empty, rounded_up
from sffl_chip.fused.neuron_arrays import (
    Detail,
    detail_needed,
    neuron_arrays,
    noise_table,
    suits_one_step,
)
from sffl_chip.fused.neurons import Chunk
from sffl_chip.fused.plan import Bundles, ConnectionPlan, Mode, flat_input_shape, plan_connection
from sffl_chip.fused.sparse import SparseConnection, Tiles, is_sparse
from sffl_chip.fused.synapses import Listing
from sffl_chip.graph import INPUT, Connection, Layer, dynamics
from sffl_chip.graph.hashing import Source
from sffl_chip.graph.noise import shared_current
from sffl_chip.graph.stimulus import frame_of_step

_UNUSED = np.empty((0, 0), np.int32)
_NO_POTENTIALS = np.empty((0, 0, 0, 0, 0), np.int32)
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
    recent: np.ndarray  # its latest spikes, as far back as its connection to itself reaches

    def forget_spikes(self) -> None:
        """For a new window. The neurons need nothing: they begin each at rest."""
        self.late[:] = self.recent[:] = 0


class FusedLayer:
    """A layer's arrays, and the way in which it runs. That is the first of these that applies:

    - `sparse`: its one connection has few synapses, and a kernel of its own.
    - `recurrence`: one kernel alternates between its connection to itself and its neurons.
    - `fused`: its neurons fire on each row of its one connection's sums as soon as that is ready.
    - Otherwise all connections are summed into a buffer first.
    """

    def __init__(self, layer: Layer, index: int) -> None:
        # It must not refer to the `Layer` itself: the executor drops it when that is garbage.
        self.shape = layer.shape
        self.transmitted_shape = layer.transmitted_shape
        self.noise = layer.noise
        self.or_pooling = layer.pools("or")
        self.sum_pooling = layer.pools("sum")
        self.detail = detail_needed(layer)
        self.suits_one_step = suits_one_step(layer)

        recurrent = _recurrent_connection(layer, index)
        self.recurrence = recurrent and plan_connection(recurrent, recurrent=True)
        if recurrent:  # fewer kernels to compile
            self.detail = max(self.detail, Detail.SYNAPTIC)
        self.connections = list(layer.connections)  # whose signals `run` takes
        if recurrent:
            self.connections.remove(recurrent)
        self.sparse = None
        self.plans = []
        alone = len(layer.connections) == 1 and layer.connection.source != index
        if alone and is_sparse(layer.connection):
            self.sparse = SparseConnection(layer.connection)
        else:
            shifts = self.detail >= Detail.SYNAPTIC
            self.plans = [plan_connection(each, always_shifts=shifts) for each in self.connections]
        self.fused = not recurrent and len(self.plans) == 1 and self.plans[0].fuses

        layout = self._layout()
        self.channels = layout.channels  # with padding
        self.neurons = neuron_arrays(layer, layout)

    def at_rest(self, windows: int) -> Carried:
        bytes_a_step = self.channels // 8
        delay = self.recurrence.connection.delay if self.recurrence else 0
        return Carried(
            neurons=aligned(np.zeros((windows, 3 * self.neurons.bias.size), np.int32), np.int32),
            late=np.zeros((windows, *self.transmitted_shape[1:], bytes_a_step), np.uint8),
            recent=np.zeros((windows, *self.shape[1:], delay, bytes_a_step), np.uint8),
        )

    def silence(self, windows: int, steps: int) -> Fired:
        spikes = np.zeros((windows, *self.shape[1:], steps, self.channels // 8), np.uint8)
        transmitted = self._or_pooled(spikes)
        return Fired(spikes, transmitted, self._as_sent(transmitted), _NO_POTENTIALS)

    def run(
        self,
        sources: Sequence[np.ndarray],
        keys: np.ndarray,
        begins: bool,
        carried: Carried | None,
        potentials: bool,
    ) -> Fired:
        """`sources` are bits, or the host's frames, for each of the `connections`.

        `keys` are [window, source of noise, step], and `begins` says whether their first step is
        the windows'. `potentials` asks for `Fired.reached`.
        """
        windows, _, steps = keys.shape
        noisy_transmission = self.noise.failure or self.noise.delay
        if not carried and (self.recurrence or noisy_transmission):
            carried = self.at_rest(windows)
        chunk = self._chunk(keys, begins, carried, potentials)
        detail = self.detail
        if potentials:
            detail = Detail.FULL
        elif steps == 1 and self.suits_one_step and not carried:
            detail = Detail.ONE_STEP
        spikes = self._fire(sources, chunk, carried, int(detail))
        transmitted = self._or_pooled(spikes)
        if carried and noisy_transmission:
            transmitted = self._transmitted(transmitted, keys, carried.late)
        return Fired(spikes, transmitted, self._as_sent(transmitted), chunk.reached)

    def _layout(self) -> Bundles | Tiles:
        if self.sparse:
            return self.sparse.layout
        plan = self.plans[0] if self.fused else self.recurrence
        return Bundles(plan.lanes if plan else rounded_up(self.shape[0], LANES), self.shape[0])

    def _chunk(
        self, keys: np.ndarray, begins: bool, carried: Carried | None, potentials: bool
    ) -> Chunk:
        windows, _, steps = keys.shape
        places = windows, *self.shape[1:]
        earlier_steps = carried.recent.shape[3] if carried else 0
        shared = _UNUSED
        if self.noise.shared:
            shared = shared_current(self.noise, keys[:, Source.SHARED])
        reached = _NO_POTENTIALS
        if potentials:
            reached = np.empty((*places, steps, self.channels), np.int32)
        spikes = aligned_empty((*places, earlier_steps + steps, self.channels // 8), np.uint8)
        return Chunk(keys, shared, spikes, carried.neurons if carried else _UNUSED, reached, begins)

    def _fire(
        self, sources: Sequence[np.ndarray], chunk: Chunk, carried: Carried | None, detail: int
    ) -> np.ndarray:
        """The neurons' spikes in the chunk's steps."""
        if self.sparse:
            self.sparse.fire(sources[0], self.neurons, chunk, detail)
        elif self.recurrence and carried:
            return self._recur(self.recurrence, sources, chunk, carried.recent, detail)
        elif self.fused:
            self._connect(self.plans[0], sources[0], chunk, detail)
        else:
            kernels.neuron_kernel(detail)(self.neurons, chunk, *self._currents(sources, chunk))
        return chunk.spikes

    def _recur(
        self,
        plan: ConnectionPlan,
        sources: Sequence[np.ndarray],
        chunk: Chunk,
        recent: np.ndarray,
        detail: int,
    ) -> np.ndarray:
        delay = plan.connection.delay
        chunk.spikes[:, :, :, :delay] = recent
        currents, shift = self._currents(sources, chunk)
        listing = _listing(plan, chunk.spikes, lists=1)
        sums = aligned_empty((1, 1, 1, self.shape[2], plan.lanes), np.int32)
        recur = kernels.recurrent_kernel(plan.lanes, detail)
        recur(plan.wiring, currents, shift, listing, sums, self.neurons, chunk)
        recent[:] = chunk.spikes[:, :, :, -delay:]
        return aligned(chunk.spikes[:, :, :, delay:], np.uint8)

    def _connect(
        self, plan: ConnectionPlan, source: np.ndarray, chunk: Chunk, detail: int | None = None
    ) -> np.ndarray:
        """Its sums, [window, y, frame, x, channel]. With `detail`, the neurons fire on them."""
        windows, _, steps = chunk.keys.shape
        _, height, width = plan.connection.sum_shape
        if plan.mode == Mode.SPIKES:
            source = _spikes_for(plan, source, steps)
            frames = steps
        else:
            source = _frames_for(plan, source)
            frames = source.shape[2]
        if detail is None:
            neurons = None
            sums = aligned_empty((windows, height, frames, width, plan.channels), plan.dtype)
        else:
            neurons = self.neurons
            sums = aligned_empty((1, 1, frames, width, plan.lanes), plan.dtype)
        target = sums
        if plan.joins_windows:
            source = source.reshape(1, 1, -1, *source.shape[3:])
            target = sums.reshape(1, 1, -1, 1, plan.channels)
        connect = kernels.connection_kernel(int(plan.mode), plan.lanes, detail or 0)
        listing = _listing(plan, source, lists=source.shape[3])
        connect(plan.wiring, source, listing, target, neurons, chunk)
        return sums

    def _currents(self, sources: Sequence[np.ndarray], chunk: Chunk) -> tuple[np.ndarray, int]:
        """[window, y, frame, x, channel], of one frame or all steps, and a shift still to make."""
        windows, _, steps = chunk.keys.shape
        out, height, width = self.shape
        parts = []
        for plan, source in zip(self.plans, sources, strict=True):
            sums = self._connect(plan, source, chunk)
            ready = not plan.connection.synapses.pooling and sums.shape[2] in (1, steps)
            if len(sources) == 1 and ready and plan.channels >= self.channels:
                return sums, plan.wiring.shift
            parts.append(_as_currents(plan.connection, sums[..., :out], steps))
        frames = max((part.shape[2] for part in parts), default=1)
        currents = np.zeros((windows, height, frames, width, self.channels), np.int32)
        for part in parts:
            currents[..., :out] += part
        return currents, 0

    def _or_pooled(self, spikes: np.ndarray) -> np.ndarray:
        pooling = self.or_pooling
        if not pooling:
            return spikes
        shape = len(spikes), *self.transmitted_shape[1:], *spikes.shape[3:]
        pooled = aligned_empty(shape, np.uint8)
        geometry = tuple(map(int, (*pooling.size, *pooling.stride, *pooling.padding)))
        words = (bits.reshape(*bits.shape[:3], -1).view(np.uint32) for bits in (spikes, pooled))
        kernels.pool(geometry, *words)
        return pooled

    def _transmitted(self, bits: np.ndarray, keys: np.ndarray, late: np.ndarray) -> np.ndarray:
        """After release failure and delay."""
        bits = bits.copy()
        table = noise_table(self.transmitted_shape, Bundles(self.channels, self.shape[0]))
        kernels.transmit(table, keys, self.noise.failure, self.noise.delay, bits, late)
        return bits

    def _as_sent(self, bits: np.ndarray) -> np.ndarray:
        """In place of a pooled sum, each member of the pool becomes a copy of the channels."""
        if not self.sum_pooling:
            return bits
        used_bytes = rounded_up(self.shape[0], 8) // 8
        maps = bits[..., :used_bytes].transpose(0, 3, 4, 1, 2)
        # [window, y, x, step, row, column, byte]
        members = dynamics.patches(self.sum_pooling, maps).transpose(0, 3, 4, 1, 5, 6, 2)
        return members.copy().reshape(*members.shape[:4], -1)


def _recurrent_connection(layer: Layer, index: int) -> Connection | None:
    """Its connection to itself, if the recurrent kernel can sum that. Else it runs as a cycle."""
    to_itself = [connection for connection in layer.connections if connection.source == index]
    if len(to_itself) == 1 and not to_itself[0].synapses.pooling:
        return to_itself[0]
    return None


def _as_currents(connection: Connection, sums: np.ndarray, steps: int) -> np.ndarray:
    """Sums [window, y, frame, x, channel] pooled and shifted, for one frame or for each step."""
    synapses = connection.synapses
    if synapses.pooling:
        maps = sums.transpose(0, 2, 4, 1, 3).astype(np.int32, copy=False)
        sums = dynamics.pool(synapses.pooling, maps).transpose(0, 3, 1, 4, 2)
    if sums.shape[2] not in (1, steps):
        sums = sums[:, :, frame_of_step(sums.shape[2], steps)]
    if synapses.shift > 0:
        return sums >> synapses.shift
    return sums.astype(np.int32) << -synapses.shift if synapses.shift else sums


def _spikes_for(plan: ConnectionPlan, source: np.ndarray, steps: int) -> np.ndarray:
    """Bits as `list_spikes` reads them, from a layer's bits or from the host's frames."""
    if plan.connection.source == INPUT:
        windows, frames = source.shape[:2]
        bits = np.packbits(source.reshape(windows, frames, -1), axis=-1, bitorder="little")
        return bits.take(frame_of_step(frames, steps), axis=1)[:, None, None]  # which is contiguous
    size = source.shape[-1]
    if steps in _SHORT_WINDOWS and size % 4 == 0:
        parted = np.empty((*source.shape[:3], steps + 1, size), np.uint8)
        kernels.set_steady_apart(
            source.reshape(-1, steps, size).view(np.uint32),
            parted.reshape(-1, steps + 1, size).view(np.uint32),
        )
        source = parted
    if plan.routes is None:
        return source
    routed = np.empty((*source.shape[:-1], plan.routes.shape[1]), np.uint8)
    kernels.route(plan.routes, source.reshape(-1, size), routed.reshape(-1, routed.shape[-1]))
    return routed


def _frames_for(plan: ConnectionPlan, frames: np.ndarray) -> np.ndarray:
    """The host's [window, frame, channel, y, x] as `sum_events` or `sum_values` reads them."""
    if plan.connection.dense:
        frames = frames.reshape(*frames.shape[:2], *flat_input_shape(plan.mode))
    by_set = frames[None]
    if plan.set_channels is not None:
        by_set = np.moveaxis(frames[:, :, plan.set_channels], 2, 0)
    if plan.mode == Mode.EVENTS:
        return aligned(by_set, np.int8)
    top, left = plan.connection.synapses.padding
    *leading, channels, height, width = by_set.shape
    padded = aligned_empty((*leading, height + 2 * top, width + 2 * left, channels), np.int16)
    padded.fill(0)
    padded[..., top : top + height, left : left + width, :] = by_set.transpose(0, 1, 2, 4, 5, 3)
    return padded


def _listing(plan: ConnectionPlan, source: np.ndarray, lists: int) -> Listing:
    """Room for the most spikes or events. Listing a byte writes 8 entries, whatever it holds."""
    if plan.mode == Mode.SPIKES:
        width = source.shape[2]
        _, _, rows, inputs, _ = plan.wiring.weight.shape
        entries = np.empty(lists * width * rows * inputs + 8, np.uint32)
        return Listing(entries, starts=np.empty((lists, width + 1), np.uint32))
    events = source[0, 0].size if plan.mode == Mode.EVENTS else 0
    starts = np.empty((1, source.shape[4] + 1), np.uint32)
    return Listing(np.empty(events + 8, np.uint64), starts)
