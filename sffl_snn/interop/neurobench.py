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
from sffl_snn.engine.modules import GraphModule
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
        self.circuit, self.seed = circuit, seed
        self.layers, self.readers = GraphModule(circuit.graph, torch.device("cpu")), []
        for output in circuit.graph.outputs:
            reader: nn.Module = nn.Identity()
            if output.weight is not None:
                weight = output.spread(circuit.layers[output.layer].output_shape)
                reader = nn.Linear(weight[0].size, len(weight), bias=False, device="meta")
                reader.weight = nn.Parameter(torch.tensor(weight).flatten(1).double(), False)
            self.readers.append(reader)
        self.net = nn.ModuleList([self.layers, *self.readers])

    def __net__(self) -> nn.Module:
        return self.net

    def __call__(self, batch: Tensor) -> Tensor:
        circuit = self.circuit
        readers = list(zip(circuit.graph.outputs, self.readers, strict=True))
        shares = [
            sum(
                read(now[each.layer, each.quantity].flatten(1).double()).numpy()
                for each, read in readers
            )
            for now in self.layers(circuit.stimulus(batch.cpu().numpy(), self.seed))
        ]
        sums = circuit.sums_of(np.array(shares)).reshape(circuit.trials, len(batch), -1)
        scores = circuit.readout.scores(sums, circuit.steps)
        return torch.as_tensor(scores.argmax(axis=1), device=batch.device)


def run_neurobench(
    circuit: Circuit, images: np.ndarray, labels: np.ndarray, *, seed: int = 0
) -> dict[str, Any]:
    """NeuroBench's accuracy, sparsities and operations per image, with the circuit's noise.

    `images` are uint8 [image, frame, channel, y, x] and `labels` are class indices [image].
    """
    if not len(images) or np.shape(labels) != (len(images),):
        raise UserError(f"There are {len(images)} images and labels of shape {np.shape(labels)}.")
    updates = (
        sum(layer.neurons.bias.size for layer in circuit.layers) * circuit.steps * circuit.trials
    )
    dataset = TensorDataset(torch.tensor(images), torch.tensor(labels))
    loader = DataLoader(dataset, batch_size=max(1, _UPDATES_AT_ONCE // updates))
    metrics = [
        [static.ConnectionSparsity],
        [workload.ClassificationAccuracy, workload.ActivationSparsity, workload.SynapticOperations],
    ]
    with redirect_stdout(sys.stderr):
        return Benchmark(CircuitModel(circuit, seed), loader, [], [], metrics).run()
