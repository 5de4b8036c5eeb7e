"""The runner: what it stores, what it repeats, and where it runs."""

import gc
import json
import select
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from distributed import LocalCluster

import sffl_snn
from sffl_chip.errors import UserError
from sffl_snn.cli import main
from sffl_snn.data import Split
from sffl_snn.studies import execution, tasks
from small_study import DATA, RECIPE
from tiny import weights


def sweep(out, data=DATA, settings=None, **options):
    options = {"grid": {"test.trials": [1, 2]}, "seeds": 1, "progress": False} | options
    return sffl_snn.study("sweep", data, out, RECIPE, settings, **options)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    return out, sweep(out, seeds=2)


@pytest.fixture
def calls(monkeypatch):
    """Counts trainings, those that kept their blocks, and measurements. Draws nothing."""
    counts = Counter()

    def counted(name, real, *arguments, **options):
        counts["frozen" if options.get("frozen") else name] += 1
        return real(*arguments, **options)

    for name in "train", "_measure":
        monkeypatch.setattr(tasks, name, partial(counted, name, getattr(tasks, name)))
    for name in "draw", "rendered":
        monkeypatch.setattr(f"sffl_snn.studies.study.{name}", lambda *_: b"")
    return counts


def test_a_value_is_what_train_and_evaluate_give(first):
    out, result = first
    rows = result.values.query("condition == 'test.trials = 2' and seed == 1")
    row = rows.set_index("measure").loc["accuracy"]
    run = sffl_snn.train(RECIPE, DATA, settings={"seed": 1}, progress=False)
    assert row["value"] == run.with_settings({"test.trials": 2}).evaluate(seed=1).accuracy
    expected = run.evaluate(trials=2, seed=1, progress=False)
    stored = sffl_snn.load(out / "networks" / row["network"])
    assert (stored.evaluate(DATA.test, trials=2, seed=1).outputs == expected.outputs).all()


def test_tables_and_figures_are_written(first):
    out, result = first
    values = pd.read_csv(out / "sweep-values.csv")
    assert values["value"].tolist() == pytest.approx(result.values["value"].tolist())
    assert set(values["test.trials"].dropna()) == {1, 2}
    assert {"default", "no noise", "untrained"} < set(values["condition"])
    assert (pd.read_csv(out / "sweep-summary.csv")["seeds"] == 2).all()
    assert (out / "sweep.png").read_bytes().startswith(b"\x89PNG")
    assert (out / "sweep.pdf").read_bytes().startswith(b"%PDF")


def test_only_what_changed_is_repeated(tmp_path, calls):
    def cost(**options):
        calls.clear()
        sweep(tmp_path, **options)
        return calls["train"], calls["frozen"], calls["_measure"]

    relabelled = replace(DATA, train=Split(DATA.train.images, DATA.train.labels[::-1].copy()))
    assert cost() == (3, 0, 4)  # test settings share a network, and one trial is the default
    assert cost() == (0, 0, 0)
    assert cost(seeds=2) == (3, 0, 4)
    assert cost(limit=20) == (0, 0, 4)
    assert cost(settings={"test.noise.membrane": 0.3}) == (0, 3, 4)
    assert cost(settings={"readout.rate": 0.02}) == (0, 3, 4)
    assert cost(data=relabelled) == (3, 0, 4)


@pytest.mark.parametrize(
    ("learning", "learnt"),
    [
        ({"network.synapses": 5}, 3),
        ({"learning.rule": "plastic"}, 3),
        ({"learning.rule": "backprop"}, 4),
        ({"tuning.updates": 2}, 4),
    ],
)
def test_readouts_share_blocks_and_are_what_train_gives(tmp_path, calls, learning, learnt):
    settings = learning | {"learning.projection": "full", "learning.batch": 32}
    settings |= {"readout.views": 2, "readout.epochs": 2}
    result = sweep(tmp_path, settings=settings, grid={"readout.grid": [2], "input.camera": [0.5]})
    assert (calls["train"], calls["frozen"]) == (learnt, 4 - learnt)
    for row, own in (0, {}), (-1, {"readout.grid": 2, "input.camera": 0.5}):
        stored = sffl_snn.load(tmp_path / "networks" / result.values["network"].iloc[row])
        direct = sffl_snn.train(RECIPE, DATA, settings=settings | own, progress=False)
        assert weights(stored) == weights(direct)
        assert (stored.recipe, stored.metrics) == (direct.recipe, direct.metrics)


