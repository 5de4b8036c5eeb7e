"""A causal cochlea: sound to the spikes of frequency bands, in any chunks and at any rate."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from sffl_chip.batching import batches
from sffl_chip.errors import UserError
from sffl_chip.inputs.content import CLIP_REACH, ContentFinder, main_content, trailing_max

TICK = 5_000  # µs between spectra
_SPECTRUM = 0.025  # s of sound in each
_LOWEST = 100  # Hz
_SILENCE = 1e-20  # a band's energy, far below that of any recording's rounding
FORGETTING = 0.025  # dB a tick, by which the loudest level fades
AHEAD = 20  # ticks that gain control waits for, so that a soft start stays soft
PAUSE = 30  # ticks: longer than the silence before a stop consonant
_DROP = 6  # dB, by which a word must stand out from even the steadiest background
_LEAD = 2  # ticks, by which a rise shows late
_BROAD_BANDS = 4  # in which content is sought, since noise hardly varies in them
_THRESHOLD = 10**6  # the charge of one spike: a rate in Hz times a time in µs
_SAMPLES_AT_ONCE = 2**15
_MOST_CHANNELS = 8  # more are taken for samples along the wrong axis
_SUSPECT = -0.2  # a correlation of two channels, above which their spectra need no comparing
_OPPOSED = -0.55  # one over their bands, which speech does not reach by a delay between microphones
_LOUD_BANDS = 0.25  # the power of its energy by which a band counts there


class RateTooLow(UserError):
    """A sound whose `rate` is too low for the cochlea's highest band."""

    def __init__(self, message: str, rate: float = 0) -> None:
        super().__init__(message)
        self.rate = rate


@dataclass(frozen=True, eq=False)
class Sound:
    """A sound in memory, or a chunk of one, for a network that was trained on sound."""

    samples: Any  # [sample] or [sample, channel], on any scale around 0
    rate: float  # samples a second


