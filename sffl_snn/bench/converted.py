"""Other libraries' networks: as written for them, and converted for our engine."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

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
_BATCHES = (32, 128, 512, 1024)  # of which each side gets its fastest
_SINABS_BATCHES = (1, 2, 8, 32)  # it takes all 300 steps at once
# A brief training, after which a network fires as a trained one does.
_UPDATES = 30
_TRAINING_BATCH = 32
_TRAINING_STEPS = 8
_RECURRENT_STEPS = 100
_RECURRENT_INPUT_RATE = 0.05
_NMNIST_STEPS = 300
_NMNIST_INPUT_RATE = 0.006
_NMNIST_GAINS = (3, 6, 10, 5, 4)  # of each layer's random weights


class _Race(NamedTuple):
    """Both sides give each step's output spikes."""

    inputs: Tensor  # [input, ...]
    peer: Callable[[Tensor], Tensor]  # as [step, input, class]
    ours: Callable[[Tensor], Tensor]
    our_step_axis: int
    batches: tuple[int, ...]


def dense() -> nn.Sequential:
    """That of snnTorch's tutorial 5."""
    first, second = (snntorch.Leaky(0.95, init_hidden=True) for _ in range(2))
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 1000), first, nn.Linear(1000, 10), second)


def convolutional(spike_grad: Callable | None = None) -> nn.Sequential:
    """That of snnTorch's tutorial 6."""
    first, second, third = (
        snntorch.Leaky(0.5, spike_grad=spike_grad, init_hidden=True) for _ in range(3)
    )
    return nn.Sequential(
        *(nn.Conv2d(1, 12, 5), nn.MaxPool2d(2), first),
        *(nn.Conv2d(12, 64, 5), nn.MaxPool2d(2), second),
        *(nn.Flatten(), nn.Linear(1024, 10), third),
    )


def recurrent() -> nn.Sequential:
    """256 neurons with synaptic currents, all connected to each other."""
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
    sample = load_data("sample").train.subset(max(_BATCHES))
    images = torch.tensor(sample.images[:, 0]) / 255
    if name == "N-MNIST":
        race = _in_sinabs(images[: max(_SINABS_BATCHES)])
    else:
        race = _in_snntorch(name, images, torch.tensor(sample.labels))
    with torch.inference_mode():
        peer_speed, peer_batch = _fastest(workload, race.peer, race)
        checked = race.inputs[: race.batches[1]]
        theirs = race.peer(checked).sum(0).argmax(1)
    speed, batch = _fastest(workload, race.ours, race)
    ours = race.ours(checked).sum(race.our_step_axis).argmax(1)
    return {
        "images_per_second": speed,
        "batch": batch,
        "peer_images_per_second": peer_speed,
        "peer_batch": peer_batch,
        "same_class": float((ours == theirs).float().mean()),
    }


def _fastest(workload: Workload, run: Callable[[Tensor], Tensor], race: _Race) -> tuple[float, int]:
    """The inputs a second at the best batch, and that batch."""
    speeds = {}
    for batch in race.batches:
        seconds = workload.time(partial(run, race.inputs[:batch]), share=1 / len(race.batches))
        speeds[batch] = batch / seconds
        if seconds > workload.seconds:  # no overhead is left for a larger batch to hide
            break
    best = max(speeds, key=speeds.__getitem__)
    return speeds[best], best


def _in_snntorch(name: str, images: Tensor, labels: Tensor) -> _Race:
    options: dict[str, Any]
    if name in TUTORIALS:
        make, steps = TUTORIALS[name]
        network = make()
        inputs = images
        options = {"steps": steps}
    else:
        steps = _RECURRENT_STEPS
        inputs = _events(F.avg_pool2d(images, 2), steps, _RECURRENT_INPUT_RATE)
        network = recurrent()
        options = {"time_axis": 1}
    _train(network, inputs, labels)
    ours = _converted(network, inputs[:_BATCH], options)
    peer = partial(spike_trains, network, steps=steps)
    return _Race(inputs, peer, ours, options.get("time_axis", 0), _BATCHES)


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


def _in_sinabs(images: Tensor) -> _Race:
    """The NIR paper's network for N-MNIST, with random weights that fire about as much."""
    import sinabs
    from sinabs.activation import MembraneReset, SingleSpike
    from sinabs.layers import IAFSqueeze, SumPool2d

    def neurons() -> nn.Module:
        return IAFSqueeze(
            num_timesteps=_NMNIST_STEPS, spike_fn=SingleSpike, reset_fn=MembraneReset()
        )

    network = nn.Sequential(
        *(nn.Conv2d(2, 16, 5, 2, 1, bias=False), neurons()),
        *(nn.Conv2d(16, 16, 3, 1, 1, bias=False), neurons(), SumPool2d(2)),
        *(nn.Conv2d(16, 8, 3, 1, 1, bias=False), neurons(), SumPool2d(2), nn.Flatten()),
        *(nn.Linear(128, 256, False), neurons(), nn.Linear(256, 10, False), neurons()),
    )
    weights = (values for name, values in network.named_parameters() if name.endswith("weight"))
    for weight, gain in zip(weights, _NMNIST_GAINS, strict=True):
        weight.data *= gain
    both_polarities = F.pad(images, [3] * 4).expand(-1, 2, -1, -1)  # of 34×34 pixels
    inputs = _events(both_polarities, _NMNIST_STEPS, _NMNIST_INPUT_RATE)

    def peer(some: Tensor) -> Tensor:
        sinabs.reset_states(network)
        return network(some.flatten(0, 1)).unflatten(0, some.shape[:2]).swapaxes(0, 1)

    graph = sinabs.to_nir(network, inputs[0])
    ours = _converted(graph, inputs[:8], {"time_axis": 1, "reset": "zero"})
    return _Race(inputs, peer, ours, our_step_axis=1, batches=_SINABS_BATCHES)
