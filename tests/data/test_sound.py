"""The cochlea hears the same at any rate, level and chunking, and after any steady noise."""

import json

import numpy as np
import pytest
import soundfile

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import InputFormat
from sffl_chip.inputs.recordings import Framer
from sffl_chip.inputs.sound import Cochlea, Listener
from sffl_snn.data import Sound, as_images, load_data

RNG = np.random.default_rng(0)


def word(rate, start=300, end=3000):
    """A chirp of 0.4 s that swells and fades."""
    t = np.arange(round(0.4 * rate)) / rate
    swell = 0.2 + np.sin(np.pi * t / 0.4)
    return 0.5 * swell * np.sin(2 * np.pi * (start * t + (end - start) * t**2 / 0.8))


WORDS = [Sound(word(8000, 300 + 10 * n, 3000 if n % 2 else 200), 8000) for n in range(8)]
DATA = load_data((WORDS, np.arange(8) % 2) * 2)


def difference(sound):
    """From the frames of the plain word, as a share of their spikes."""
    plain, frames = as_images([Sound(word(8000), 8000), sound], DATA.format).astype(int)
    return abs(frames - plain).sum() / plain.sum()


def test_rate_level_and_channels_change_little():
    assert difference(Sound(word(8000, 3000, 300), 8000)) > 1
    for rate in (11_025, 16_000, 44_100):
        assert difference(Sound(word(rate), rate)) < 0.1
    assert difference(Sound(np.c_[word(8000), word(8000)] * 2**15, 8000)) == 0


@pytest.mark.parametrize("seconds", [0.3, 12])
@pytest.mark.parametrize(("level", "goes_on"), [(0, False), (0.005, False), (0.005, True)])
def test_a_steady_start_is_left_out(seconds, level, goes_on):
    lead = round(8000 * seconds)
    hiss = RNG.normal(0, level, lead + 3200)
    hiss[lead:] *= goes_on
    spikes = Cochlea().spikes(Sound(np.r_[np.zeros(lead), word(8000)] + hiss, 8000))
    plain = Cochlea().spikes(Sound(word(8000), 8000))
    assert 0 <= len(spikes) - len(plain) <= 5  # the spectra that reach back into the hiss
    assert abs(spikes[-len(plain) :].sum(0) - plain.sum(0)).sum() < 0.1 * plain.sum()


@pytest.mark.parametrize("rate", [8000, 22_050])
def test_any_chunks_give_the_frames_of_the_whole_sound_while_it_lasts(rate):
    samples = np.r_[RNG.normal(0, 0.005, rate // 3), word(rate)]
    framer, cuts = Framer(DATA.format, 4), np.sort(RNG.integers(len(samples), size=40))
    early = [part for each in np.split(samples, cuts) for part in framer.feed(Sound(each, rate))]
    frames = np.concatenate([*early, *framer.finish()])
    assert np.array_equal(frames[: DATA.shape[0]], as_images(Sound(samples, rate), DATA.format)[0])
    assert sum(map(len, early)) > DATA.shape[0] / 2


def test_a_steady_start_that_is_as_loud_as_the_rest_is_kept():
    tones = np.r_[np.sin(np.arange(2400) * 2), np.sin(np.arange(2400))]
    assert Cochlea().spikes(Sound(tones, 8000))[:50].sum(1).min() > 0
    assert len(Cochlea().spikes(Sound(tones, 8000))) == (4800 - 200) // 40 + 1


def test_spikes_do_not_depend_on_sound_still_to_come():
    soft = Sound(word(8000) / 100, 8000)
    so_far = Listener(Cochlea(), 8000, "").hear(soft)
    whole = Cochlea().spikes(Sound(np.r_[soft.samples, word(8000)], 8000))
    assert so_far.sum() > 100 and np.array_equal(whole[: len(so_far)], so_far)


def test_a_folder_of_sound_files_stores_its_cochlea(tmp_path):
    for number, sound in enumerate(WORDS):
        path = tmp_path / "ab"[number % 2] / f"{number}.{'wav' if number < 6 else 'flac'}"
        path.parent.mkdir(exist_ok=True)
        soundfile.write(path, sound.samples, 8000, "PCM_24")
    taken = InputFormat.unpack(json.loads(json.dumps(load_data(tmp_path).format.pack())))
    assert taken == DATA.format and taken.cochlea.highest == 4000
    assert np.array_equal(as_images(path, taken)[0], DATA.train.images[7])
    path.write_text("not found")
    with pytest.raises(UserError, match=r"7\.flac is not a whole"):
        load_data(tmp_path)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (Sound(word(6000), 6000), "hears up to 4,000 Hz"),
        (Sound(word(8000)[None], 8000), r"\[sample, channel\]"),
        (word(8000), "a Sound"),
    ],
    ids=range(3),
)
def test_wrong_sounds_are_refused(given, message):
    with pytest.raises(UserError, match=message):
        as_images(given, DATA.format)
