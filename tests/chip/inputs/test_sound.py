"""The cochlea hears the same at any rate, level and chunking, and after any steady noise."""

import json

import numpy as np
import pytest
import soundfile

from recordings import latest_window
from sffl_chip.errors import UserError
from sffl_chip.inputs import recordings
from sffl_chip.inputs.format import InputFormat
from sffl_chip.inputs.framing import Framer
from sffl_chip.inputs.sound import Cochlea, Spectrometer
from sffl_snn.data import Sound, as_images, load_data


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
def test_what_comes_before_the_word_is_left_out(seconds, level, goes_on):
    lead = round(8000 * seconds)
    hiss = np.random.default_rng(0).normal(0, level, lead + 3200)
    hiss[lead:] *= goes_on
    spikes = Cochlea().spikes(Sound(np.r_[np.zeros(lead), word(8000)] + hiss, 8000))
    plain = Cochlea().spikes(Sound(word(8000), 8000))
    assert 0 <= len(spikes) - len(plain) <= 5  # the spectra that reach back into the hiss
    assert abs(spikes[-len(plain) :].sum(0) - plain.sum(0)).sum() < 0.1 * plain.sum()


@pytest.mark.parametrize("rate", [8000, 22_050])
def test_any_chunks_give_the_frames_of_the_whole_sound_while_it_lasts(rate):
    rng = np.random.default_rng(0)
    samples = np.r_[rng.normal(0, 0.005, rate // 3), word(rate)]
    cuts = np.sort(rng.integers(len(samples), size=40))
    framer = Framer(DATA.format, DATA.shape[0])
    early = [part for each in np.split(samples, cuts) for part in framer.feed(Sound(each, rate))]
    frames = latest_window([*early, *framer.finish()])
    assert np.array_equal(frames, as_images(Sound(samples, rate), DATA.format)[0])
    assert len(latest_window(early)) > DATA.shape[0] / 2


def test_a_steady_start_that_is_as_loud_as_the_rest_is_kept():
    tones = np.r_[np.sin(np.arange(2400) * 2), np.sin(np.arange(2400))]
    assert Cochlea().spikes(Sound(tones, 8000))[:50].sum(1).min() > 0
    assert len(Cochlea().spikes(Sound(tones, 8000))) == (4800 - 200) // 40 + 1


def test_the_spikes_so_far_do_not_depend_on_sound_still_to_come():
    cochlea = Cochlea()
    soft_then_loud = Sound(np.r_[word(8000) / 100, word(8000)], 8000)
    energies = Spectrometer(cochlea, 8000, "").energies(soft_then_loud)
    so_far = cochlea.fire(energies[:76], before=energies[:0], last=False)
    whole = cochlea.fire(energies, before=energies[:0], last=True)
    assert so_far.sum() > 100 and np.array_equal(whole[: len(so_far)], so_far)


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.8), (-0.3, 1), (0, 1, -1), (1, 1, -1, -1)])
def test_channels_that_are_wired_the_other_way_round_do_not_cancel(gains):
    mono = Cochlea().spikes(Sound(word(8000), 8000))
    assert np.array_equal(Cochlea().spikes(Sound(np.outer(word(8000), gains), 8000)), mono)


def test_opposed_channels_with_their_own_noise_sound_alike_in_any_chunks():
    rng = np.random.default_rng(0)
    wired_rightly = word(8000)[:, None] + rng.normal(0, 0.002, (3200, 2))
    opposed = wired_rightly * (1, -1)
    assert difference(Sound(opposed, 8000)) < 0.02
    spectrometer = Spectrometer(Cochlea(), 8000, "")
    chunks = np.split(opposed, [1, 1, 7, 150, *np.sort(rng.integers(150, 3200, 30))])
    heard = np.concatenate([spectrometer.energies(Sound(chunk, 8000)) for chunk in chunks])
    whole = Spectrometer(Cochlea(), 8000, "").energies(Sound(opposed, 8000))
    np.testing.assert_allclose(heard, whole, rtol=1e-12)


@pytest.mark.parametrize("delay", [0, 1, 4, 8, 2000])
def test_ordinary_stereo_sounds_like_the_mean_of_its_channels(delay):
    time = np.arange(4000) / 8000
    vowel = sum(np.sin(2 * np.pi * 130 * n * time * (1 + time) + n**2) / n for n in range(1, 15))
    left = vowel + np.random.default_rng(0).normal(0, 0.05, 4000)
    stereo = np.c_[left, 0.7 * np.roll(left, delay)]
    mean = Cochlea().spikes(Sound(stereo.mean(1), 8000))
    assert np.array_equal(Cochlea().spikes(Sound(stereo, 8000)), mean)


def test_a_stream_keeps_its_number_of_channels():
    spectrometer = Spectrometer(Cochlea(), 8000, "The chunk")
    spectrometer.energies(Sound(np.ones((300, 2)), 8000))
    with pytest.raises(UserError, match=r"1 channel\(s\), but the sound before it had 2"):
        spectrometer.energies(Sound(np.ones(300), 8000))


def test_the_cochlea_hears_as_high_as_the_lowest_rate_reaches():
    sounds = [Sound(word(rate), rate) for rate in (44_100, 16_000, 11_025, 16_000)]
    labels = [0, 1, 0, 1]
    assert load_data((sounds[:2] * 2, labels)).format.cochlea.highest == 8000
    data = load_data((sounds, labels, WORDS[:4], labels))
    assert data.format.cochlea.highest == 4000
    assert np.array_equal(data.train.images, as_images(sounds, data.format))


@pytest.mark.parametrize(("room", "reads"), [(2**28, 1), (0, 3)])
def test_loading_hears_each_sound_once_if_there_is_room_for_its_spikes(monkeypatch, room, reads):
    heard = []
    spikes = Cochlea.spikes

    def counted(cochlea, sound, name):
        heard.append(sound)
        return spikes(cochlea, sound, name)

    monkeypatch.setattr(Cochlea, "spikes", counted)
    monkeypatch.setattr(recordings, "_KEPT_BYTES", room)
    data = load_data((WORDS, np.arange(8) % 2, WORDS[:1], [0]))
    assert heard.count(WORDS[5]) == reads
    assert np.array_equal(data.train.images, DATA.train.images)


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
