"""What a training takes over from another run."""

import numpy as np
import pytest

import sffl_snn
from sffl_chip.errors import UserError
from tiny import tiny_data, train_tiny


@pytest.fixture(scope="module")
def first():
    return train_tiny({"network.leak": 0.5})


def test_frozen_blocks_fire_as_before_whatever_the_new_data_and_recipe(first):
    data = tiny_data()
    faint = (data.train.images // 4, data.train.labels)
    other = {"network.gain": 2, "network.offset": 0.5, "input.levels": 5}
    frozen = train_tiny(other, data=faint, start=first, frozen=True)
    before, after = (run.counts(data.test.images) for run in (first, frozen))
    assert before[-1].any() and all(map(np.array_equal, before, after))
    assert not np.array_equal(first.trained.readout.bias, frozen.trained.readout.bias)


def test_frozen_blocks_refuse_images_of_another_size(first):
    with pytest.raises(UserError, match="Frozen blocks need inputs like their own"):
        train_tiny({"input.size": 14}, start=first, frozen=True)


def test_a_frozen_training_cannot_resume_unfrozen(first, tmp_path):
    train_tiny(out=tmp_path, start=first, frozen=True)
    (tmp_path / "weights.safetensors").unlink()
    with pytest.raises(UserError, match="began with frozen=True"):
        sffl_snn.train(tmp_path / "recipe.toml", tiny_data(), tmp_path, resume=True)
