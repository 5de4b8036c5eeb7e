"""Learning inside Lava gives the other executors' weights, bit for bit."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from circuits import random_circuit, random_images, random_parts
from sffl_chip.lava.learning import learn_in_lava
from sffl_chip.plasticity import PlasticLayer, Rule, measure_setpoints
from sffl_chip.plasticity.chain import learn_batch
from sffl_snn.learning import plastic
from sffl_snn.runs import trainer
from tiny import train_tiny, weights

EXAMPLE = Path(__file__).parents[3] / "examples" / "lava_learning.py"


@pytest.mark.parametrize(
    "circuit", [random_circuit(4, widths=[5, 6, 4]), random_parts(3, stock=True)]
)
def test_every_state_equals_numpys(circuit):
    images, rule = random_images(circuit, 12), Rule(updates=4, batch=3, steps=2, trimming=0.5)
    pairs = zip(circuit.layers, measure_setpoints(circuit, images), strict=True)
    chain = [PlasticLayer.of(*pair, rule) for pair in pairs]
    batches = [(part, seed) for seed, part in enumerate(np.split(circuit.encoder(images), 4))]
    in_lava = learn_in_lava(chain, circuit.steps, batches.__getitem__, range(4))
    for (inputs, seed), theirs in zip(batches, in_lava, strict=True):
        before, (chain, _) = chain, learn_batch(chain, inputs, circuit.steps, seed)
        assert (chain[0].layer.weight != before[0].layer.weight).any()
        for ours, its in zip(chain, theirs, strict=True):
            np.testing.assert_array_equal(its.state.flat(), ours.state.flat())


def test_a_training_that_is_broken_off_ends_lava_and_resumes_on_either_engine(
    tmp_path, monkeypatch
):
    settings = {"learning.rule": "plastic", "learning.updates": 6, "input.shift": 1}
    fused, update = train_tiny(settings), plastic.PlasticStage.update
    children = set(psutil.Process().children(recursive=True))
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    for engine, last in (("lava", 2), ("fused", 3), ("lava", None)):

        def breaking(stage, number, last=last):
            if number == last:
                raise KeyboardInterrupt
            return update(stage, number)

        with monkeypatch.context() as patch:
            patch.setattr(plastic.PlasticStage, "update", breaking)
            if engine == "lava":
                patch.delattr(plastic, "learn_batch")
            if last:
                with pytest.raises(KeyboardInterrupt) as caught:
                    train_tiny(settings, tmp_path, resume=True, engine=engine)
                assert caught.traceback  # which keeps the stage alive
            else:
                resumed = train_tiny(settings, tmp_path, resume=True, engine=engine)
        assert set(psutil.Process().children(recursive=True)) <= children
    assert weights(resumed) == weights(fused) and resumed.metrics == fused.metrics


def test_the_example_learns_one_window_at_a_time_as_numpy_does():
    check = """
from sffl_chip.graph import stimulus
from sffl_chip.plasticity.chain import learn_batch
replay = [PlasticLayer.of(layer, setpoints, rule)]
for number, image in enumerate(inputs):
    stimulus.input_keys = lambda *_: np.uint32([[2 * number], [2 * number + 1]])
    replay, _ = learn_batch(replay, image[None], STEPS, 0)
assert (replay[0].state.flat() == learnt.state.flat()).all()
"""
    code = EXAMPLE.read_text("utf-8") + check
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    first, *_, last = (float(each) for each in re.findall(r"ED_d (\d+\.\d+)", done.stdout))
    assert last > 1.1 * first
