"""Other libraries' networks: as written for them, and converted for our engine."""

from collections.abc import Callable
from functools import partial
from typing import Any

import snntorch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sffl_snn.bench.workload import Figures, Workload
from sffl_snn.conversion import convert
from sffl_snn.data import load_data
from sffl_snn.model.neuron import reset
from sffl_snn.runs.loading import load

_BATCH = 128  # as in the tutorials
_SINABS_BATCH = 2  # its fastest
_UPDATES, _TRAINING_BATCH, _TRAINING_STEPS = 30, 32, 8  # enough to fire as a trained network does


def dense() -> nn.Sequential:
    first, second = (snntorch.Leaky(0.95, init_hidden=True) for _ in range(2))
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 1000), first, nn.Linear(1000, 10), second)


def convolutional(spike_grad: Callable | None = None) -> nn.Sequential:
    first, second, third = (
        snntorch.Leaky(0.5, spike_grad=spike_grad, init_hidden=True) for _ in range(3)
    )
    return nn.Sequential(
        *(nn.Conv2d(1, 12, 5), nn.MaxPool2d(2), first),
        *(nn.Conv2d(12, 64, 5), nn.MaxPool2d(2), second),
        *(nn.Flatten(), nn.Linear(1024, 10), third),
    )


def recurrent() -> nn.Sequential:
    hidden = snntorch.RSynaptic(0.5, 0.9, linear_features=256, init_hidden=True)
    last = snntorch.Synaptic(0.5, 0.9, init_hidden=True)
    return nn.Sequential(nn.Flatten(), nn.Linear(196, 256), hidden, nn.Linear(256, 10), last)


TUTORIALS: dict[str, tuple[Callable[[], nn.Sequential], int]] = {  # with their steps
    "dense": (dense, 25),
    "convolutional": (convolutional, 50),
}
NETWORKS = (*TUTORIALS, "recurrent", "N-MNIST")


def measure_converted(workload: Workload, name: str) -> Figures:
    """From float inputs to each step's output spikes, on both sides."""
    torch.manual_seed(0)
    sample = load_data("sample").train.subset(8 * _BATCH)
    images, labels = torch.tensor(sample.images[:, 0]) / 255, torch.tensor(sample.labels)
    if name == "N-MNIST":
        inputs, peer, ours = _in_sinabs(images[:32])
        some = inputs[:_SINABS_BATCH]
    else:
        make, steps = TUTORIALS.get(name, (recurrent, 100))
        inputs = images if name in TUTORIALS else _events(F.avg_pool2d(images, 2), steps, 0.05)
        network, some = make(), inputs[:_BATCH]
        _train(network, inputs, labels)
        options: Any = {"steps": steps} if name in TUTORIALS else {"time_axis": 1}
        peer, ours = partial(spike_trains, network, steps=steps), _converted(network, some, options)
    with torch.inference_mode():
        peer_seconds, theirs = workload.time(lambda: peer(some)), peer(some).sum(0).argmax(1)
    found = ours(some).sum(0 if name in TUTORIALS else 1).argmax(1)
    return {
        "images_per_second": len(inputs) / workload.time(lambda: ours(inputs)),
        "peer_images_per_second": len(some) / peer_seconds,
        "same_class": float((found == theirs).float().mean()),
    }


def spike_trains(network: nn.Module, inputs: Tensor, steps: int) -> Tensor:
    """Of the output neurons, [step, image, class], for images or their frames."""
    reset(network)
    frames = inputs.unbind(1)[:steps] if inputs.ndim == 5 else [inputs] * steps
    return torch.stack([network(frame) for frame in frames])


def _train(network: nn.Module, inputs: Tensor, labels: Tensor) -> None:
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    for _ in range(_UPDATES):
        batch = torch.randint(len(inputs), (_TRAINING_BATCH,))
        optimiser.zero_grad()
        counts = spike_trains(network, inputs[batch], _TRAINING_STEPS).sum(0)
        F.cross_entropy(counts, labels[batch]).backward()
        optimiser.step()


def _events(images: Tensor, steps: int, share: float) -> Tensor:
    """[image, step, channel, y, x], in which this share of the values are spikes."""
    chances = (images * share / images.mean())[:, None]
    return torch.bernoulli(chances.expand(-1, steps, -1, -1, -1))


def _converted(network: Any, examples: Tensor, options: dict[str, Any]) -> Any:
    return load(convert(network, examples, tolerance=1, show=lambda _: None, **options))


def _in_sinabs(images: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor], Any]:
    """The NIR paper's network for N-MNIST, with random weights that fire about as much."""
    import sinabs
    from sinabs.activation import MembraneReset, SingleSpike
    from sinabs.layers import IAFSqueeze, SumPool2d

    def neurons() -> nn.Module:
        return IAFSqueeze(num_timesteps=300, spike_fn=SingleSpike, reset_fn=MembraneReset())

    network = nn.Sequential(
        *(nn.Conv2d(2, 16, 5, 2, 1, bias=False), neurons()),
        *(nn.Conv2d(16, 16, 3, 1, 1, bias=False), neurons(), SumPool2d(2)),
        *(nn.Conv2d(16, 8, 3, 1, 1, bias=False), neurons(), SumPool2d(2), nn.Flatten()),
        *(nn.Linear(128, 256, False), neurons(), nn.Linear(256, 10, False), neurons()),
    )
    weights = (each for name, each in network.named_parameters() if name.endswith("weight"))
    for weight, gain in zip(weights, (3, 6, 10, 5, 4), strict=True):
        weight.data *= gain
    inputs = _events(F.pad(images, [3] * 4).expand(-1, 2, -1, -1), 300, 0.006)

    def peer(some: Tensor) -> Tensor:
        sinabs.reset_states(network)
        return network(some.flatten(0, 1)).unflatten(0, some.shape[:2]).swapaxes(0, 1)

    graph = sinabs.to_nir(network, inputs[0])
    return inputs, peer, _converted(graph, inputs[:8], {"time_axis": 1, "reset": "zero"})
