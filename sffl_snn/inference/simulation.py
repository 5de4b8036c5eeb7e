"""A circuit on test images in Lava, checked against the fused engine."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sffl_chip import lava
from sffl_chip.circuit import Circuit, execute, load_circuit
from sffl_chip.graph import Reference
from sffl_snn.data import DATA_DIR
from sffl_snn.inference.classification import Classification, count_seen
from sffl_snn.inference.converted import Converted, deployed
from sffl_snn.inference.evaluation import first_images


@dataclass(frozen=True, eq=False)
class LavaTest(Classification):
    simulation: lava.Simulation

    def to_dict(self) -> dict[str, Any]:
        result, figures = self.simulation, super().to_dict()
        if result.spikes_compared is not None:
            figures |= {
                "spikes_compared": result.spikes_compared,
                "spikes_differing": result.spikes_differing,
                "scores_differing": result.scores_differing,
                "first_difference": result.first_difference and str(result.first_difference),
            }
        return figures


def simulate(
    circuit: Circuit | str | Path,
    data: Any,
    *,
    limit: int | None = None,
    trials: int | None = None,
    seed: int = 0,
    stock: bool = False,
    verify: bool = False,
    data_dir: str | Path = DATA_DIR,
    progress: bool = True,
) -> LavaTest:
    """Run a circuit, or its file, in Lava's simulator, on a `Split` or the test images of `data`.

    `data` and `data_dir` are as `load_data` takes them. `limit` keeps a fixed sample of so many
    images. Each gets `trials` windows, by default the circuit's, under the noise of this `seed`.
    `stock` uses only Lava's own process models, which are slow. `verify` compares every spike and
    score with the fused engine's. The result has `accuracy`, `scores` [image, class] and
    `to_dict()`, which also counts the differences.
    """
    circuit = circuit if isinstance(circuit, Circuit) else load_circuit(circuit)
    lava.require_lava()
    network = deployed(circuit, Reference())
    split = first_images(network.test_images(data, data_dir), limit)
    if isinstance(network, Converted):
        circuit = network.for_inputs(split.images).trained
    trials = circuit.trials if trials is None else trials
    expected = None
    if verify:
        from sffl_snn.engine import make_engine

        recording = partial(execute, circuit, record=True, executor=make_engine())
        expected = partial(recording, seed=seed, trials=trials)
    options: dict[str, Any] = {"seed": seed, "trials": trials, "stock": stock, "progress": progress}
    result = lava.simulate(circuit, split.images, expected=expected, **options)
    return LavaTest(
        split.labels,
        result.scores,
        circuit.classes,
        result.seconds,
        simulation=result,
        seen_in_training=count_seen(circuit, split),
    )
