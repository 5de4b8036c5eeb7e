"""A circuit under NeuroBench's harness, which finds layers and neurons by hooks on modules."""

import sys
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import snntorch
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from sffl_chip.circuit import Circuit, check_ranges
from sffl_chip.errors import UserError
from sffl_chip.graph import Output
from sffl_snn.engine.modules import GraphModule, Step
from sffl_snn.interop.extras import needs_extra

with needs_extra("neurobench"):
    from neurobench.benchmarks import Benchmark
    from neurobench.metrics import static, workload
    from neurobench.models import NeuroBenchModel

_UPDATES_AT_ONCE = 2**23  # the hooks keep every neuron's state at every step of a batch


class CircuitModel(NeuroBenchModel):
    """Takes uint8 images [image, frame, channel, y, x] and gives class indices [image]."""

    def __init__(self, circuit: Circuit, seed: int = 0) -> None:
        super().__init__()
        check_ranges(circuit)
        self.add_activation_module(snntorch.SpikingNeuron)
        self.circuit = circuit
        self.seed = seed
        self.layers = GraphModule(circuit.graph, torch.device("cpu"))
        outputs = circuit.readout.answering(circuit.graph.outputs)
        self.readers = {output: _reader(output, circuit) for output in outputs}
        self.net = nn.ModuleList([self.layers, *self.readers.values()])

    def __net__(self) -> nn.Module:
        return self.net

    def __call__(self, batch: Tensor) -> Tensor:
        circuit = self.circuit
        stimulus = circuit.stimulus(batch.cpu().numpy(), self.seed)
        shares = [self._share_of_sums(step) for step in self.layers(stimulus)]
        sums = circuit.sums_of(np.array(shares)).reshape(circuit.trials, len(batch), -1)
        scores = circuit.readout.scores(sums, circuit.steps)
        return torch.as_tensor(scores.argmax(axis=1), device=batch.device)

    def _share_of_sums(self, step: Step) -> np.ndarray:
        shares = [
            read(step[output.layer, output.quantity].flatten(1).double())
            for output, read in self.readers.items()
        ]
        return torch.stack(shares).sum(0).numpy()


def _reader(output: Output, circuit: Circuit) -> nn.Module:
    """The output's weights as a module, whose operations NeuroBench then counts."""
    if output.weight is None:
        return nn.Identity()
    weight = output.spread(circuit.layers[output.layer].output_shape)
    reader = nn.Linear(weight[0].size, len(weight), bias=False, device="meta")
    reader.weight = nn.Parameter(torch.tensor(weight).flatten(1).double(), requires_grad=False)
    return reader


def run_neurobench(
    circuit: Circuit, images: np.ndarray, labels: np.ndarray, *, seed: int = 0
) -> dict[str, Any]:
    """NeuroBench's accuracy, sparsities and operations per image, with the circuit's noise.

    `images` are uint8 [image, frame, channel, y, x] and `labels` are class indices [image].
    """
    if not len(images) or np.shape(labels) != (len(images),):
        raise UserError(f"There are {len(images)} images and labels of shape {np.shape(labels)}.")
    neurons = sum(layer.neurons.bias.size for layer in circuit.layers)
    updates = neurons * circuit.steps * circuit.trials
    dataset = TensorDataset(torch.tensor(images), torch.tensor(labels))
    loader = DataLoader(dataset, batch_size=max(1, _UPDATES_AT_ONCE // updates))
    metrics = [
        [static.ConnectionSparsity],
        [workload.ClassificationAccuracy, workload.ActivationSparsity, workload.SynapticOperations],
    ]
    with redirect_stdout(sys.stderr):
        return Benchmark(CircuitModel(circuit, seed), loader, [], [], metrics).run()
