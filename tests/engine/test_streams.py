"""A recording in chunks, against the NumPy definition of the whole recording."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from circuits import (
    assert_same_trace,
    random_circuit,
    random_event_circuit,
    random_recordings,
    reference_trace,
)
from sffl_chip.circuit import Trace, check_ranges, load_circuit, save_circuit
from sffl_chip.circuit.stream import Stream
from sffl_chip.errors import UserError
from sffl_chip.fused import Fused
from sffl_chip.graph import Events
from sffl_chip.graph.stimulus import delayed
from sffl_chip.lava import LavaStream


def fused(circuit, **options):
    return Stream(circuit, Fused(), **options)


def whole(stream):
    def joined(name):
        layers = zip(*(getattr(trace, name) for trace in stream.traces), strict=True)
        return tuple(np.concatenate(chunks, axis=2) for chunks in layers)

    return Trace(stream.sums, joined("spikes"), joined("outputs"))


def lengthened(circuit, frames):
    """The same circuit with a longer window, whose last time bin takes the extra steps."""
    repeats, shape = circuit.steps // circuit.encoder.shape[0], circuit.encoder.shape[1:]
    encoder = replace(
        circuit.encoder, format=replace(circuit.encoder.format, shape=(frames, *shape))
    )
    return replace(circuit, encoder=encoder, steps=frames * repeats)


def raw(counts, start=1_700_000_000_000_000):
    """Events that make these frames at a time window of 10, sorted by time."""
    frame, p, y, x = np.repeat(np.argwhere(counts), counts[counts > 0], axis=0).T
    times = np.sort(frame * 10 + np.random.default_rng(0).integers(10, size=len(frame)))
    times[0] = 0
    return np.rec.fromarrays([x, y, start + times, p], names="x,y,t,p")


@pytest.mark.parametrize(
    ("open_stream", "seed"),
    [*((fused, seed) for seed in range(18)), (LavaStream, 3), (LavaStream, 5)],
)
def test_any_chunking_gives_the_spikes_of_the_whole_recording(open_stream, seed):
    circuit, frames = replace(random_event_circuit(seed), trials=2), 300 if seed == 3 else 13
    recording = random_recordings(circuit, 2, frames)[1]
    cuts = np.sort(np.random.default_rng(seed).integers(frames, size=5))
    with open_stream(circuit, seed=7, record=True) as stream:
        for chunk in np.split(recording, [1, *cuts + 1]):
            stream.feed(chunk)
        assert stream.finish().frames == frames
    expected = reference_trace(lengthened(circuit, frames), recording[None], seed=7, trials=2)
    assert_same_trace(whole(stream), expected)


def test_raw_events_may_be_cut_anywhere_and_a_short_recording_ends_in_silence():
    circuit = random_event_circuit(3)
    recording = random_recordings(circuit, 2)[1]
    recording[-1] = recording[1] = 0
    stream = fused(circuit, record=True)
    for chunk in np.array_split(raw(recording), 23):
        stream.feed(chunk[::-1])
    stream.finish()
    expected = reference_trace(circuit, recording[None])
    assert_same_trace(whole(stream), expected)
    np.testing.assert_array_equal(
        stream.scores, circuit.readout.scores(expected.sums, circuit.steps)[0]
    )


def test_until_moves_the_clock_through_silence_and_the_past_is_refused():
    circuit = random_event_circuit(0)
    events, stream = raw(random_recordings(circuit, 2, 1)[1], start=100), fused(circuit)
    assert stream.feed(events).frames == 0
    assert stream.feed(events[:0], until=139).frames == 3
    with pytest.raises(UserError, match="t = 100, but the stream is past that time"):
        stream.feed(events)
    with pytest.raises(UserError, match="units of the training data"):
        stream.feed(events[:0], until=10**12)
    stream.finish()
    with pytest.raises(UserError, match="closed"):
        stream.feed(events)


def test_spikes_do_not_depend_on_events_still_to_come():
    circuit = random_event_circuit(3)
    assert any(layer.noise.peak for layer in circuit.layers)
    recordings = random_recordings(circuit, 3)[1:]
    recordings[1, :-1] = recordings[0, :-1]
    spikes = reference_trace(circuit, recordings).spikes[-1][0]
    before = circuit.steps - circuit.steps // recordings.shape[1]
    np.testing.assert_array_equal(spikes[0, :before], spikes[1, :before])


def test_running_scores_count_missing_steps_as_usual():
    circuit = random_event_circuit(0)
    usual = np.array([[1.0, 0, 0], [0, 2, 0]])
    readout = replace(circuit.readout, usual=usual, scale=np.full(3, 4.0))
    graph = circuit.graph.reading(replace(each, starts=(0, 1)) for each in circuit.graph.outputs)
    circuit = replace(lengthened(circuit, 4), graph=graph, steps=4, readout=readout)
    sums = np.array([[[3, 1, 5]]])
    assert circuit.running_scores(0 * sums, 0).tolist() == [[1, 6, 0]]
    assert circuit.running_scores(sums, 2).tolist() == [[3, 5, 5]]
    assert circuit.running_scores(sums, 4).tolist() == [[3, 1, 5]]
    assert circuit.running_scores(np.array([[[1, 14, 8]]]), 8).tolist() == [[1, 6, 4]]


def test_delays_copy_each_frame_later():
    frames = np.arange(1, 5, dtype=np.int8).reshape(1, 4, 1, 1, 1)
    seen = delayed(Events((3, 1, 1), 4, delays=(0, 2, 9)), frames)
    assert seen.reshape(4, 3).T.tolist() == [[1, 2, 3, 4], [0, 0, 1, 2], [0, 0, 0, 0]]


def test_memory_is_flat_in_the_length_of_a_stream():
    circuit = random_event_circuit(3)
    chunk, stream, held = random_recordings(circuit, 2, 50)[1], fused(circuit), []
    stream.feed(chunk)
    tracemalloc.start()
    for _ in range(2):
        for _ in range(40):
            stream.feed(chunk)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] - held[0] < 40 * chunk.nbytes / 4


def test_a_file_keeps_delays_and_time_bins(tmp_path):
    circuit = random_event_circuit(3)
    save_circuit(circuit, tmp_path / "circuit")
    loaded, recordings = load_circuit(tmp_path / "circuit"), random_recordings(circuit, 2)
    assert loaded.encoder.format == circuit.encoder.format
    np.testing.assert_array_equal(loaded.readout.usual, circuit.readout.usual)
    assert_same_trace(reference_trace(loaded, recordings), reference_trace(circuit, recordings))


def test_what_cannot_stream_is_refused():
    circuit = random_event_circuit(3)
    with pytest.raises(UserError, match="unequal weights"):
        check_ranges(replace(circuit, steps=circuit.steps + 1))
    with pytest.raises(UserError, match="Only a circuit for events"):
        fused(random_circuit(0))
