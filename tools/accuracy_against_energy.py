"""Measure the accuracy that an energy buys, beside both controls and beside backpropagation.

    python tools/accuracy_against_energy.py runs/energy.csv --mnist mnist --cifar10 cifar10

Each network is one row of the CSV file, and rows that are there already are not measured again.
The script then prints the table of docs/results.md, and draws its figure beside the file.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import snntorch
import torch
import torch.nn.functional as F
import typer
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from torch import Tensor, nn

import sffl_snn
from sffl_snn.data import Data
from sffl_snn.inference.deployment import Deployment
from sffl_snn.model.products import fast_float
from sffl_snn.studies.style import label, rendered, series_style

TUNED = "Then tuned on labels"  # only under a budget
OURS = {
    "Learnt without labels": {},
    "No noise": {"noise.scale": 0},
    "Untrained blocks": {"learning.updates": 0},
    TUNED: {"tuning.updates": 400},
}
PEER = "snnTorch, by backpropagation"
KEY = ["data", "budget", "method", "seed"]

Conv = tuple[int, int, int]  # channels, kernel and stride


class Point(NamedTuple):
    budget: float  # µJ. Without a limit, the recipe is trained as it is.
    peer: tuple[Conv, ...]  # the snnTorch network that costs about as much


POINTS = {
    "MNIST": [
        Point(1, ((24, 5, 2),)),
        Point(6, ((24, 5, 2), (96, 3, 2))),
        Point(inf, ((32, 3, 1), (64, 3, 2), (96, 3, 2))),
    ],
    "CIFAR-10": [
        Point(15, ((32, 3, 2), (128, 3, 2))),
        Point(60, ((32, 3, 1), (64, 3, 2), (128, 3, 2))),
        Point(inf, ((64, 3, 1), (128, 3, 2), (256, 3, 2))),
    ],
}


def main(file: Path, mnist: str = "mnist", cifar10: str = "cifar10", seeds: int = 3) -> None:
    torch.set_num_threads(1)
    for name, source in (("MNIST", mnist), ("CIFAR-10", cifar10)):
        data = sffl_snn.load_data(source)
        for seed, point, method in product(range(seeds), POINTS[name], [*OURS, PEER]):
            rows = pd.read_csv(file).set_index(KEY) if file.exists() else None
            key = name, point.budget, method, seed
            if rows is not None and key in rows.index:
                continue
            if method == TUNED and point.budget == inf:
                continue
            if method == PEER:
                assert rows is not None
                seconds = rows.seconds[name, point.budget, next(iter(OURS)), seed]
                make = partial(by_backpropagation, point.peer, data, seconds, seed)
            else:
                make = partial(to_budget, point.budget, data, OURS[method] | {"seed": seed})
            row = dict(zip(KEY, key, strict=True)) | measured(make, data)
            pd.DataFrame([row]).to_csv(file, mode="a", header=rows is None, index=False)
    table = pd.read_csv(file)
    by_point = table.groupby(KEY[:-1], sort=False)[["accuracy", "microjoules", "seconds"]]
    print(by_point.agg(["mean", "min", "max"]).round(2).to_string())
    file.with_suffix(".png").write_bytes(rendered(draw(by_point.mean()), "png"))


def measured(make: Callable[[], Deployment], data: Data) -> dict[str, float]:
    started = time.process_time()
    network = make()
    seconds = time.process_time() - started
    result = network.evaluate(data.test, progress=False)
    assert result.costs
    energy = result.costs.microjoules
    return {"accuracy": 100 * result.accuracy, "microjoules": energy, "seconds": seconds}


def to_budget(microjoules: float, data: Data, settings: dict[str, Any]) -> Deployment:
    settings = settings | {"input.flip": _are_photos(data)}
    if microjoules < inf:
        settings["budget.microjoules"] = microjoules
    return sffl_snn.train("quick", data, None, settings, progress=False)


def by_backpropagation(
    convs: tuple[Conv, ...], data: Data, seconds: float, seed: int
) -> Deployment:
    """Convolutions of snnTorch's neurons in one step, trained for so long and then converted."""
    torch.manual_seed(seed)
    pixels = (-2.0, 2.0) if _are_photos(data) else (0.0, 1.0)  # a black background costs nothing
    images = torch.tensor(data.train.images[:, 0]) * ((pixels[1] - pixels[0]) / 255) + pixels[0]
    labels = torch.tensor(data.train.labels)
    net = nn.Sequential(*_layers(convs, images.shape[1]), nn.Flatten(), nn.LazyLinear(10))
    net(images[:2])
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.05)
    in_bfloat16 = fast_float(images.device) == torch.bfloat16  # as our own products are
    started = time.process_time()
    while (done := (time.process_time() - started) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = 0.01 * min(done / 0.1 + 0.01, (1 - done) / 0.9)
        batch = torch.randint(len(images), (128,))
        sffl_snn.reset(net)
        with torch.autocast("cpu", enabled=in_bfloat16):
            scores = net(_augmented(images[batch], _are_photos(data)))
        optimiser.zero_grad()
        F.cross_entropy(scores.float(), labels[batch], label_smoothing=0.1).backward()
        optimiser.step()
    options: dict[str, Any] = {"classes": data.classes, "pixels": pixels, "tolerance": 0.5}
    return sffl_snn.load(sffl_snn.convert(net.eval(), images[:1000], steps=1, **options))


def draw(means: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), POINTS, strict=True):
        for look, method in zip((1, 2, 0, 3, 4), [*OURS, PEER], strict=True):
            curve = means.xs((name, method), level=("data", "method")).sort_index()
            axes.plot(curve.microjoules, curve.accuracy, label=method, **series_style(look))
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(color="0.92")
        label(axes, name, "Estimated energy of an image on Loihi 1 (µJ)", "Test accuracy (%)")
    legend = axes.get_legend_handles_labels()
    figure.legend(*legend, fontsize=9, frameon=False, loc="outside lower center", ncols=5)
    return figure


def _layers(convs: tuple[Conv, ...], inputs: int) -> Iterator[nn.Module]:
    for channels, kernel, stride in convs:
        yield nn.Conv2d(inputs, channels, kernel, stride, padding=1, bias=False)
        yield nn.BatchNorm2d(channels)
        yield snntorch.Leaky(beta=1.0, init_hidden=True)
        inputs = channels


def _augmented(images: Tensor, mirrored: bool) -> Tensor:
    """Shifted by up to a pixel, and every second one `mirrored`."""
    images = images.roll(torch.randint(-1, 2, (2,)).tolist(), (2, 3))
    if mirrored:
        images[::2] = images[::2].flip(3)
    return images.contiguous(memory_format=torch.channels_last)


def _are_photos(data: Data) -> bool:
    return data.traits()["colour"]


if __name__ == "__main__":
    typer.run(main)