def test_a_sweep_over_test_noise_refits_the_readout(tmp_path, calls):
    noisier = {"test.noise.membrane": 0.8}
    result = sweep(tmp_path, grid={key: [level] for key, level in noisier.items()})
    swept = result.values.query("measure == 'accuracy'").iloc[-1]
    assert (calls["train"], calls["frozen"]) == (3, 1)
    fair = sffl_snn.train(RECIPE, DATA, settings=noisier, progress=False)
    stale = sffl_snn.train(RECIPE, DATA, progress=False).with_settings(noisier)
    assert swept["value"] == fair.evaluate().accuracy > stale.evaluate().accuracy + 0.1
    assert weights(sffl_snn.load(tmp_path / "networks" / swept["network"])) == weights(fair)


def test_a_users_measure_is_made_anew_on_stored_networks(tmp_path, calls):
    def means(factor):
        def measure(run, data):
            test_images = len(run.evaluate(progress=False).labels)
            brightest = data.test.images.max()
            data.test.images[:] = 0
            return {"trials": factor * run.test.trials, "images": test_images, "peak": brightest}

        summary = sweep(tmp_path, measure=measure, limit=20).summary
        return summary.groupby("measure")["mean"].agg(list).to_dict()

    first = means(1)
    assert first["trials"] == [1, 1, 1, 1, 2] and first["images"] == [20] * 5
    assert min(first["peak"]) > 200
    assert means(10) == first | {"trials": [10, 10, 10, 10, 20]}
    assert calls["train"] == 3


def test_a_users_measures_get_intervals_figures_and_a_report_and_no_units(tmp_path):
    def measure(run, data):
        percent = 50 + 10 * run.recipe.seed + 5 * run.test.trials
        silent = np.ma.masked if run.recipe.noise.scale == 0 else torch.tensor(2e-5)
        return {"accuracy": percent, "$x^$ / <b>": silent}

    result = sweep(tmp_path, settings={"readout.epochs": 1}, measure=measure, seeds=3)
    page = sffl_snn.report(tmp_path).read_text(encoding="utf-8")
    for text in (str(result), page):  # t(0.975, 2) = 4.303, so an interval reaches 2.484 σ
        assert "70 (45.16 to 94.84)" in text and "2e-05" in text
        assert "accuracy is clearly higher in 1 of 4 (test.trials = 2: +5)" in text
        assert "is nan, and is left out" in text
    assert "<b>" not in page and page.count("data:image/png") == 2
    assert sorted(path.name for path in tmp_path.glob("*.png")) == ["sweep-2.png", "sweep.png"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (0.5, "'default', seed 0: measure must give a dictionary"),
        ({"rates": np.ones(3)}, "one number"),
        ({"rate": "0.5"}, "one number"),
        (dict.fromkeys(map(str, range(33)), 1), "limit is 32"),
        ({"snr": np.inf}, "no finite number"),
    ],
)
def test_a_measure_that_gives_no_numbers_is_refused(first, given, message):
    with pytest.raises(UserError, match=message):
        sweep(first[0], measure=lambda run, data: given)


