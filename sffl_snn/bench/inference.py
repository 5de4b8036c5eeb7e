"""Inference: from encoded images in the host's memory to every layer's spike counts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from sffl_chip.graph import present
from sffl_snn.bench.peers import CompiledSnnTorch, Peer, SnnTorch, SpikingJelly
from sffl_snn.bench.workload import Figures, Workload, firing_rates
from sffl_snn.engine import EngineName, make_engine
from sffl_snn.runs.loading import load

FUSED, ONE_THREAD, OUR_MODULES = "fused", "fused, 1 thread", "our snnTorch engine"
EAGER, COMPILED, JELLY = "snnTorch", "snnTorch, compiled", "SpikingJelly"
ENGINES: dict[str, EngineName] = {FUSED: "fused", ONE_THREAD: "fused", OUR_MODULES: "snntorch"}
PEERS: dict[str, type[Peer]] = {EAGER: SnnTorch, JELLY: SpikingJelly, COMPILED: CompiledSnnTorch}

_RATE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Setting:
    batch: int
    channels_last: bool = True


def choose_setting(workload: Workload, name: str) -> Figures:
    """The fastest `setting` of a contestant, from a short trial of each."""
    batches = workload.batches
    if name == COMPILED:  # each setting costs a compilation, and the compiler picks the layout
        batches = batches[-1:] if workload.on_gpu else batches[:2]
    if len(batches) == 1 and name not in (EAGER, JELLY):
        return {"setting": Setting(batches[0])}
    speeds: dict[Setting, float] = {}
    for channels_last in (True, False) if name in (EAGER, JELLY) else (True,):
        for batch in batches:
            setting = Setting(batch, channels_last)
            try:
                seconds = workload.time(_work(workload, name, setting), share=0.2)
            except torch.cuda.OutOfMemoryError:
                if not speeds:
                    raise
                break
            speeds[setting] = batch / seconds
            if seconds > 2 * workload.seconds:  # no overhead is left for a larger batch to hide
                break
    return {"setting": max(speeds, key=speeds.__getitem__)}


def measure_inference(workload: Workload, name: str, setting: Setting) -> Figures:
    """`rate_error` is the largest relative difference from our firing rate in any layer."""
    work = _work(workload, name, setting)
    rates = firing_rates(work(), workload.circuit.steps).mean(0)
    ours = workload.rates.take(np.arange(setting.batch), axis=0, mode="wrap").mean(0)
    error = float(np.max(np.abs(rates - ours) / ours.clip(min=1e-3)))
    if error > _RATE_TOLERANCE:
        return {"failure": f"its firing rates are {rates.round(4)}, but ours {ours.round(4)}"}
    figures = workload.speed(setting.batch / workload.time(work))
    if name == JELLY:
        figures["kernels"] = SpikingJelly.kernels(workload.device)
    return figures | vars(setting) | {"rate_error": error}


def measure_scaling(workload: Workload, images: int, steps: int, trials: int) -> Figures:
    """A whole evaluation, at these multiples of the usual images, steps and trials."""
    circuit, split = workload.circuit, workload.images(images * workload.batches[-1])
    size = {"steps": steps * circuit.steps, "trials": trials * circuit.trials}
    run = load(workload.run, device=workload.device).with_settings(None, **size)
    seconds = workload.time(partial(run.evaluate, split, progress=False))
    return {"seconds": seconds, "images": len(split), **size}


def _work(workload: Workload, name: str, setting: Setting) -> Callable[[], list[Tensor]]:
    circuit, device = workload.circuit, workload.device
    inputs = circuit.encoder(workload.images(setting.batch).images)
    steps, trials = circuit.steps, circuit.trials
    if name == ONE_THREAD:
        torch.set_num_threads(1)
    if name in ENGINES:
        engine = make_engine(ENGINES[name], device)
        graph = circuit.graph.reading(circuit.graph.of_each_layer("sent"))
        return lambda: [
            counts[:, 0].unflatten(0, (trials, -1))
            for counts in engine.tensors(graph, present(graph, inputs, steps, trials=trials))
        ]
    peer = PEERS[name](circuit.layers, setting.channels_last).to(device).eval()
    return torch.inference_mode()(lambda: peer(torch.from_numpy(inputs).to(device), steps, trials))
