"""On the bundled sample: train with both controls, run in snnTorch and in Lava, and draw."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, OffsetImage

from sffl_chip.errors import UserError
from sffl_chip.lava import LavaMissing
from sffl_chip.storage import write_atomically
from sffl_snn.data import Data, Split, load_data
from sffl_snn.inference.simulation import simulate
from sffl_snn.recipes import load_recipe
from sffl_snn.runs.folder import METRICS, RECIPE, latest
from sffl_snn.runs.run import Run
from sffl_snn.runs.training import train
from sffl_snn.seeds import seeded_torch
from sffl_snn.studies.measurements import QUIET, UNTRAINED, corrupted, evaluate
from sffl_snn.studies.run_figure import draw_kernels, draw_raster, draw_term
from sffl_snn.studies.style import label, rendered, series_style

LAVA_IMAGES = 100
SNNTORCH_IMAGES = 500
_IMAGES_AT_ONCE = 50
PIXEL_NOISE = (0, 0.05, 0.1, 0.15, 0.2)  # standard deviations, of the full range
_CONTROLS = {"no_noise": QUIET, "untrained": UNTRAINED}
_NAMES = {
    "trained": "Learnt with noise",
    "no_noise": "Learnt without (tuned)",
    "untrained": "Untrained blocks",
}


def run_demo(out: Path, seed: int = 0) -> dict[str, Any]:
    """Gives the figures to print, and leaves the run, its circuit and a picture in `out`."""
    started = time.perf_counter()
    data = load_data("sample")
    settings = {"seed": seed}
    out = out.expanduser()
    if _holds_another_run(out, data):
        raise UserError(
            f"{out} already holds a run, and not this release's demo. Remove it, or choose another "
            "folder with --out."
        )
    run = train("demo", data, out, settings, overwrite=True)
    figures = run.evaluate(seed=seed).to_dict()
    runs = {
        name: train("demo", data, None, settings | control) for name, control in _CONTROLS.items()
    }
    tests = [corrupted(data.test, "pixel noise", level, seed) for level in PIXEL_NOISE]
    runs = {"trained": run} | runs
    figures |= in_snntorch(run, data.test.take(slice(SNNTORCH_IMAGES)), seed)
    curves = {
        name: [evaluate(network, test).accuracy for test in tests] for name, network in runs.items()
    }
    figures |= {f"{name}_accuracy": curves[name][0] for name in _CONTROLS}
    figures |= {"pixel_noise": PIXEL_NOISE, "accuracy_by_pixel_noise": curves}

    circuit = out / "demo.circuit"
    picture = out / "demo.png"
    run.export(circuit)
    figure = learning_figure(runs, curves, [test.images[0] for test in tests])
    write_atomically(picture, rendered(figure, "png"))
    try:
        lava = simulate(circuit, data.test, limit=LAVA_IMAGES, seed=seed, verify=True).to_dict()
        figures = lava | figures | {"lava_images": lava["images"]}
    except LavaMissing as error:
        figures["lava_missing"] = str(error)
    seconds = time.perf_counter() - started
    return figures | {"seconds": seconds, "circuit": str(circuit), "figure": str(picture)}


@torch.no_grad()
def in_snntorch(run: Run, test: Split, seed: int) -> dict[str, Any]:
    """The run as a module: its accuracy, and without noise its spikes against the circuit's."""
    images = torch.tensor(test.images[:, 0]) / 255
    with seeded_torch(seed, "demo"):
        scores = torch.cat(list(map(run.module(), images.split(_IMAGES_AT_ONCE))))
    quiet = run.with_settings({"test.noise.scale": 0}, trials=1)
    model = quiet.module()
    (frames,) = model.encoder(images[:_IMAGES_AT_ONCE])
    spikes = model.spikes(frames)[-1].transpose(0, 1).numpy()
    expected = quiet.record(test.images[:_IMAGES_AT_ONCE], len(model.blocks)).spikes.values[0]
    return {
        "snntorch_images": len(test),
        "snntorch_accuracy": float(np.mean(scores.argmax(1).numpy() == test.labels)),
        "fused_accuracy": run.evaluate(test, seed=seed, progress=False).accuracy,
        "snntorch_spikes_compared": int(expected.sum()),
        "snntorch_spikes_differing": int(np.sum(spikes != expected)),
    }


def learning_figure(
    runs: Mapping[str, Run], curves: Mapping[str, Sequence[float]], images: Sequence[np.ndarray]
) -> Figure:
    """What learning and noise earn. `curves` and `images` are by level of `PIXEL_NOISE`."""
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(1.45, 1), wspace=0.03)  # type: ignore[misc]
    (before, after), (raster, diversity) = left.subplots(2, 2, height_ratios=(1, 1.25))
    draw_kernels(before, runs["untrained"], "First kernels, before learning")
    draw_kernels(after, runs["trained"], "After learning, without labels")
    before.set_xlabel("")
    after.set_xlabel("")
    draw_raster(raster, runs["trained"], images[0])
    draw_term(diversity, pd.DataFrame(runs["trained"].metrics), "ed_d")

    axes = right.subplots()
    for (name, curve), look in zip(curves.items(), (1, 2, 0), strict=True):
        style = series_style(look)
        accuracies = 100 * np.array(curve)
        text = f"{_NAMES[name]}: {curve[0]:.1%} to {curve[-1]:.1%}"
        axes.plot(PIXEL_NOISE, accuracies, label=text, **style | {"linewidth": 2, "markersize": 6})
    for level, image in zip(PIXEL_NOISE, images, strict=True):
        thumbnail = OffsetImage(image[0, 0], zoom=1.4, cmap="gray", interpolation="nearest")
        place: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "frameon": False}
        axes.add_artist(AnnotationBbox(thumbnail, (level, 0.08), **place))
    low, high = axes.get_ylim()
    axes.set(xticks=PIXEL_NOISE, xlim=(-0.025, 0.225), ylim=(low - (high - low) / 5, high))
    axes.grid(axis="y", color="0.92")
    axes.legend(fontsize=9, frameon=False, loc="lower left", bbox_to_anchor=(0, 0.25))
    along = "Pixel noise in the test images (of the full range)"
    label(axes, "Accuracy as the images get noisier, one seed", along, "Accuracy (%)")
    return figure


def _holds_another_run(out: Path, data: Data) -> bool:
    """An earlier demo may be replaced, but no other run."""
    saved = latest(out)
    if not (out / RECIPE).exists():
        return saved is not None or (out / METRICS).exists()
    same_recipe = load_recipe(out / RECIPE, {"seed": 0}) == load_recipe("demo")
    return not same_recipe or (saved is not None and saved[0]["data"] != data.checksum())