def test_an_interrupted_study_goes_on_to_the_same_values(first, tmp_path, calls, monkeypatch):
    keep = execution.Store.keep

    def interrupt(*arguments):
        keep(*arguments)
        if calls["train"] == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(execution.Store, "keep", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sweep(tmp_path, seeds=2)
    pd.testing.assert_frame_equal(sweep(tmp_path, seeds=2).values, first[1].values)
    assert calls["train"] == 6


def test_validation_never_looks_at_the_test_images(tmp_path, calls):
    result = sweep(tmp_path, validation=30)
    blank = replace(DATA, test=Split(DATA.test.images * 0, DATA.test.labels))
    again = sweep(tmp_path / "other", blank, validation=30)
    assert (result.manifest["split"], result.manifest["images"]) == ("validation", 30)
    pd.testing.assert_frame_equal(result.values, again.values)


def test_no_network_outlives_its_measurements(tmp_path, calls):
    def modules():
        gc.collect()
        return sum(issubclass(type(each), torch.nn.Module) for each in gc.get_objects())

    before = modules()
    sweep(tmp_path)
    assert modules() <= before


def assert_like(result, first):
    """Float sums depend on the number of threads, so the weights may differ a little."""
    ours, theirs = result.values, first[1].values.query("seed == 0")
    assert ours["network"].tolist() == theirs["network"].tolist()
    assert ours["value"].tolist() == pytest.approx(theirs["value"].tolist(), rel=0.1)


def test_workers_end_when_their_study_is_killed_and_their_work_is_kept(first, tmp_path, calls):
    script = f"""
import sys, time; sys.path.append({str(Path(__file__).parents[1])!r})
import sffl_snn.studies.study as module
from sffl_snn.studies.execution import Store
from small_study import DATA, RECIPE

def keep(*arguments, keep=Store.keep):
    keep(*arguments); print(flush=True); time.sleep(100)

Store.keep = keep
grid = {{"test.trials": [1, 2]}}
module.study("sweep", DATA, {str(tmp_path)!r}, RECIPE, grid=grid, seeds=1, jobs=2)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as study:
        study.stdout.readline()
        family = psutil.Process(study.pid).children(recursive=True)
        study.kill()
        # They all hold this pipe, so it closes when the last of them has ended.
        closed = select.select([study.stdout], [], [], 40)[0]
    for process in [] if closed else family:
        process.kill()
    assert closed and len(family) >= 2
    assert_like(sweep(tmp_path), first)
    assert calls["train"] == 2  # of 3


def test_workers_divide_the_threads(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    with execution._processes(5) as config:
        assert config["backend"].inner_max_num_threads == 3


def test_a_dask_cluster_does_the_work(first, tmp_path):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **options) as cluster:
        assert_like(sweep(tmp_path, scheduler=cluster.scheduler_address), first)
        assert any("work" in name for name in cluster.scheduler.task_prefixes)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("noise", {}, "no study 'noise'. The studies are sensor, noise-level"),
        ("sweep", {}, "needs a grid"),
        ("sweep", {"grid": {"noise.membrain": [0]}}, "nearest is noise.membrane"),
        ("sweep", {"grid": {"noise.membrane": 0.1}}, "needs a list"),
        ("sweep", {"grid": {"noise.membrane": [0, 0]}}, "twice"),
        ("sweep", {"grid": {"noise.membrane": [0, -1]}}, "cannot be -1"),
        ("sweep", {"grid": {"seed": [0, 1]}}, "use --seed"),
        ("sweep", {"grid": {"learning.updates": list(range(1001))}}, "limit is 1,000"),
        ("sweep", {"grid": {"noise.scale": [1, 100]}}, "thresholds in one step"),
        ("sweep", {"grid": {"noise.scale": [2]}, "measure": "fano"}, "must be a function"),
        (
            "sweep",
            {"grid": {"test.noise.shared": [1]}, "settings": {"noise.scale": 0}},
            "no effect while the scale is 0: set test.noise.scale",
        ),
        ("sensor", {"measure": len}, "takes no measure"),
        ("noise-level", {"grid": {"learning.rate": [0.1]}}, "one noise key"),
        ("budget", {"grid": {"noise.scale": [1]}}, "takes no grid"),
        ("budget", {"settings": {"network.blocks": "rate"}}, "needs spiking blocks"),
        ("sensor", {}, "noise.sensor above 0"),
        ("rules", {"losses": {"mine": "abs"}}, "losses cannot be"),
        ("budget", {"seeds": 2.5}, "seeds is 2.5"),
        ("budget", {"seeds": 0}, "seeds is 0"),
        ("budget", {"jobs": 0}, "jobs is 0"),
        ("budget", {"limit": 5.0}, "limit is 5.0"),
        ("budget", {"settings": ["seed=1"]}, "must be a dictionary"),
        ("budget", {"settings": {1: 2}}, "no setting 1"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, name, options, message):
    with pytest.raises(UserError, match=message):
        sffl_snn.study(name, DATA, tmp_path / "out", RECIPE, **options)
    assert not (tmp_path / "out").exists()


def test_the_commands_print_one_json_object(tmp_path, capsys):
    settings = ["images=100", "network.channels=[4]", "learning.updates=1", "readout.epochs=1"]
    study = ["study", "sweep", "--data", "sample", "--out", str(tmp_path), "--limit", "20"]
    study += ["--seeds", "1", "--seed", "7", "--grid", 'network.blocks=["rate", "relu"]']
    printed = []
    for arguments in (study + [f"--set={each}" for each in settings], ["report", str(tmp_path)]):
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, "--json"])
        printed.append(json.loads(capsys.readouterr().out, parse_constant=pytest.fail))
    assert (printed[0]["seeds"], printed[0]["images"]) == ([7], 20)
    assert printed[0]["summary"][-1]["condition"] == "network.blocks = relu"
    assert printed[1] == {"file": str(tmp_path / "report.html")}


def test_images_and_events_of_the_same_bytes_share_no_network(tmp_path, calls):
    two = DATA.train.images.repeat(2, axis=2) // 64, DATA.train.labels
    for kind in ("images", "events"):
        grid = {"test.trials": [2]}
        result = sffl_snn.study("sweep", two, tmp_path, RECIPE, kind=kind, seeds=1, grid=grid)
        run = sffl_snn.load(tmp_path / "networks" / result.values["network"][0])
        assert run.trained.encoder.format.kind == kind
