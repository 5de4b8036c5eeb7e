"""`simulate`: a test on the Lava executor, and a comparison with the fused engine."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from sffl_chip.circuit import Circuit, Result, execute, load_circuit
from sffl_chip.lava import Lava
from sffl_snn.data import DATA_DIR
from sffl_snn.engine import make_engine
from sffl_snn.inference.deployment import Deployment
from sffl_snn.inference.inputs import first_images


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
) -> Result:
    """Run a circuit, or its file, in Lava's simulator, on a `Split` or the test images of `data`.

    The arguments and the result are those of `evaluate`. `stock` uses only Lava's own process
    models, which are slow. `verify` compares every spike and score with the fused engine's, and
    the result then counts the differences.
    """
    circuit = circuit if isinstance(circuit, Circuit) else load_circuit(circuit)
    with closing(Lava(stock)) as lava:
        network = Deployment.of(circuit, lava).with_settings(trials=trials)
        split = first_images(network.test_images(data, data_dir), limit)
        expected = None
        if verify:
            engine = make_engine()
            expected = partial(execute, network.circuit, seed=seed, record=True, executor=engine)
        return network.score(split, seed, progress, expected=expected)
