import pytest
import torch

from sffl_snn import train
from sffl_snn.bench.workload import make_workload

TINY = {
    "images": 64,
    "input.size": [12, 12],
    "network.channels": [8, 16],
    "network.steps": 4,
    "learning.updates": 0,
    "learning.batch": 16,
    "readout.epochs": 1,
    "test.trials": 8,
    "test.on_demand": False,
}


@pytest.fixture(autouse=True)
def seeded():
    """The peers draw their noise from torch."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def tiny_workload(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "run"
    train("quick", "sample", path, TINY, progress=False)
    return make_workload(path, None, "cpu", seconds=0)
