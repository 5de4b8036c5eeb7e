"""A file of lava-dl against Lava's own processes, joined as its `netx` joins them."""

import subprocess
import sys

import h5py
import numpy as np
import pytest

from models import converted
from sffl_snn import UserError

NEURON = {"type": "CUBA", "iDecay": 1500, "vDecay": 300, "vThMant": 200}
IN_LAVA = """
import sys, h5py, numpy as np, sffl_chip.lava.compat
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.conv.process import Conv
from lava.proc.dense.process import DelayDense, Dense
from lava.proc.io import sink, source
from lava.proc.lif.process import LIF

with h5py.File(sys.argv[1]) as file:
    a, b, c = ({k: v[()] for k, v in file["layer"][n].items() if k != "neuron"} for n in "023")
inputs = source.RingBuffer(data=np.load(sys.argv[2]).transpose(2, 1, 0, 3))
first, second, third = (
    LIF(shape=shape, du=1499, dv=300, vth=200, bias_exp=6, bias_mant=np.zeros(shape, int) + bias)
    for shape, bias in (((2, 3, 4), a["bias"]), ((9,), 0), ((5,), c["bias"]))
)
kernel = a["weight"][:, :, ::-1, ::-1].transpose(0, 3, 2, 1)
conv = Conv(input_shape=(6, 5, 2), weight=kernel, stride=(3, 2), padding=(0, 1))
dense, back = Dense(weights=b["weight"]), Dense(weights=b["weight_rec"])
late = DelayDense(weights=c["weight"], delays=np.tile(c["delay"], (5, 1)))
outputs = sink.RingBuffer(shape=(5,), buffer=40)
flat = first.s_out.transpose([2, 1, 0]).flatten()
for port, synapses, neurons in (
    (inputs.s_out, conv, first),
    (flat, dense, second),
    (second.s_out, back, second),
    (second.s_out, late, third),
):
    port.connect(synapses.s_in), synapses.a_out.connect(neurons.a_in)
third.s_out.connect(outputs.a_in)
third.run(RunSteps(40), Loihi2SimCfg(select_tag="fixed_pt"))
np.save(sys.argv[2], outputs.data.get())
third.stop()
"""


def written(path, **neuron):
    rng = np.random.default_rng(0)

    def weight(*shape):
        return 2 * rng.integers(-40, 50, shape)

    conv = {
        "weight": weight(4, 2, 3, 3),
        "stride": [2, 3],
        "padding": [1, 0],
        "bias": weight(4) // 8,
    }
    layers = [
        {"type": "conv", "shape": [4, 3, 2], "dilation": [1, 1], "groups": 1} | conv,
        {"type": "flatten"},
        {"type": "dense_rec", "shape": [9], "weight": weight(9, 24), "weight_rec": weight(9, 9)},
        {"type": "dense", "shape": [5], "weight": weight(5, 9), "bias": weight(5) // 8}
        | {"delay": rng.integers(4, size=9)},
    ]
    with h5py.File(path, "w") as file:
        for index, layer in enumerate(layers):
            own = {f"neuron/{key}": value for key, value in (NEURON | neuron).items()}
            for key, value in (layer | own).items():
                file[f"layer/{index}/{key}"] = value
    return path


def test_the_spikes_are_stock_lavas(tmp_path):
    path, array = written(tmp_path / "network.net"), tmp_path / "spikes.npy"
    inputs = (np.random.default_rng(1).random((2, 5, 6, 40)) < 0.3).astype(int)
    np.save(array, inputs)
    subprocess.run([sys.executable, "-c", IN_LAVA, path, array], check=True, timeout=120)
    found = converted(path, inputs[None], time_axis=-1)(inputs[None])[0]
    assert np.array_equal(found, np.load(array)) and 0.05 < found.mean() < 0.95


def test_other_files_are_refused(tmp_path):
    (tmp_path / "text.net").write_text("no network")
    for message, path in {
        "SDNN neurons": written(tmp_path / "a.net", type="SDNN"),
        "graded spikes": written(tmp_path / "b.net", gradedSpike=True),
        "neuron/refDelay = 3; only 1": written(tmp_path / "c.net", refDelay=3),
        "the field 'neuron/new'": written(tmp_path / "d.net", new=1),
        "Cannot read": tmp_path / "text.net",
    }.items():
        with pytest.raises(UserError, match=message):
            converted(path, np.ones((1, 2, 5, 6, 9)), time_axis=-1)


def one_layer(folder, inputs, fields):
    """Its outputs [neuron, step] for inputs [..., step]. A field of None is left out."""
    neuron = {"type": "CUBA", "iDecay": 4096, "vDecay": 0, "vThMant": 25}
    layer = {"type": "dense", "shape": [2], "weight": [[10], [10]]}
    with h5py.File(folder / "one.net", "w") as file:
        for key, value in (layer | {f"neuron/{k}": v for k, v in neuron.items()} | fields).items():
            if value is not None:
                file[f"layer/0/{key}"] = value
    inputs = np.array(inputs)[None]
    return converted(folder / "one.net", inputs, time_axis=-1)(inputs).reshape(2, -1).tolist()


CONVOLUTION = {"type": "conv", "shape": [2, 1, 1], "weight": np.full((2, 1, 1, 1), 10)}
CONVOLUTION |= {"stride": 1, "padding": 0}
NO_NEURON = dict.fromkeys(f"neuron/{key}" for key in NEURON)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [  # from the second step on, 10 arrives at each; the threshold is 25
        ({}, [[0, 0, 0, 1, 0, 0, 1]] * 2),
        ({"neuron/vDecay": [0, 2048]}, [[0, 0, 0, 1, 0, 0, 1], [0] * 7]),  # 10, 15, 17.5, ...
        ({"neuron/iDecay": [4096, 1024]}, [[0, 0, 0, 1, 0, 0, 1], [0, 0, 1, 0, 1, 1, 1]]),
        ({"neuron/vThMant": [25, 15]}, [[0, 0, 0, 1, 0, 0, 1], [0, 0, 1, 0, 1, 0, 1]]),
        ({"neuron/weight_exp": [1.0]}, [[0, 0, 0, 0, 0, 0, 1]] * 2),  # 5 arrives
        ({"neuron/weight_exp": [-1.0]}, [[0, 0, 1, 0, 1, 0, 1]] * 2),  # 20 arrives
        (CONVOLUTION | {"delay": [0.0, 2]}, [[0, 0, 0, 1, 0, 0, 1], [0, 0, 0, 0, 0, 1, 0]]),
        ({"neuron/vThMant": 2**18 - 1}, [[640 * step for step in range(7)]] * 2),
        (NO_NEURON, [[0] + [640] * 6] * 2),
    ],
)
def test_each_field_worked_by_hand(tmp_path, fields, expected):
    assert one_layer(tmp_path, [[1] * 7], fields) == expected
