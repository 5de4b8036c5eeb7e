"""The recipe `demo` and its data, made small enough to train in a second."""

from functools import cache

import sffl_snn

TINY = {
    "network.kernel": 3,
    "network.channels": [8, 16],
    "network.steps": 6,
    "learning.updates": 4,
    "learning.batch": 16,
    "readout.grid": 14,
    "readout.weight_decay": 10,
    "readout.epochs": 3,
    "readout.batch": 32,
}
TINY_OPTIONS = [f"--set={key}={value}" for key, value in TINY.items()]


@cache
def tiny_data():
    return sffl_snn.load_data("sample").subset(200, 100)


def train_tiny(settings=None, out=None, data=None, **options):
    data = tiny_data() if data is None else data
    return sffl_snn.train("demo", data, out, TINY | (settings or {}), progress=False, **options)


def weights(run):
    """Everything that training sets, as lists that `==` compares."""
    learnt = {name: tensor.tolist() for name, tensor in run.network.state_dict().items()}
    read = [output.weight.tolist() for output in run.trained.graph.outputs]
    return learnt, read, run.trained.readout.bias.tolist()
