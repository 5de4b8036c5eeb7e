"""The cochlea of networks in formats 1 to 3, which must hear a sound as they did in training.

It does not cut out a sound's active part, and never ends a window. It only leaves out a steady
start before a louder sound. A tick is one time step of the cochlea.
"""

from collections import deque

import numpy as np

from sffl_chip.inputs.sound import (
    AHEAD,
    FORGETTING,
    Cochlea,
    Sound,
    Spectrometer,
    broad_bands,
    in_decibels,
    loudest_ahead,
)

_CHANGE = 10  # dB, up or down, that end a steady start
_LONGEST_START = 2000  # ticks of it that are kept
_WAIT = 40  # ticks after it, in which a louder sound shows that it was background
# Either makes it background: (its least ticks, its most energy as a share of that sound's).
_LEAD_INS = (28, 0.2), (10, 0.01)


class SteadyStartCochlea(Cochlea):
    __slots__ = ()

    def spikes(self, sound: Sound, name: str = "The sound") -> np.ndarray:
        return Listener(self, sound.rate, name).hear(sound, last=True)


class Listener:
    """Runs that cochlea on one sound, chunk by chunk."""

    def __init__(self, cochlea: Cochlea, rate: float, name: str) -> None:
        bands = int(cochlea.bands)
        self.rate = rate
        self.ticks = 0  # that have come out
        self._cochlea = cochlea
        self._spectrometer = Spectrometer(cochlea, rate, name)
        self._steady = deque[np.ndarray](maxlen=_LONGEST_START)
        self._steady_mean = np.zeros(bands)
        self._undecided = np.zeros((0, bands))  # the energies after the steady start
        self._background: np.ndarray | float | None = None  # known once those are decided
        self._levels = np.zeros((0, bands))  # that wait for gain control
        self._loudest = -np.inf
        self._charge = np.zeros(bands, np.int64)

    def hear(self, sound: Sound, *, last: bool = False) -> np.ndarray:
        """Counts [tick, band] of the next ticks. With the `last` chunk come all that remain."""
        energies = self._over_background(self._spectrometer.energies(sound), last)
        levels = np.concatenate([self._levels, in_decibels(energies)])
        ready = len(levels) if last else max(len(levels) - AHEAD, 0)
        loudest = loudest_ahead(levels, self._loudest - FORGETTING)[:ready]
        self._levels = levels[ready:]
        self._loudest = loudest[-1] if ready else self._loudest
        self.ticks += ready
        spikes, self._charge = self._cochlea.integrate(levels[:ready], loudest, self._charge)
        return spikes

    def _over_background(self, energies: np.ndarray, last: bool) -> np.ndarray:
        if self._background is not None:
            return energies - self._background
        steady = self._steady
        rest = np.concatenate([self._undecided, energies])
        while len(rest) and (not steady or abs(self._change(rest[:1])).max() < _CHANGE):
            steady.append(rest[0])
            self._steady_mean += (rest[0] - self._steady_mean) / len(steady)
            rest = rest[1:]
        self._undecided = rest
        if len(rest) < _WAIT and not last:
            return energies[:0]

        usual = self._steady_mean.max()
        loudest = rest[:_WAIT].max(initial=0)
        if any(len(steady) >= ticks and usual < share * loudest for ticks, share in _LEAD_INS):
            continues = self._change(rest[:_WAIT]).min() > -_CHANGE / 2
            self._background = self._steady_mean * continues
            return rest - self._background
        self._background = 0.0
        return np.vstack([*steady, rest])

    def _change(self, energies: np.ndarray) -> np.ndarray:
        """In dB from the steady start, [tick, broad band]."""
        return 10 * np.log10(broad_bands(energies) / broad_bands(self._steady_mean[None]))
