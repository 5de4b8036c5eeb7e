"""Words and movements in long recordings, whose classes and times are known."""

import json
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import chirp

import sffl_snn
from recordings import RATE, filmed_digit, hiss, listener, spoken, stray_events, watcher, word
from sffl_chip.errors import UserError
from sffl_snn.cli import app
from sffl_snn.data import Sound
from test_manual import follow

FIXTURES = Path(__file__).parents[1] / "fixtures"
KINDS = [3, 0, 0, 4, 1, 2]
SAMPLES, TIMES = spoken(KINDS, np.random.default_rng(1))
DIGITS = [7, 1, 4, 0]
EPOCH = 1_700_000_000  # s


def labels(detections):
    return [int(detection.label) for detection in detections]


def times(detections):
    return np.array([(detection.start, detection.end) for detection in detections])


def in_chunks(run, chunks, **options):
    with run.detector(**options) as detector:
        return [found for chunk in chunks for found in detector.feed(chunk)] + detector.finish()


@pytest.fixture(scope="module")
def film():
    """A digit moves for 0.3 s at the start of every second but the first, among stray events."""
    rng = np.random.default_rng(1)
    parts = [filmed_digit(value, rng) for value in DIGITS]
    for second, part in enumerate(parts, 1):
        part["t"] += second * 10**6
    events = np.concatenate([*parts, stray_events(3000, 0, 5 * 10**6, rng, like=parts[0])])
    events["t"] += EPOCH * 10**6
    return np.sort(events, order="t")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    listener().export(folder / "words.circuit")
    soundfile.write(folder / "words.wav", SAMPLES, RATE, "DOUBLE")
    return str(folder / "words.circuit"), str(folder / "words.wav")


def test_each_word_is_found_once_with_its_times():
    found = listener().detect(Sound(SAMPLES, RATE))
    assert labels(found) == KINDS
    np.testing.assert_allclose(times(found), TIMES, atol=0.05)


def test_each_movement_is_found_once_at_its_timestamps(film):
    found = watcher().detect(film)
    assert labels(found) == DIGITS
    expected = np.arange(1, 5)[:, None] + [0, 0.3]
    np.testing.assert_allclose(times(found) - EPOCH, expected, atol=0.04)


def test_a_word_is_given_within_300_ms_of_its_end():
    given_at = []
    with listener().detector() as detector:
        for start in range(0, len(SAMPLES), 80):
            found = detector.feed(Sound(SAMPLES[start : start + 80], RATE))
            given_at += [(start + 80) / RATE] * len(found)
    delays = given_at - TIMES[:, 1]
    assert delays.min() > 0.1 and delays.max() < 0.3


@pytest.mark.parametrize("cuts", [3, 500])
def test_any_chunks_give_the_same_detections(cuts, film):
    rng = np.random.default_rng(cuts)
    sounds = np.split(SAMPLES, np.sort(rng.integers(len(SAMPLES), size=cuts)))
    whole = listener().detect(Sound(SAMPLES, RATE))
    assert in_chunks(listener(), [Sound(chunk, RATE) for chunk in sounds]) == whole
    events = np.split(film, np.sort(rng.integers(len(film), size=cuts)))
    assert in_chunks(watcher(), events) == watcher().detect(film)


def test_until_shows_that_a_movement_is_over():
    events = filmed_digit(7, np.random.default_rng(1))
    with watcher().detector() as detector:
        assert detector.feed(events) == []
        assert labels(detector.feed(events[:0], until=10**15)) == [7]
        assert detector.finish() == []


def test_lava_finds_the_same():
    sound = Sound(SAMPLES[: 4 * RATE], RATE)
    found = listener().detect(sound, engine="lava")
    assert found == listener().detect(sound) and len(found) > 1


