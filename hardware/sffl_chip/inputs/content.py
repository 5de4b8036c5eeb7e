"""Where a recording's content lies: each word or movement is a peak between two pauses.

A pause is a stretch that stays well below the peak. The steadier it is, the less far below it need
be, so no background level has to be known, and one that drifts or jumps is simply a new pause.
Training, `predict`, streams and detection all find content this way, in sound and in events.

Time is counted in ticks, and a recording is given as its power [tick, band].
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from sffl_chip.batching import batches

CLIP_REACH = 2048  # ticks, for a whole recording: further back than any content begins
_SMOOTHING = 4  # ticks whose power is averaged, so that noise varies less
_SWINGS = 2  # a pause lies below the peak by so many times its own range of levels
_DEPTH = 30  # dB below the peak, anything counts as a pause, however unsteady
_LEAKAGE = 0.01  # of the total power joins each band's, so that an empty band is steady
_STRONGER = 10  # content with so many times the power of another is what the recording is of
_TICKS_AT_ONCE = 4096


class Content(NamedTuple):
    """One word or movement: the ticks from `start` up to `end`."""

    start: int
    end: int | None  # None while it lasts
    strength: float  # how far its mean power over a pause's length rises, so a click has little

    def outweighs(self, other: "Content") -> bool:
        return self.strength > _STRONGER * other.strength


def main_content(contents: Iterable[Content]) -> Content | None:
    """What a recording is of: its first content, unless a far stronger one follows."""
    main = None
    for content in contents:
        if main is None or content.outweighs(main):
            main = content
    return main


class _Levels(NamedTuple):
    """For each tick of the finder's memory."""

    level: np.ndarray  # dB, of all bands together
    pause_under: np.ndarray  # dB: under a peak this high, the latest ticks are a pause
    mean_power: np.ndarray  # of those ticks


@dataclass
class _Peak:
    """The loudest tick since the last pause ended some content."""

    level: float = -np.inf
    start: int | None = None  # of its content; None if nothing rose to it
    mean_power: float = 0  # the greatest
    background: float = 0  # the mean power of the pause before it, or at last of that after it


class ContentFinder:
    """Takes a recording's power in any chunks, with the same results, in constant memory.

    A `pause` lasts so many ticks, and lies at least `drop` dB below the peak. Content starts
    `lead` ticks before its pause ends, and at most `reach` ticks before its peak. The beginning
    and the end of the recording count as pauses.
    """

    def __init__(self, pause: int, drop: float, lead: int, reach: int) -> None:
        self.pause = pause
        self.drop = drop
        self.lead = lead
        self.reach = reach
        self.ticks = 0  # so far
        self._power: np.ndarray | None = None  # [tick, band], from the tick `_first` on
        self._first = 0
        self._since = 0  # the tick after the pause that ended the last content
        self._peak = _Peak()

    @property
    def lasting(self) -> Content | None:
        """The content that has not ended yet. A higher peak can still move its start."""
        peak = self._peak
        if peak.start is None:
            return None
        return Content(peak.start, None, max(peak.mean_power - peak.background, 0))

    def add(self, power: np.ndarray) -> list[Content]:
        """The contents that end with the next ticks, whose power [tick, band] is above 0."""
        ended = []
        for batch in batches(len(power), _TICKS_AT_ONCE):
            levels = self._remember(power[batch])
            while self.ticks < self._first + len(levels.level):
                if content := self._advance(levels):
                    ended.append(content)
        return ended

    def finish(self) -> list[Content]:
        """The content that the recording's end cuts off, if any."""
        content = self.lasting
        self._peak = _Peak()
        return [content._replace(end=self.ticks)] if content else []

    def _remember(self, power: np.ndarray) -> _Levels:
        if self._power is not None:
            kept = self._power[-(self.reach + self.pause + _SMOOTHING) :]
            self._first = self.ticks - len(kept)
            power = np.concatenate([kept, power])
        self._power = power
        return _levels(power, self.pause, self.drop)

    def _advance(self, levels: _Levels) -> Content | None:
        """Go on to the next pause under the peak, or else to the last tick that is known."""
        now = self.ticks - self._first
        peaks = np.maximum.accumulate(levels.level[now:]).clip(min=self._peak.level)
        is_pause = levels.pause_under[now:] <= peaks
        has_paused = is_pause.any()
        stop = now + int(is_pause.argmax()) + 1 if has_paused else len(levels.level)

        loudest = now + int(levels.level[now:stop].argmax())
        if levels.level[loudest] > self._peak.level:
            self._peak.level = levels.level[loudest]
            self._peak.start = start = self._start_before(loudest, levels)
            self._peak.background = levels.mean_power[max(start - self._first, 0)] if start else 0
        self._peak.mean_power = max(self._peak.mean_power, levels.mean_power[now:stop].max())
        self.ticks = self._first + stop
        if not has_paused:
            return None

        self._peak.background = levels.mean_power[stop - 1]
        content = self.lasting
        self._peak = _Peak()
        self._since = self.ticks
        return content._replace(end=self.ticks - self.pause) if content else None

    def _start_before(self, peak: int, levels: _Levels) -> int | None:
        """The tick at which the content of a peak starts. `peak` is an index into the `levels`."""
        earliest = max(self._since - self._first, peak - self.reach)
        height = levels.level[peak]
        pauses = earliest + np.flatnonzero(levels.pause_under[earliest:peak] <= height)
        if len(pauses):
            rise = int(pauses[-1]) + 1
        elif self._first + earliest == 0:
            return 0
        else:  # it follows other content closely, or the background is unsteady
            rise = earliest + int(levels.level[earliest : peak + 1].argmin())
            if levels.level[rise] > height - self.drop:
                return None
        return max(self._first + rise - self.lead, 0)


def _levels(power: np.ndarray, pause: int, drop: float) -> _Levels:
    """From the power [tick, band]. Each tick's values depend only on it and on earlier ticks."""
    padded = np.concatenate([power[:1]] * (_SMOOTHING - 1) + [power])
    shifted = (padded[shift : shift + len(power)] for shift in range(_SMOOTHING))
    smooth = reduce(np.add, shifted) / _SMOOTHING
    total = smooth.sum(axis=1, keepdims=True)
    levels = 10 * np.log10(np.concatenate([total, smooth + _LEAKAGE * total], axis=1))
    highest = trailing_max(levels, pause)
    lowest = -trailing_max(-levels, pause)
    swing = (highest - lowest).max(axis=1)
    pause_under = highest[:, 0] + np.minimum(np.maximum(_SWINGS * swing, drop), _DEPTH)
    pause_under[: pause // 2] = np.inf  # at the beginning half a pause will do, but no less
    mean_power = np.convolve(total[:, 0], np.full(pause, 1 / pause))[: len(power)]
    return _Levels(levels[:, 0], pause_under, mean_power)


def trailing_max(values: np.ndarray, length: int) -> np.ndarray:
    """The largest of each of `values` [tick, ...] and those before it, `length` in all."""
    largest = values.copy()
    covered = 1
    while covered < length:
        shift = min(covered, length - covered)
        largest[shift:] = np.maximum(largest[shift:], largest[:-shift])
        covered += shift
    return largest
