"""A causal cochlea: sound to the spikes of frequency bands, in any chunks and at any rate."""

from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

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
_SAMPLES_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Sound:
    samples: Any  # [sample] or [sample, channel], on any scale around 0
    rate: float  # samples a second


class Cochlea(NamedTuple):
    """Each mel band's neuron integrates its level, relative to the loudest level of late."""

    bands: int = 32
    highest: float = 4000  # Hz
    decibels: float = 40  # so far below the loudest level, a neuron is silent
    peak: float = 320  # spikes a second at the loudest level

    def spikes(self, sound: Sound, name: str = "The sound") -> np.ndarray:
        """Counts [tick, band] of a whole sound."""
        return Listener(self, sound.rate, name).hear(sound, last=True)


class Listener:
    """A cochlea's state in the course of one sound."""

    def __init__(self, cochlea: Cochlea, rate: float, name: str) -> None:
        if not rate >= 2 * cochlea.highest:
            raise UserError(
                f"{name} has {rate:,g} samples a second, but the cochlea hears up to "
                f"{cochlea.highest:,g} Hz, which needs {2 * cochlea.highest:,g}."
            )
        self.rate, self.ticks = rate, 0  # that have come out
        self._cochlea, self._name = cochlea, name
        length, bands = round(_SPECTRUM * rate), int(cochlea.bands)
        self._taper = np.hanning(length + 1)[:-1] / length
        hertz = np.fft.rfftfreq(length, 1 / rate)[:, None]
        centres = np.linspace(_mel(_LOWEST), _mel(0.95 * cochlea.highest), bands + 2)
        shares = (1 - abs(_mel(hertz) - centres[1:-1]) / (centres[1] - centres[0])).clip(min=0)
        self._filters = shares * hertz**2 / (hertz**2 + 2000**2)  # 6 dB an octave, up to 2 kHz
        self._samples, self._spectra = np.zeros(0), 0  # the unused ones; how many were taken
        self._steady = deque[np.ndarray](maxlen=2000)  # the start, until it changes
        self._usual, self._undecided = np.zeros(bands), np.zeros((0, bands))  # its mean; the next
        self._background: np.ndarray | float | None = None  # known from then on
        self._levels, self._loudest = np.zeros((0, bands)), -np.inf  # awaiting gain control
        self._charge = np.zeros(bands, np.int64)  # in millionths of a spike

    def hear(self, sound: Sound, *, last: bool = False) -> np.ndarray:
        """Counts [tick, band] of the next ticks. With the `last` chunk come all that remain."""
        samples = np.asarray(sound.samples, float)
        samples = samples.mean(1) if samples.ndim == 2 and samples.shape[1] <= 8 else samples
        if samples.ndim != 1 or not np.isfinite(samples).all() or sound.rate != self.rate:
            raise UserError(
                f"{self._name} has shape {samples.shape} at {sound.rate:,g} Hz; give finite "
                f"samples as [sample] or [sample, channel], all at {self.rate:,g} Hz."
            )
        parts = np.array_split(samples, len(samples) // _SAMPLES_AT_ONCE + 1)
        energies = self._over_background(np.vstack([*map(self._energies, parts)]), last)
        shares = 1 + self._under_loudest(energies, last) / self._cochlea.decibels
        drive = np.rint(shares.clip(min=0) * self._cochlea.peak * TICK).astype(np.int64)
        charges = np.vstack([self._charge, drive]).cumsum(0)
        self._charge, self.ticks = charges[-1] % 10**6, self.ticks + len(drive)
        return np.diff(charges // 10**6, axis=0)

    def _energies(self, samples: np.ndarray) -> np.ndarray:
        """[tick, band] of the spectra that these samples complete."""
        samples, length = np.append(self._samples, samples), len(self._taper)
        ticks = self._spectra + np.arange(len(samples) * 1e6 / (self.rate * TICK) + 2)
        starts = (ticks * self.rate * TICK / 1e6).astype(np.int64)
        starts -= starts[0]
        whole = starts[starts + length <= len(samples)]
        self._samples, self._spectra = samples[starts[len(whole)] :], self._spectra + len(whole)
        spectra = np.fft.rfft(samples[whole[:, None] + np.arange(length)] * self._taper)
        return abs(spectra) ** 2 @ self._filters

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
        for tick in range(ready):
            ahead = levels[tick : tick + _AHEAD + 1].max()
            loudest[tick] = self._loudest = max(self._loudest - _FORGETTING, ahead)
        self._levels = levels[ready:]
        return levels[:ready] - loudest.clip(min=10 * np.log10(_SILENCE) + self._cochlea.decibels)


def _mel(hertz: Any) -> np.ndarray:
    return np.log1p(np.divide(hertz, 700))