def test_other_sounds_wake_the_network_but_are_not_detected():
    rng = np.random.default_rng(0)
    time = np.arange(RATE // 2) / RATE
    knock = rng.normal(0, 0.5, len(time)) * np.exp(-time / 0.03)
    others = knock, np.sin(2 * np.pi * 1000 * time), chirp(time, 200, 0.5, 3500), hiss(0.4, rng, 0)
    samples = np.concatenate([np.r_[np.zeros(RATE), other] for other in others])
    sound = Sound(samples + hiss(len(samples) / RATE, rng), RATE)
    assert len(listener().detect(sound, least_confidence=0)) == len(others)
    assert listener().detect(sound) == []


def test_the_network_rests_and_memory_is_flat_while_the_background_drifts():
    rng = np.random.default_rng(0)
    held = []
    with listener().detector() as detector:
        tracemalloc.start()
        for _ in range(2):
            for decibels in -40 + 10 * np.sin(np.linspace(0, 2 * np.pi, 120)):
                detector.feed(Sound(hiss(0.5, rng, decibels), RATE))
            held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert detector.wakings == 0 and detector.seconds == pytest.approx(120, abs=0.1)
    assert held[1] - held[0] < 50_000  # a minute's energies alone would be 3 MB


def test_a_long_file_is_not_read_whole(tmp_path):
    samples = np.r_[hiss(600, np.random.default_rng(0), -40), SAMPLES]
    soundfile.write(tmp_path / "long.wav", samples, RATE)
    listener().detect(Sound(SAMPLES, RATE))
    tracemalloc.start()
    found = listener().detect(tmp_path / "long.wav")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert labels(found) == KINDS and peak < samples.nbytes / 2


def test_the_command_prints_a_line_for_each_word(files, capsys):
    app(["detect", *files], standalone_mode=False)
    rows = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [int(row[2]) for row in rows] == KINDS
    assert [float(row[0]) for row in rows] == pytest.approx(TIMES[:, 0], abs=0.05)


def test_the_chip_package_detects_in_lava_without_torch(files):
    without_torch = "import sys; sys.modules['torch'] = None; import sffl_chip.__main__ as m"
    command = [sys.executable, "-c", f"{without_torch}; m.main()", *files, "--detect", "--json"]
    printed = json.loads(subprocess.check_output(command))
    assert printed["detections"] == [found._asdict() for found in listener().detect(files[1])]


def test_inspect_gives_the_energy_of_a_second_of_background(files, capsys):
    def background(*options):
        app(["inspect", files[0], "--json", *options], standalone_mode=False)
        return json.loads(capsys.readouterr().out)["background"]

    assert background()["estimated_microjoules_per_second"] == 0 < background()["seconds"]
    busy = background("--background", files[1])
    one_word = listener().evaluate(progress=False).costs.microjoules
    expected = len(KINDS) * one_word / (len(SAMPLES) / RATE)
    assert busy["wakings"] == len(KINDS)
    assert busy["estimated_microjoules_per_second"] == pytest.approx(expected, rel=0.3)


def test_a_circuit_of_format_3_detects():
    earlier = sffl_snn.load(FIXTURES / "format-3" / "sound.circuit")
    beep = np.r_[np.zeros(RATE), np.sin(np.arange(RATE // 10)), np.zeros(RATE)]
    (found,) = earlier.detect(Sound(beep, RATE), least_confidence=0)
    assert found[2:] == pytest.approx((1, 1.1), abs=0.04)


def test_what_cannot_be_detected_is_refused(film):
    in_milliseconds = film.copy()
    in_milliseconds["t"] //= 1000
    for run, recording, message in (
        (listener(), SAMPLES, r"Sound\(samples, rate\)"),
        (listener(), film, "sensor"),
        (watcher(), Sound(SAMPLES, RATE), "is sound"),
        (watcher(), in_milliseconds, "naming the field"),
        (sffl_snn.load(FIXTURES / "format-3" / "circuit"), film, "trained on sound or raw events"),
    ):
        with pytest.raises(UserError, match=message):
            run.detect(recording)
    detector = listener().detector()
    detector.finish()
    with pytest.raises(UserError, match="closed"):
        detector.feed(Sound(SAMPLES, RATE))


def test_the_walk_through_leads_from_wav_files_to_lava(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for number in range(120):
        path = Path("words", str(number % 5), f"{number}.wav")
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, word(number % 5, rng), RATE)
    soundfile.write("kitchen.wav", SAMPLES, RATE)
    soundfile.write("room.wav", hiss(5, rng), RATE)
    follow("docs/detect.md")
    printed = capsys.readouterr().out
    assert re.findall(r"^(\d) at [\d.]+ s$", printed, re.MULTILINE) == list(map(str, KINDS))
    assert 0 < float(re.search(r"an estimate: ([\d.]+) µJ", printed)[1]) <= 8
