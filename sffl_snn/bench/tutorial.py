"""The time to an accuracy: snnTorch's supervised convolutional tutorial, and then our recipe."""

from functools import partial
from typing import Any

import snntorch.functional as SF
import torch
from snntorch import surrogate

from sffl_chip.errors import UserError
from sffl_snn.bench.converted import TUTORIALS, convolutional, spike_trains
from sffl_snn.bench.workload import Figures, Workload
from sffl_snn.data import Data, Split, load_data
from sffl_snn.recipes import RecipeSource, load_recipe
from sffl_snn.runs.training import train

# As in the tutorial.
_BATCH = 128
_RATE = 1e-2
_SLOPE = 25  # of its surrogate gradient
_STEPS = TUTORIALS["convolutional"][1]

_PATIENCE = 100  # the tutorial trains for this many times the seconds of a median
_TEST_IMAGES = 2000
_FIRST_IMAGES = 256  # that we train on
_IMAGES_AN_UPDATE = 50  # with few images, our blocks get fewer updates too


def measure_tutorial(workload: Workload, recipe: RecipeSource, source: Any) -> Figures:
    """The tutorial trains for a set time. Ours then doubles its images until it is as accurate.

    `seconds` is for that last training. Neither side's time includes testing.
    """
    data = load_data(source)
    if data.shape != (1, 1, 28, 28) or len(data.classes) != 10:
        raise UserError("The tutorial is written for grey images of 28×28 pixels, in 10 classes.")
    test = data.test.subset(min(len(data.test), max(round(_TEST_IMAGES * workload.seconds), 10)))
    theirs = _tutorial(workload, data.train.labelled(), test)
    images = _FIRST_IMAGES
    attempt = partial(_ours, workload, recipe, data, test)
    attempt(len(data.classes))  # a warm-up
    while (ours := attempt(images))["accuracy"] < theirs["peer_accuracy"]:
        if images >= len(data.train):
            return {"failure": f"we reach {ours['accuracy']:.2%}, it {theirs['peer_accuracy']:.2%}"}
        images *= 2
    return ours | theirs | {"test_images": len(test)}


def _tutorial(workload: Workload, examples: Split, test: Split) -> Figures:
    def tensors(split: Split) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.tensor(split.images[:, 0]) / 255, torch.tensor(split.labels)

    torch.manual_seed(0)
    network = convolutional(surrogate.fast_sigmoid(_SLOPE))
    loss = SF.ce_rate_loss()
    optimiser = torch.optim.Adam(network.parameters(), _RATE)
    started = workload.clock()
    seconds = 0.0
    updates = 0
    while seconds <= _PATIENCE * workload.seconds:
        images, labels = tensors(examples.take(torch.randperm(len(examples))[:_BATCH].numpy()))
        optimiser.zero_grad()
        loss(spike_trains(network, images, _STEPS), labels).backward()
        optimiser.step()
        seconds = workload.clock() - started
        updates += 1
    images, labels = tensors(test)
    with torch.inference_mode():
        counts = [spike_trains(network, some, _STEPS).sum(0) for some in images.split(_BATCH)]
    accuracy = int((torch.cat(counts).argmax(1) == labels).sum()) / len(test)
    return {"peer_seconds": seconds, "peer_accuracy": accuracy, "peer_updates": updates}


def _ours(
    workload: Workload, recipe: RecipeSource, data: Data, test: Split, images: int
) -> Figures:
    images = min(images, len(data.train))
    updates = min(images // _IMAGES_AN_UPDATE, load_recipe(recipe).learning.updates)
    settings = {"images": images, "learning.updates": updates}
    started = workload.clock()
    run = train(recipe, data, settings=settings, progress=False)
    seconds = workload.clock() - started
    accuracy = run.evaluate(test, progress=False).accuracy
    return {"seconds": seconds, "accuracy": accuracy, "training_images": images}
