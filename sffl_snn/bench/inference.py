"""Inference, from encoded images in the host's memory on.

Our engines and the int8 runtimes go on to the readout's sums. The peers on torch are spared the
readout, and stop at each layer's spike counts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from sffl_chip.graph import Reference, present
from sffl_snn.bench import int8
from sffl_snn.bench.peers import CompiledSnnTorch, Peer, SnnTorch, SpikingJelly
from sffl_snn.bench.workload import Figures, Workload, firing_rates
from sffl_snn.engine import EngineName, make_engine
from sffl_snn.runs.loading import load

# The contestants, as the report names them.
FUSED = "fused"
ONE_THREAD = "fused, 1 thread"
OUR_MODULES = "our snnTorch engine"
EAGER = "snnTorch"
COMPILED = "snnTorch, compiled"
JELLY = "SpikingJelly"
ONNX_RUNTIME = "ONNX Runtime, int8"
OPENVINO = "OpenVINO, int8"

ENGINES: dict[str, EngineName] = {FUSED: "fused", ONE_THREAD: "fused", OUR_MODULES: "snntorch"}
PEERS: dict[str, type[Peer]] = {EAGER: SnnTorch, JELLY: SpikingJelly, COMPILED: CompiledSnnTorch}
RUNTIMES = {ONNX_RUNTIME: int8.on_onnx_runtime, OPENVINO: int8.on_openvino}

_RATE_TOLERANCE = 0.05  # a peer draws other noise, so only its firing rates can match ours
_RAREST_RATE = 1e-3  # errors are relative to at least this
_TRIAL_SHARE = 0.2  # of a measurement's time, to try one setting


@dataclass(frozen=True)
class Setting:
    """What a contestant may choose, to be as fast as it can."""

    batch: int  # images
    channels_last: bool = True  # for the peers on torch
    grouping: int8.Grouping = "gathered"  # for the int8 runtimes


def choose_setting(workload: Workload, name: str) -> Figures:
    """The fastest `setting` of a contestant, from a short trial of each."""
    batches = workload.batches
    if name == COMPILED:  # each setting costs a compilation, and the compiler picks the layout
        batches = batches[-1:] if workload.on_gpu else batches[:2]
    speeds: dict[Setting, float] = {}
    for variant in _variants(workload, name):
        for batch in batches:
            setting = Setting(batch, **variant)
            try:
                seconds = workload.time(_work(workload, name, setting), _TRIAL_SHARE)
            except torch.cuda.OutOfMemoryError:
                if not speeds:
                    raise
                break
            speeds[setting] = batch / seconds
            if seconds > 2 * workload.seconds:  # no overhead is left for a larger batch to hide
                break
    return {"setting": max(speeds, key=speeds.__getitem__)}


def measure_inference(workload: Workload, name: str, setting: Setting) -> Figures:
    """Its speed, but only if it computes our network."""
    work = _work(workload, name, setting)
    if name in PEERS:
        figures = _compare_rates(workload, work(), setting.batch)
    else:
        figures = _compare_sums(workload, name, work(), setting.batch)
    if "failure" in figures:
        return figures
    figures |= workload.speed(setting.batch / workload.time(work)) | {"batch": setting.batch}
    if name in PEERS:
        figures["channels_last"] = setting.channels_last
    if name in RUNTIMES:
        figures["grouping"] = setting.grouping
    if name == JELLY:
        figures["kernels"] = SpikingJelly.kernels(workload.device)
    return figures


def measure_prediction(workload: Workload, images: int) -> Figures:
    """`predict` on so many pictures at a time, with its encoder, trials on demand and decoder."""
    run = load(workload.run, device=workload.device)
    # Single pictures differ in their trials, so each call of the work takes several in turn.
    pictures = workload.images(max(images, len(workload.pool))).images
    calls = np.split(pictures, len(pictures) // images)
    seconds = workload.time(lambda: [run.predict(batch) for batch in calls])
    return {"images_per_second": len(pictures) / seconds}


def measure_scaling(workload: Workload, images: int, steps: int, trials: int) -> Figures:
    """A whole evaluation, at these multiples of the usual images, steps and trials."""
    circuit = workload.circuit
    split = workload.images(images * workload.batches[-1])
    size = {"steps": steps * circuit.steps, "trials": trials * circuit.trials}
    run = load(workload.run, device=workload.device).with_settings(None, **size)
    seconds = workload.time(partial(run.evaluate, split, progress=False))
    return {"seconds": seconds, "images": len(split), **size}


def _variants(workload: Workload, name: str) -> list[dict[str, Any]]:
    """The fields of `Setting` to try, beside the batch."""
    if name in (EAGER, JELLY):
        return [{"channels_last": True}, {"channels_last": False}]
    groups = (layer.connection.synapses.channels for layer in workload.circuit.layers)
    if name in RUNTIMES and any(channels is not None for channels in groups):
        return [{"grouping": grouping} for grouping in int8.GROUPINGS]
    return [{}]


def _work(workload: Workload, name: str, setting: Setting) -> Callable[[], Any]:
    """One batch. It gives each layer's counts for a peer on torch, and else the readout's sums."""
    circuit = workload.circuit
    inputs = circuit.encoder(workload.images(setting.batch).images)
    if name == ONE_THREAD:
        torch.set_num_threads(1)
    if name in PEERS:
        peer = PEERS[name](circuit.layers, setting.channels_last).to(workload.device).eval()

        @torch.inference_mode()
        def count() -> list[torch.Tensor]:
            return peer(torch.from_numpy(inputs).to(workload.device), circuit.steps, circuit.trials)

        return count
    windows = partial(present, circuit.graph, inputs, circuit.steps, trials=circuit.trials)
    if name in RUNTIMES:
        graph = int8.simplified(circuit.graph, circuit.steps)
        frames = int8.as_bytes(windows().frames)
        model = int8.onnx_model(graph, len(frames), setting.grouping)
        return partial(RUNTIMES[name](model, torch.get_num_threads()), frames)
    engine = make_engine(ENGINES[name], workload.device)
    return lambda: circuit.readout.sums(engine.read(circuit.graph, windows()))


def _compare_rates(workload: Workload, counts: list[torch.Tensor], batch: int) -> Figures:
    """`rate_error` is the largest relative difference from our firing rate in any layer."""
    rates = firing_rates(counts, workload.circuit.steps).mean(0)
    ours = workload.rates.take(np.arange(batch), axis=0, mode="wrap").mean(0)
    error = float(np.max(np.abs(rates - ours) / ours.clip(min=_RAREST_RATE)))
    if error > _RATE_TOLERANCE:
        return {"failure": f"its firing rates are {rates.round(4)}, but ours {ours.round(4)}"}
    return {"rate_error": error}


def _compare_sums(workload: Workload, name: str, sums: np.ndarray, batch: int) -> Figures:
    """The first trial of the first and the last image, against the NumPy definition."""
    circuit = workload.circuit
    graph = int8.simplified(circuit.graph, circuit.steps) if name in RUNTIMES else circuit.graph
    chosen = [0, batch - 1]
    inputs = circuit.encoder(workload.images(batch).images[chosen])
    expected = circuit.readout.sums(Reference().read(graph, present(graph, inputs, circuit.steps)))
    differing = np.count_nonzero(np.rint(sums[chosen]) != expected)
    if differing:
        return {"failure": f"{differing} of {expected.size} sums differ from the definition's"}
    return {"sums_compared": expected.size}
