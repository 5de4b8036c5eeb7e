"""Peaks between pauses, on power whose content is known."""

import numpy as np
import pytest

from sffl_chip.inputs.content import Content, ContentFinder, main_content, trailing_max

SMOOTHED = 3  # ticks by which the mean of four outlasts a peak


def finder():
    return ContentFinder(pause=10, drop=6, lead=0, reach=100)


def found(*stretches):
    """The start and end of each content, in stretches of (ticks, power)."""
    power = np.concatenate([np.full((ticks, 1), float(level)) for ticks, level in stretches])
    own = finder()
    return [content[:2] for content in own.add(power) + own.finish()]


@pytest.mark.parametrize("background", [1e-12, 1, 1e6])
def test_a_peak_is_found_over_any_background(background):
    stretches = (50, background), (20, 100 * background), (50, background)
    assert found(*stretches) == [(50, 70 + SMOOTHED)]


def test_a_gap_divides_content_only_if_it_is_as_long_as_a_pause():
    def with_gap(ticks):
        return found((50, 1), (20, 100), (ticks, 1), (20, 100), (50, 1))

    assert with_gap(8) == [(50, 98 + SMOOTHED)]
    assert with_gap(30) == [(50, 70 + SMOOTHED), (100, 120 + SMOOTHED)]


def test_a_background_that_jumps_is_no_part_of_the_next_content():
    assert found((50, 1), (300, 30), (20, 3000), (50, 30)) == [(350, 370 + SMOOTHED)]


def test_what_stands_out_by_less_than_the_drop_is_not_found():
    assert found((50, 1), (20, 1000), (200, 1), (20, 3), (200, 1)) == [(50, 70 + SMOOTHED)]


def test_the_ends_of_a_recording_count_as_pauses():
    assert found((20, 100)) == [(0, 20)]


@pytest.mark.parametrize("seed", range(5))
def test_any_chunks_give_the_same_contents(seed):
    rng = np.random.default_rng(seed)
    levels = np.repeat(10 ** rng.uniform(0, 4, 200), rng.integers(1, 60, 200))
    power = levels[:, None] * rng.uniform(0.8, 1.2, (len(levels), 3))
    whole, chunked = finder(), finder()
    expected = [content[:2] for content in whole.add(power)]
    chunks = np.split(power, np.sort(rng.integers(len(power), size=400)))
    assert [content[:2] for chunk in chunks for content in chunked.add(chunk)] == expected
    assert len(expected) > 20


def test_a_recording_is_of_its_first_content_unless_a_far_stronger_one_follows():
    click, word, louder_word = Content(0, 2, 1), Content(40, 90, 50), Content(150, 200, 200)
    assert main_content([click, word, louder_word]) == word
    assert main_content([]) is None


@pytest.mark.parametrize("length", [1, 2, 7, 30])
def test_the_trailing_maximum(length):
    values = np.random.default_rng(0).normal(size=20)
    expected = [values[max(end - length, 0) : end].max() for end in range(1, 21)]
    assert trailing_max(values, length).tolist() == expected
