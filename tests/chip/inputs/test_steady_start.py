"""The cochlea of formats 1 to 3 hears as it did when their networks were trained."""

import numpy as np
import pytest

from sffl_chip.inputs.format import InputFormat
from sffl_chip.inputs.sound import Cochlea, Sound
from sffl_chip.inputs.steady_start import Listener

HEADER = {"shape": [8, 1, 1, 32], "kind": "events", "cochlea": [32, 4000, 40, 320]}


def after_hum(seconds):
    """A chirp, under a hum that begins so much earlier."""
    time = np.arange(3200) / 8000
    samples = np.r_[np.zeros(round(8000 * seconds)), np.sin(2 * np.pi * 3000 * time * (time + 0.1))]
    return samples + 0.02 * np.sin(np.arange(len(samples)))


@pytest.mark.parametrize(
    ("seconds", "ticks", "spikes"), [(0, 76, 315), (0.05, 86, 337), (0.1, 80, 319), (1, 80, 319)]
)
def test_it_gives_the_spikes_that_release_0_3_gave_in_any_chunks(seconds, ticks, spikes):
    cochlea = InputFormat.unpack(HEADER).cochlea
    whole = cochlea.spikes(Sound(after_hum(seconds), 8000))
    assert (len(whole), whole.sum()) == (ticks, spikes)
    listener = Listener(cochlea, 8000, "")
    heard = [listener.hear(Sound(chunk, 8000)) for chunk in np.array_split(after_hum(seconds), 37)]
    heard.append(listener.hear(Sound([], 8000), last=True))
    assert np.array_equal(np.concatenate(heard), whole)


def test_a_format_that_finds_content_has_the_other_cochlea():
    assert type(InputFormat.unpack(HEADER | {"finds_content": True}).cochlea) is Cochlea
