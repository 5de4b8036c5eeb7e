"""Made-up words and movements, and the backgrounds that they stand in."""

from functools import cache
from itertools import permutations

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import sffl_snn
from sffl_snn.data import Sound
from sffl_snn.data.sensors import event_camera

RATE = 8000
WORDS = list(permutations((400, 1000, 2400)))  # each is three tones, in Hz
SENSOR = 28, 28, 2


def word(kind, rng):
    """About 0.45 s. The last kind ends in a hiss, as "six" does."""
    hertz = np.concatenate([np.full(rng.integers(1000, 1400), tone) for tone in WORDS[kind]])
    wave = np.sin(2 * np.pi * np.cumsum(hertz * rng.uniform(0.9, 1.1)) / RATE)
    wave = np.append(wave, rng.normal(0, 0.3, 1000 * (kind == len(WORDS) - 1)))
    return 0.5 * wave * np.hanning(len(wave)) ** 0.3


def hiss(seconds, rng, decibels=-50):
    """Its level is relative to the words'."""
    return rng.normal(0, 0.5 * 10 ** (decibels / 20), round(seconds * RATE))


def filmed_digit(value, rng):
    """The events of 0.3 s in which a white digit moves on black."""
    picture = Image.new("L", (112, 112))
    place = tuple(56 + rng.integers(-6, 7, 2))
    font = ImageFont.load_default(80)
    width = int(rng.integers(1, 4))
    ImageDraw.Draw(picture).text(place, str(value), 255, font, "mm", stroke_width=width)
    return event_camera(np.asarray(picture.rotate(rng.uniform(-15, 15)).resize(SENSOR[:2])))


def stray_events(count, start, end, rng, like):
    """On any pixel, between two timestamps, with the fields of other events."""
    events = np.zeros(count, like.dtype)
    events["t"] = rng.integers(start, end, count)
    for field, side in zip("xyp", SENSOR, strict=True):
        events[field] = rng.integers(side, size=count)
    return events


def latest_window(parts):
    """[frame, channel, y, x] from what a `Framer` gave since it last began anew."""
    first = max((number for number, part in enumerate(parts) if part.anew), default=0)
    return np.concatenate([part.values[0] for part in parts[first:]])


@cache
def listener():
    """The recipe `events` as it is shipped, trained on the words."""
    rng = np.random.default_rng(0)
    labels = np.arange(180) % len(WORDS)
    sounds = [Sound(word(kind, rng), RATE) for kind in labels]
    return sffl_snn.train("events", (sounds, labels), progress=False)


@cache
def watcher():
    """The same on filmed digits."""
    rng = np.random.default_rng(0)
    labels = np.arange(150) % 10
    films = [filmed_digit(value, rng) for value in labels]
    settings = {"input.sensor_size": SENSOR}
    return sffl_snn.train("events", (films, labels), settings=settings, progress=False)


def spoken(kinds, rng, decibels=-40):
    """Those words between pauses, under hiss, and when each starts and ends in seconds."""
    samples = np.zeros(RATE)
    times = []
    for kind in kinds:
        start = len(samples) / RATE
        samples = np.append(samples, word(kind, rng) * rng.uniform(0.3, 1))
        times.append((start, len(samples) / RATE))
        samples = np.append(samples, np.zeros(rng.integers(RATE // 2, RATE)))
    return samples + hiss(len(samples) / RATE, rng, decibels), np.array(times)
