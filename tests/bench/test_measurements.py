"""Timing, child processes and micro-kernels, without any claim about speed."""

import importlib
import multiprocessing
import os
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from sffl_chip.lava import Lava
from sffl_snn.bench import converted, lava, tutorial, workload
from sffl_snn.bench.children import Children
from sffl_snn.bench.report import ratios
from sffl_snn.recipes import load_recipe
from tiny import TINY, tiny_data


@pytest.mark.parametrize(
    ("durations", "expected"),
    [([99, 0.1, 0.7, 0.1, 0.3], 0.2), ([99, 1, 4, 2], 2), ([99, 7], 7)],
)
def test_a_time_is_a_median_without_the_warm_up(durations, expected, tiny_workload, monkeypatch):
    waiting, passed = list(durations), []
    monkeypatch.setattr(workload, "time", SimpleNamespace(perf_counter=lambda: sum(passed)))
    seconds = replace(tiny_workload, seconds=1).time(lambda: passed.append(waiting.pop(0)))
    assert seconds == pytest.approx(expected)
    assert not waiting


@pytest.mark.parametrize("name", converted.NETWORKS)
def test_a_converted_network_names_the_classes_of_its_model(name, tiny_workload, monkeypatch):
    monkeypatch.setattr(converted, "_BATCHES", (8, 128))
    monkeypatch.setattr(converted, "_NMNIST_STEPS", 40)
    figures = converted.measure_converted(tiny_workload, name)
    assert figures["same_class"] >= (0.5 if name == "N-MNIST" else 0.8)  # which is untrained
    assert figures["images_per_second"] > 0 < figures["peer_images_per_second"]


@pytest.mark.parametrize("name", [lava.OUR_LAVA, lava.STOCK_LAVA])
def test_lavas_speed_leaves_out_its_start(name, tiny_workload, monkeypatch):
    seconds, real = [], Lava.read

    def read(self, graph, stimulus):
        assert self.stock == (name == lava.STOCK_LAVA)
        if not seconds:  # the first call, whose memory is measured
            real(self, graph, stimulus.part(slice(1)))
        seconds.append(len(stimulus.keys) / tiny_workload.circuit.trials / 8 if seconds else 100)

    monkeypatch.setattr(Lava, "read", read)
    monkeypatch.setattr(lava, "time", SimpleNamespace(perf_counter=lambda: sum(seconds)))
    figures = lava.measure_lava(tiny_workload, name)
    assert figures["images_per_second"] == pytest.approx(8)
    assert figures["peak_bytes"] > 0


def test_we_train_on_ever_more_images_until_we_match_the_tutorial(tiny_workload, monkeypatch):
    monkeypatch.setattr(tutorial, "_STEPS", 2)
    monkeypatch.setattr(tutorial, "_FIRST_IMAGES", 10)
    recipe, data = load_recipe("demo", TINY), tiny_data()
    figures = tutorial.measure_tutorial(tiny_workload, recipe, data)
    assert figures["accuracy"] >= figures["peer_accuracy"] and figures["peer_updates"] == 1
    monkeypatch.setattr(tutorial, "_FIRST_IMAGES", 100)
    monkeypatch.setattr(tutorial, "_tutorial", lambda *_: {"peer_accuracy": 1.01})
    assert "we reach" in tutorial.measure_tutorial(tiny_workload, recipe, data)["failure"]


def test_a_peak_is_the_childs_own():
    children, ballast = Children("cpu", 60), np.ones(2**27)
    large, small = (
        children.measure("a", eval, f"{{'bytes': len(b'x' * {size})}}") for size in (2**28, 1)
    )
    assert large["peak_bytes"] - small["peak_bytes"] == pytest.approx(2**28, rel=0.1)
    assert small["peak_bytes"] < ballast.nbytes


@pytest.mark.parametrize(
    ("job", "argument", "timeout", "failure"),
    [
        (importlib.import_module, "no_such_peer.neuron", 60, "no_such_peer is not installed"),
        (int, "x", 60, "ValueError: invalid literal"),
        (os._exit, 3, 60, "ended with code 3"),
        (time.sleep, 600, 0.1, "did not finish"),
    ],
)
def test_a_failure_is_reported_and_leaves_no_process(job, argument, timeout, failure):
    before = set(multiprocessing.active_children())
    assert failure in Children("cpu", timeout).measure("a", job, argument)["failure"]
    assert set(multiprocessing.active_children()) <= before


def test_ratios_take_the_fastest_peer_and_leave_out_what_failed():
    speeds = {"fused": 120, "fused, 1 thread": 80, "snnTorch": 4, "SpikingJelly": 6}
    inference = {name: {"images_per_second": speed} for name, speed in speeds.items()}
    results = {
        "inference": inference | {"snnTorch, compiled": {"failure": "no compiler"}},
        "lava": {"Lava, our models": {"images_per_second": 9}, "Lava, stock": {"failure": "no"}},
    }
    assert ratios(results) == {
        "inference against snnTorch": 30,
        "inference against the fastest peer": 20,
        "all threads against one": 1.5,
        "our Lava models against the fused engine": 0.075,
    }
