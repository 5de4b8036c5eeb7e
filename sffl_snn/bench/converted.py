"""The two networks of snnTorch's tutorials: as written there, and converted for our engine."""

from collections.abc import Callable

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


TUTORIALS: dict[str, tuple[Callable[[], nn.Sequential], int]] = {  # with their steps
    "dense": (dense, 25),
    "convolutional": (convolutional, 50),
}


def measure_converted(workload: Workload, name: str) -> Figures:
    """From float images to classes, on both sides. `same_class` is the share that they agree on."""
    torch.manual_seed(0)
    (make, steps), sample = TUTORIALS[name], load_data("sample").train.subset(8 * _BATCH)
    images, labels = torch.tensor(sample.images[:, 0]) / 255, torch.tensor(sample.labels)
    network = make()
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    for _ in range(round(_UPDATES * min(workload.seconds, 1))):
        batch = torch.randint(len(images), (_TRAINING_BATCH,))
        optimiser.zero_grad()
        F.cross_entropy(_counts(network, images[batch], _TRAINING_STEPS), labels[batch]).backward()
        optimiser.step()
    some = images[:_BATCH]
    circuit = load(convert(network, some, steps=steps, show=lambda _: None))
    with torch.inference_mode():
        peer_seconds = workload.time(lambda: _counts(network, some, steps))
        theirs = _counts(network, some, steps).argmax(1)
    ours = torch.tensor([int(prediction.label) for prediction in circuit.predict(some)])
    return {
        "images_per_second": len(images) / workload.time(lambda: circuit.predict(images)),
        "peer_images_per_second": len(some) / peer_seconds,
        "same_class": float((ours == theirs).float().mean()),
    }


def spike_trains(network: nn.Module, images: Tensor, steps: int) -> Tensor:
    """Of the output neurons, [step, image, class]."""
    reset(network)
    return torch.stack([network(images) for _ in range(steps)])


def _counts(network: nn.Module, images: Tensor, steps: int) -> Tensor:
    return spike_trains(network, images, steps).sum(0)
