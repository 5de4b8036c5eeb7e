"""A saved network and its measured activity, for a chip budget."""

import logging
from pathlib import Path

from sffl_chip.budget import Activity
from sffl_chip.circuit import Circuit, load_circuit
from sffl_chip.errors import UserError
from sffl_snn.engine import make_engine
from sffl_snn.runs.evaluation import ActivityMeter, first_images, images_to_test
from sffl_snn.runs.folder import load

_BATCH = 16


def circuit_and_activity(
    path: Path, data: str | None, limit: int | None, seed: int, data_dir: Path
) -> tuple[Circuit, Activity | None]:
    """`path` is a run or a circuit file. Without `data`, a run uses its own if it still can."""
    run = load(path) if path.is_dir() else None
    circuit = run.circuit if run else load_circuit(path)
    if data is not None:
        split = images_to_test(circuit, data, data_dir)
    elif run is None:
        return circuit, None
    else:
        try:
            split = run.test_images(data_dir=data_dir)
        except UserError as error:
            logging.getLogger("sffl_snn").warning("Spikes are not counted. %s", error)
            return circuit, None
    images, meter, engine = first_images(split, limit).images, ActivityMeter(circuit), make_engine()
    for start in range(0, len(images), _BATCH):
        inputs = circuit.encoder(images[start : start + _BATCH])
        response = engine.run(
            circuit.layers, inputs, steps=circuit.steps, trials=circuit.trials, seed=seed
        )
        meter.add(inputs, seed, response.counts, response.fired)
    return circuit, meter.activity
