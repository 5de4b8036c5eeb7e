"""The shipped recipe `events` under what ordinary microphones and event cameras do."""

import numpy as np
import pytest

import sffl_snn
from recordings import RATE, WORDS, filmed_digit, hiss, listener, stray_events, watcher, word
from sffl_chip.budget import LOIHI_2, estimate
from sffl_chip.circuit.encoders import held_to_neighbours
from sffl_snn.data import Sound

DIGITS = np.arange(40) % 10
KINDS = np.arange(24) % len(WORDS)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(scope="module")
def films():
    rng = np.random.default_rng(2)
    return [filmed_digit(value, rng) for value in DIGITS]


def accuracy(run, recordings, labels):
    return np.mean([int(found.label) for found in run.predict(recordings)] == labels)


def with_hot_pixels(events, count, rng):
    pixels = stray_events(30, 0, 1, np.random.default_rng(0), like=events)
    hot = pixels[rng.integers(len(pixels), size=count)]
    hot["t"] = rng.integers(events["t"].min(), events["t"].max(), count)
    return np.concatenate([events, hot])


def test_stray_events_before_a_movement_cost_little(films, rng):
    later = [np.concatenate([film, stray_events(20, -150_000, 0, rng, film)]) for film in films]
    assert accuracy(watcher(), later, DIGITS) >= accuracy(watcher(), films, DIGITS) - 0.05 > 0.8


def test_hot_pixels_that_send_a_third_of_the_events_cost_little(films, rng):
    hot = [with_hot_pixels(film, len(film) // 2, rng) for film in films]
    assert accuracy(watcher(), hot, DIGITS) >= accuracy(watcher(), films, DIGITS) - 0.1


def test_a_pixel_counts_no_more_than_two_neighbours_of_either_polarity_reach():
    counts = np.array([[[9, 0, 0, 3], [9, 0, 0, 5]], [[0, 0, 2, 0], [0, 0, 0, 0]]], np.uint8)
    held = [[[0, 0, 0, 2], [0, 0, 0, 2]], [[0, 0, 2, 0], [0, 0, 0, 0]]]
    assert held_to_neighbours(counts).tolist() == held


def test_recordings_of_nothing_get_a_low_confidence(films, rng):
    one_hot_pixel = np.zeros(2000, films[0].dtype)
    one_hot_pixel["t"] = np.arange(2000) * 140
    strays = stray_events(2000, 0, 300_000, rng, like=films[0])
    sounds = [Sound(np.zeros(RATE), RATE), Sound([], RATE), Sound(hiss(0.5, rng), RATE)]
    found = watcher().predict([films[0][:0], one_hot_pixel, strays]) + listener().predict(sounds)
    assert max(confidence for _, confidence in found) < 0.5
    assert np.median([confidence for _, confidence in watcher().predict(films)]) > 0.7


@pytest.mark.parametrize("start", ["nothing", "zeros", "a click"])
def test_a_word_is_known_after_any_start_and_a_second_of_hiss(start, rng):
    first = {"nothing": [], "zeros": np.zeros(400), "a click": rng.normal(0, 0.02, 40)}[start]
    sounds = [Sound(np.r_[first, hiss(1, rng), word(kind, rng)], RATE) for kind in KINDS]
    assert accuracy(listener(), sounds, KINDS) > 0.9


@pytest.mark.parametrize("kind", range(3))
def test_a_stream_keeps_its_word_in_a_quiet_room_and_turns_to_the_next(kind, rng):
    with listener().stream() as stream:
        stream.feed(Sound(word(kind, rng), RATE))
        rested = [stream.feed(Sound(hiss(1, rng), RATE)) for _ in range(40)]
        assert set(rested) == {rested[0]} and rested[0].label == str(kind)
        stream.feed(Sound(word(kind + 2, rng), RATE))
        assert stream.finish().label == str(kind + 2)


@pytest.mark.parametrize("trained", [listener, watcher])
def test_the_network_fits_loihi_2_as_it_is(trained):
    (fit,) = estimate(trained().circuit, [LOIHI_2]).chips
    assert fit.fits, fit.broken_limits


@pytest.mark.parametrize(("asked", "steps"), [({}, 32), ({"network.steps": 64}, 64)])
def test_sounds_of_many_lengths_get_a_window_that_is_a_power_of_two(asked, steps, rng):
    sounds = [Sound(word(kind, rng)[: rng.integers(1500, 4000)], RATE) for kind in KINDS]
    brief = {"network.channels": [8], "learning.updates": 0, "readout.epochs": 1}
    run = sffl_snn.train("events", (sounds, KINDS), settings=brief | asked, progress=False)
    assert 16 < run.circuit.encoder.format.shape[0] < 32 and run.steps == steps