class Cochlea(NamedTuple):
    """The settings of a cochlea, which has one neuron for each mel band.

    At every tick, a neuron integrates its band's level, relative to the loudest recent level.
    """

    bands: int = 32
    highest: float = 4000  # Hz
    decibels: float = 40  # so far below the loudest level, a neuron is silent
    peak: float = 320  # spikes a second at the loudest level

    def spikes(self, sound: Sound, name: str = "The sound") -> np.ndarray:
        """Counts [tick, band] of a whole sound, from the start of its content."""
        energies = Spectrometer(self, sound.rate, name).energies(sound)
        finder = sound_finder(PAUSE, CLIP_REACH)
        content = main_content(finder.add(broad_bands(energies)) + finder.finish())
        start = content.start if content else 0
        return self.fire(energies[start:], before=energies[:start], last=True)

    def fire(self, energies: np.ndarray, before: np.ndarray, last: bool) -> np.ndarray:
        """Counts [tick, band] for the energies [tick, band] of one content.

        Those `before` it give the background, which is subtracted. Unless they are its `last`,
        the latest ticks are left out, since gain control looks ahead.
        """
        if len(before):
            energies = energies - before[-PAUSE:].mean(axis=0)
        levels = in_decibels(energies)
        spikes, _ = self.integrate(levels, loudest_ahead(levels), np.zeros(levels.shape[1], int))
        return spikes if last else spikes[:-AHEAD]

    def integrate(
        self, levels: np.ndarray, loudest: np.ndarray, charge: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Counts [tick, band] for levels [tick, band] under the `loudest` [tick], both in dB.

        The neurons begin with a `charge` [band], and the one that is left is returned too.
        """
        faintest = 10 * np.log10(_SILENCE) + self.decibels  # so that silence stays silent
        below_loudest = levels - np.maximum(loudest, faintest)[:, None]
        shares = np.maximum(1 + below_loudest / self.decibels, 0)  # of the peak rate
        drive = np.rint(shares * self.peak * TICK).astype(np.int64)
        charges = np.concatenate([charge[None], drive]).cumsum(axis=0)
        spikes_so_far = charges // _THRESHOLD
        return spikes_so_far[1:] - spikes_so_far[:-1], charges[-1] % _THRESHOLD


def in_decibels(energies: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.maximum(energies, _SILENCE))


def loudest_ahead(levels: np.ndarray, earlier: float = -np.inf) -> np.ndarray:
    """[tick]: the loudest of the levels [tick, band] up to a little ahead, as it fades.

    `earlier` is what is left, at the first tick, of the levels before it.
    """
    ahead = trailing_max(levels.max(axis=1)[::-1], AHEAD + 1)[::-1]
    fading = FORGETTING * np.arange(len(levels))
    return np.maximum(np.maximum.accumulate(ahead + fading), earlier) - fading


def sound_finder(pause: int, reach: int) -> ContentFinder:
    """One that takes the `broad_bands` of a sound."""
    return ContentFinder(pause, _DROP, _LEAD, reach)


def broad_bands(energies: np.ndarray) -> np.ndarray:
    """The power [tick, broad band] in which content is sought, from energies [tick, band]."""
    firsts = np.arange(_BROAD_BANDS) * energies.shape[1] // _BROAD_BANDS
    return np.add.reduceat(energies, firsts, axis=1) + _SILENCE


class Spectrometer:
    """Turns one sound into the energies of a cochlea's bands, chunk by chunk."""

    def __init__(self, cochlea: Cochlea, rate: float, name: str) -> None:
        if not rate >= 2 * cochlea.highest:
            raise RateTooLow(
                f"{name} has {rate:,g} samples a second, but the cochlea hears up to "
                f"{cochlea.highest:,g} Hz, which needs {2 * cochlea.highest:,g}.",
                rate,
            )
        self.rate = rate
        self._name = name
        self._taper, self._filters = _filter_bank(cochlea, float(rate))
        self._samples = np.zeros((0, 1))  # [sample, channel], which later spectra still need
        self._spectra = 0  # that were taken

    def energies(self, sound: Sound) -> np.ndarray:
        """[tick, band] of the spectra that this chunk completes."""
        samples = self._checked_samples(sound)
        parts = batches(max(len(samples), 1), _SAMPLES_AT_ONCE)
        return np.concatenate([self._energies(samples[part]) for part in parts])

    @staticmethod
    def seconds(tick: int) -> float:
        """The time of a tick, which is the middle of its spectrum's sound."""
        return tick * TICK / 1e6 + _SPECTRUM / 2

    def _checked_samples(self, sound: Sound) -> np.ndarray:
        """[sample, channel], with as many channels as the earlier chunks had."""
        samples = np.asarray(sound.samples, float)
        shape = samples.shape
        if samples.ndim == 1:
            samples = samples[:, None]
        is_sound = samples.ndim == 2 and 1 <= samples.shape[1] <= _MOST_CHANNELS
        if not is_sound or not np.isfinite(samples).all() or sound.rate != self.rate:
            raise UserError(
                f"{self._name} has shape {shape} at {sound.rate:,g} Hz; give finite "
                f"samples as [sample] or [sample, channel], all at {self.rate:,g} Hz."
            )
        if len(self._samples) == 0:
            self._samples = samples[:0]
        if len(samples) == 0:
            return self._samples[:0]
        if samples.shape[1] != self._samples.shape[1]:
            raise UserError(
                f"{self._name} has {samples.shape[1]} channel(s), but the sound before it had "
                f"{self._samples.shape[1]}."
            )
        return samples

    def _energies(self, samples: np.ndarray) -> np.ndarray:
        """[tick, band] of the spectra that these samples [sample, channel] complete."""
        samples = np.concatenate([self._samples, samples])
        length = len(self._taper)
        # A tick need not be a whole number of samples, so each start is counted from the sound's.
        ticks = self._spectra + np.arange(len(samples) * 1e6 / (self.rate * TICK) + 2)
        starts = (ticks * self.rate * TICK / 1e6).astype(np.int64)
        starts -= starts[0]
        whole = starts[starts + length <= len(samples)]  # the windows that have all their samples
        self._samples = samples[starts[len(whole)] :]
        self._spectra += len(whole)
        if len(whole) == 0:
            return np.zeros((0, self._filters.shape[1]))
        windows = _windows(samples, length)[whole]
        windows *= self._taper
        return _band_energies(np.fft.rfft(_mixed(windows, self._filters)), self._filters)


def _windows(samples: np.ndarray, length: int) -> np.ndarray:
    """A view [start, channel, sample] of samples [sample, channel].

    NumPy's `sliding_window_view` does the same, but takes a tenth of the time to hear a short word.
    """
    by_channel = np.ascontiguousarray(samples.T)
    shape = len(samples) - length + 1, len(by_channel), length
    step = by_channel.itemsize
    return np.ndarray(shape, float, by_channel, strides=(step, len(samples) * step, step))


@lru_cache(maxsize=8)
def _filter_bank(cochlea: Cochlea, rate: float) -> tuple[np.ndarray, np.ndarray]:
    """The taper [sample] of one spectrum's sound, and the mel filters [frequency, band]."""
    length = round(_SPECTRUM * rate)
    taper = np.hanning(length + 1)[:-1] / length
    hertz = np.fft.rfftfreq(length, 1 / rate)[:, None]
    centres = np.linspace(_mel(_LOWEST), _mel(0.95 * cochlea.highest), int(cochlea.bands) + 2)
    triangles = (1 - abs(_mel(hertz) - centres[1:-1]) / (centres[1] - centres[0])).clip(min=0)
    return taper, triangles * hertz**2 / (hertz**2 + 2000**2)  # 6 dB an octave, up to 2 kHz


def _band_energies(spectra: np.ndarray, filters: np.ndarray) -> np.ndarray:
    return (spectra.real**2 + spectra.imag**2) @ filters


def _mixed(windows: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """[tick, sample]: the mean over the channels of windows [tick, channel, sample].

    A channel that is wired the other way round would cancel the rest, so it is inverted first. Each
    tick decides that alone, so the chunks do not matter.
    """
    ticks, channels, _ = windows.shape
    if channels == 1:
        return windows[:, 0]
    slopes = np.diff(windows)  # which lack any offset or hum that the channels share
    products = slopes @ slopes.swapaxes(1, 2)  # [tick, channel, channel]
    norms = np.sqrt(products.diagonal(axis1=1, axis2=2))
    suspect = (products < _SUSPECT * norms[:, :, None] * norms[:, None]).any((1, 2))
    weights = np.full((ticks, channels), 1 / channels)
    if suspect.any():
        weights[suspect] *= np.where(_is_opposed(windows[suspect], filters), -1, 1)
    return (weights[:, None] @ windows)[:, 0]


def _is_opposed(windows: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """bool [tick, channel]: whether a channel opposes the loudest one across the bands.

    A delay between two microphones opposes them in some bands only.
    """
    spectra = np.fft.rfft(windows)
    energies = _band_energies(spectra, filters)  # [tick, channel, band]
    loudest = energies.sum(2).argmax(1)[:, None, None]
    products = (spectra * np.take_along_axis(spectra, loudest, 1).conj()).real @ filters
    joint_energies = np.sqrt(energies * np.take_along_axis(energies, loudest, 1)) + _SILENCE
    correlations = products / joint_energies
    return np.average(correlations, axis=2, weights=joint_energies**_LOUD_BANDS) < _OPPOSED


def _mel(hertz: Any) -> np.ndarray:
    """The mel scale, without its constant factor."""
    return np.log1p(np.divide(hertz, 700))
