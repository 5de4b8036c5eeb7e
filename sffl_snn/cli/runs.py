"""Commands that make a run, or use one."""

import time
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import sffl_snn
from sffl_snn.cli import options
from sffl_snn.cli.options import DEFAULT_DATA_DIR, accuracy_lines, emit, verification_lines

_WORTH_NUMBA = 2**24  # neuron updates; NumPy is done with fewer before numba has started


def demo(
    out: Annotated[Path, Option(help="For the run, its circuit and a figure.")] = Path("runs/demo"),
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Train on the bundled sample, run the network in snnTorch and in Lava, and draw it."""
    from sffl_snn.demo import run_demo

    figures = run_demo(out, seed)
    curves = figures["accuracy_by_pixel_noise"]
    lines = []
    for images, end in (f"{figures['images']:,} test images", 0), ("their noisiest copies", -1):
        lines.append(
            f"Accuracy {curves['trained'][end]:.2%} on {images}; {curves['untrained'][end]:.2%} "
            f"with untrained blocks, and {curves['no_noise'][end]:.2%} without noise"
        )
    lines += options.cost_lines(figures)
    lines.append(
        f"As a module of snnTorch: {figures['snntorch_accuracy']:.1%} on "
        f"{figures['snntorch_images']} of them, against {figures['fused_accuracy']:.1%}; without "
        f"noise, {figures['snntorch_spikes_differing']:,} of "
        f"{figures['snntorch_spikes_compared']:,} spikes differ"
    )
    lines += [figures["lava_missing"]] if "lava_missing" in figures else verification_lines(figures)
    saved = f"Saved {figures['figure']} and {figures['circuit']}, in {figures['seconds']:.0f} s"
    emit(as_json, figures, *lines, saved)


def train(
    recipe: Annotated[
        str, Argument(help="demo, quick, best, events, plastic, paper, or a TOML file.")
    ],
    data: options.Data,
    out: Annotated[Path, Option(help="The run's folder.")],
    kind: options.Kind = None,
    assignments: options.Assignments = None,
    seed: Annotated[int | None, Option(help="Of the weights, the batches and the noise.")] = None,
    start: Annotated[
        Path | None,
        Option("--start", "--start-from", help="Start from a run. Under torchrun: --start-from."),
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the folder's run.")] = False,
    engine: Annotated[
        Literal["fused", "snntorch", "lava"],
        Option(help="All give the same weights. Only the recipe plastic learns in Lava."),
    ] = "fused",
    device: options.Device = "cpu",
    data_dir: options.DataDir = DEFAULT_DATA_DIR,
    as_json: options.Json = False,
) -> None:
    """Train the blocks without labels, then a linear readout, and test the result."""
    from sffl_snn.learning import ranks

    started = time.perf_counter()
    with ranks.joined(device) as device:
        run = sffl_snn.train(
            recipe,
            data,
            out,
            options.settings(assignments, seed),
            kind=kind,
            start=start,
            resume=resume,
            overwrite=overwrite,
            engine=engine,
            device=device,
            data_dir=data_dir,
        )
        if ranks.rank():
            return
    figures = run.evaluate().to_dict()
    figures |= {"seconds": time.perf_counter() - started, "warnings": run.warnings}
    emit(as_json, figures, *accuracy_lines(figures), f"Saved {out}, in {figures['seconds']:.0f} s")


def evaluate(
    run: options.Network,
    data: options.OptionalData = None,
    limit: options.Limit = None,
    trials: options.Trials = None,
    steps: Annotated[int | None, Option(help="The length of a window.")] = None,
    assignments: options.Assignments = None,
    seed: options.Seed = 0,
    engine: options.Engine = "fused",
    device: options.Device = "cpu",
    data_dir: options.DataDir = DEFAULT_DATA_DIR,
    over_time: Annotated[
        bool, Option("--over-time", help="For events: also the accuracy after each frame.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Measure a run's accuracy on test images. --set changes test.* settings."""
    from sffl_snn.inference.inputs import first_images

    loaded = sffl_snn.load(run, engine=engine, device=device)
    loaded = loaded.with_settings(options.settings(assignments), trials=trials, steps=steps)
    split = first_images(loaded.test_images(data, data_dir), limit)
    curve = loaded.accuracy_over_time(split, seed=seed).tolist() if over_time else []
    figures = loaded.evaluate(split, seed=seed).to_dict()
    lines = accuracy_lines(figures)
    if curve:
        window = getattr(loaded.trained.encoder, "time_window", None)
        figures |= {"accuracy_over_time": curve, "time_window": window}
        for frames, accuracy in enumerate(curve, 1):
            elapsed = f" (t = {frames * window:,g})" if window else ""
            lines.append(f"After {frames} frame(s){elapsed}: {accuracy:.2%}")
    emit(as_json, figures, *lines)


def predict(
    run: options.Network,
    images: Annotated[
        list[Path], Argument(metavar="IMAGE...", help="Files of images, events or sound.")
    ],
    trials: options.Trials = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Name each image's class, with a confidence."""
    loaded = sffl_snn.load(run, engine="numpy").with_settings(trials=trials)
    neurons = sum(layer.neurons.bias.size for layer in loaded.trained.layers)
    if len(images) * loaded.test.trials * loaded.steps * neurons > _WORTH_NUMBA:
        loaded = sffl_snn.load(run).with_settings(trials=trials)
    started = time.perf_counter()
    predictions = loaded.predict(images, seed=seed)
    seconds = time.perf_counter() - started
    figures = {
        "predictions": [prediction.label for prediction in predictions],
        "confidences": [prediction.confidence for prediction in predictions],
        "images": len(predictions),
        "seconds": seconds,
        "images_per_second": len(predictions) / seconds,
        "noise_warning": loaded.noise_warning,
    }
    rows = zip(images, predictions, strict=True)
    emit(as_json, figures, *((path, name, f"{sure:.3f}") for path, (name, sure) in rows))


def detect(
    run: options.Network,
    recording: Annotated[Path, Argument(metavar="RECORDING", help="A file of sound or events.")],
    least_confidence: Annotated[
        float, Option(min=0, max=1, help="More gives fewer false alarms, and more misses.")
    ] = 0.5,
    engine: Annotated[
        Literal["fused", "numpy", "lava"], Option(help="All give the same detections.")
    ] = "fused",
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Find each word or movement in a recording of any length, with its class and its times."""
    loaded = sffl_snn.load(run, engine=engine)
    found = loaded.detect(recording, seed=seed, least_confidence=least_confidence)
    figures = {
        "detections": [detection._asdict() for detection in found],
        "noise_warning": loaded.noise_warning,
    }
    if found or as_json:
        emit(as_json, figures, *(detection.row() for detection in found))
