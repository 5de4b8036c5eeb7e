"""A causal cochlea: sound to the spikes of frequency bands, in any chunks and at any rate."""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sffl_chip.errors import UserError

TICK = 5_000  # µs between spectra
_SPECTRUM = 0.025  # s of sound in each
_LOWEST = 100  # Hz
_SILENCE = 1e-20  # a band's energy, far below that of any recording's rounding
_FORGETTING = 0.025  # dB a tick, by which the loudest level fades
_AHEAD = 20  # ticks that gain control waits for, so that a soft start stays soft
_CHANGE = 10  # dB, up or down, that end a steady start
_PAUSE = 40  # ticks after that, in which a louder sound shows that it was background
_LEAD_INS = (28, 0.2), (10, 0.01)  # its least ticks, and its most energy as a share of that
_THRESHOLD = 10**6  # the charge of one spike: a rate in Hz times a time in µs
_SAMPLES_AT_ONCE = 2**18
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
        """Counts [tick, band] of a whole sound."""
        return Listener(self, sound.rate, name).hear(sound, last=True)


class Listener:
    """Runs a cochlea on one sound, chunk by chunk.

    Samples become energies of bands, lose any steady background, become levels under the loudest
    one, and charge the neurons. Each of those steps keeps what the next chunk needs.
    """

    def __init__(self, cochlea: Cochlea, rate: float, name: str) -> None:
        if not rate >= 2 * cochlea.highest:
            raise RateTooLow(
                f"{name} has {rate:,g} samples a second, but the cochlea hears up to "
                f"{cochlea.highest:,g} Hz, which needs {2 * cochlea.highest:,g}.",
                rate,
            )
        self.rate = rate
        self.ticks = 0  # that have come out
        self._cochlea = cochlea
        self._name = name
        self._taper, self._filters = _filter_bank(cochlea, float(rate))
        bands = int(cochlea.bands)
        self._samples = np.zeros((0, 1))  # [sample, channel], which later spectra still need
        self._spectra = 0  # that were taken
        self._steady = deque[np.ndarray](maxlen=2000)  # the start, until it changes
        self._usual, self._undecided = np.zeros(bands), np.zeros((0, bands))  # its mean; the next
        self._background: np.ndarray | float | None = None  # known from then on
        self._levels, self._loudest = np.zeros((0, bands)), -np.inf  # awaiting gain control
        self._charge = np.zeros(bands, np.int64)

    def hear(self, sound: Sound, *, last: bool = False) -> np.ndarray:
        """Counts [tick, band] of the next ticks. With the `last` chunk come all that remain."""
        samples = self._checked_samples(sound)
        starts = range(0, max(len(samples), 1), _SAMPLES_AT_ONCE)
        parts = [self._energies(samples[start : start + _SAMPLES_AT_ONCE]) for start in starts]
        energies = self._over_background(np.concatenate(parts), last)
        return self._fire(self._under_loudest(energies, last))

    def _fire(self, levels: np.ndarray) -> np.ndarray:
        """Counts [tick, band] from levels in dB. Integer charges make any chunking exact."""
        shares = 1 + levels / self._cochlea.decibels  # of the peak rate
        drive = np.rint(shares.clip(min=0) * self._cochlea.peak * TICK).astype(np.int64)
        charges = np.concatenate([self._charge[None], drive]).cumsum(0)
        self._charge = charges[-1] % _THRESHOLD
        self.ticks += len(drive)
        return np.diff(charges // _THRESHOLD, axis=0)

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
        by_channel = np.ascontiguousarray(samples.T)
        windows = sliding_window_view(by_channel, length, axis=1).swapaxes(0, 1)[whole]
        windows *= self._taper
        return _band_energies(np.fft.rfft(_mixed(windows, self._filters)), self._filters)

    def _over_background(self, energies: np.ndarray, last: bool) -> np.ndarray:
        """A steady start before a louder sound is left out, and taken from the rest."""
        if self._background is not None:
            return energies - self._background
        steady, rest = self._steady, np.vstack([self._undecided, energies])
        while len(rest) and (not steady or abs(self._change(rest[0])).max() < _CHANGE):
            steady.append(rest[0])
            self._usual += (rest[0] - self._usual) / len(steady)
            rest = rest[1:]
        self._undecided = rest
        if len(rest) < _PAUSE and not last:
            return energies[:0]
        usual, loudest = self._usual.max(), rest[:_PAUSE].max(initial=0)
        if any(len(steady) >= ticks and usual < share * loudest for ticks, share in _LEAD_INS):
            goes_on = self._change(rest[:_PAUSE]).min() > -_CHANGE / 2
            self._background = self._usual * goes_on
            return rest - self._background
        self._background = 0.0
        return np.vstack([*steady, rest])

    def _change(self, energies: np.ndarray) -> np.ndarray:
        """In dB from the steady start, over four broad bands, in which noise hardly varies."""
        starts = np.arange(4) * len(self._usual) // 4
        now, usual = (np.add.reduceat(each, starts, -1) for each in (energies, self._usual))
        return 10 * np.log10((now + _SILENCE) / (usual + _SILENCE))

    def _under_loudest(self, energies: np.ndarray, last: bool) -> np.ndarray:
        """In dB, for the ticks whose near future is known."""
        levels = np.vstack([self._levels, 10 * np.log10(energies.clip(min=_SILENCE))])
        ready = len(levels) if last else max(len(levels) - _AHEAD, 0)
        loudest = np.zeros((ready, 1))
        peaks = np.append(levels.max(1), np.full(_AHEAD, -np.inf))
        peaks_ahead = peaks[np.arange(_AHEAD + 1)[:, None] + np.arange(ready)].max(0)
        for tick, ahead in enumerate(peaks_ahead.tolist()):
            loudest[tick] = self._loudest = max(self._loudest - _FORGETTING, ahead)
        self._levels = levels[ready:]
        return levels[:ready] - loudest.clip(min=10 * np.log10(_SILENCE) + self._cochlea.decibels)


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
