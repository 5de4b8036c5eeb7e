import base64
import csv
import html
import re
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

import sffl_snn
from sffl_chip.errors import UserError
from sffl_snn.data import Sound
from sffl_snn.demo import learning_figure
from sffl_snn.studies.measurements import UNTRAINED
from sffl_snn.studies.run_figure import confusion_figure, draw_kernels, first_kernels, run_figure
from sffl_snn.studies.style import rendered
from small_study import DATA, RECIPE


def pictures(page):
    """A page's images. It may refer to nothing else."""
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    return [
        base64.b64decode(link.removeprefix("data:image/png;base64,"), validate=True)
        for link in links
    ]


def test_a_runs_page_keeps_names_as_text(tmp_path):
    data = replace(DATA, classes=("<b>shirt</b> & $x^$\x1b", *DATA.classes[1:]))
    run = sffl_snn.train(RECIPE, data, tmp_path, progress=False)
    page = sffl_snn.report(tmp_path, data=data).read_text(encoding="utf-8")
    assert f"{run.evaluate().accuracy:.2%}" in page
    assert html.escape(r"<b>shirt</b> & $x^$\x1b") in page and "<b>" not in page
    assert [picture[:4] for picture in pictures(page)] == [b"\x89PNG"] * 2


def test_a_runs_page_gives_recall_and_balanced_accuracy(tmp_path):
    run = sffl_snn.train(RECIPE, DATA, tmp_path, progress=False)
    test = DATA.test.take(np.r_[np.flatnonzero(DATA.test.labels == 6), np.arange(12)])
    page = sffl_snn.report(tmp_path, data=test).read_text(encoding="utf-8")
    right = run.evaluate(test).scores.argmax(axis=1) == test.labels
    recall = {label: right[test.labels == label].mean() for label in set(test.labels)}
    balanced = np.mean(list(recall.values()))
    assert balanced != right.mean() and f"<td>{balanced:.2%}</td>" in page
    assert f"<td>{sum(test.labels == 6)}</td><td>{100 * recall[6]:.1f}</td>" in page
    page = sffl_snn.report(tmp_path, data=DATA.train.take(slice(9))).read_text(encoding="utf-8")
    assert "also training images</th><td>9</td>" in page


@pytest.mark.filterwarnings("error")
def test_the_confusion_matrix_has_a_row_for_each_true_class():
    figure = confusion_figure(np.array([[3, 1, 0], [0, 2, 0], [0, 0, 0]]), ["$x^$", "猫", "c"])
    axes = figure.axes[0]
    assert axes.images[0].get_array().tolist() == [[75, 25, 0], [0, 100, 0], [0, 0, 0]]
    cells = {text.get_position(): text.get_text() for text in axes.texts}
    assert cells == {(1, 1): "3", (2, 1): "1", (2, 2): "2"}
    assert [tick.get_text() for tick in axes.get_yticklabels()] == [
        r"1  \$x^\$",
        r"2  \u732b",
        "3  c",
    ]
    assert rendered(figure, "png")


def test_the_learning_figure_shows_both_sets_of_kernels_and_each_accuracy():
    run, untrained = (sffl_snn.train(RECIPE, DATA, None, each) for each in ({}, UNTRAINED))
    runs = {"trained": run, "no_noise": run, "untrained": untrained}
    curves = {"trained": [0.75] * 5, "no_noise": [0.5] * 5, "untrained": [0.25] * 5}
    figure = learning_figure(runs, curves, DATA.test.images[:5])
    for axes, shown in zip(figure.axes, (untrained, run), strict=False):
        tile = np.asarray(axes.images[0].get_array()[:12:4, :12:4, 0])
        assert np.corrcoef(tile.flat, first_kernels(shown)[0, 0].flat)[0, 1] == pytest.approx(1)
    drawn = {line.get_label().split(":")[0]: line.get_ydata()[0] for line in figure.axes[-1].lines}
    assert drawn == {
        "Learnt with noise": 75,
        "Learnt without (tuned)": 50,
        "Untrained blocks": 25,
    }


@pytest.mark.parametrize("settings", [{"learning.rule": "backprop"}, {"network.blocks": "relu"}])
def test_a_run_whose_data_is_gone_still_has_a_page(tmp_path, settings):
    data = replace(DATA, source=str(tmp_path / "gone.npz"))
    sffl_snn.train(RECIPE, data, tmp_path, settings, progress=False)
    page = sffl_snn.report(tmp_path).read_text(encoding="utf-8")
    assert "Not tested" in page and len(pictures(page)) == 1
    with pytest.raises(UserError, match="no file or folder"):
        sffl_snn.report(tmp_path, data=data.source)


def test_a_studys_page_holds_its_figure_and_its_summary(tmp_path):
    result = sffl_snn.study("uncertainty", DATA, tmp_path, RECIPE, seeds=1, progress=False)
    page = sffl_snn.report(tmp_path).read_text(encoding="utf-8")
    assert pictures(page) == [(tmp_path / "uncertainty.png").read_bytes()]
    assert html.escape(result.manifest["conclusions"][0]).replace("&#x27;", "&#39;") in page
    accuracy = f"{100 * result.summary['mean'][0]:.2f}"
    assert f"<td>{accuracy}</td>" in page and accuracy in str(result)
    (tmp_path / "uncertainty-summary.csv").unlink()
    with pytest.raises(UserError, match="missing or altered"):
        sffl_snn.report(tmp_path)


def test_the_names_of_losses_stay_text_everywhere(tmp_path):
    names = ["=1+1", "'+x", "None", "$\\ED_c$ <b>", "two\nlines\x1b"]
    losses = dict.fromkeys(names, lambda counts: -counts.var())
    result = sffl_snn.study("rules", DATA, tmp_path, RECIPE, seeds=1, losses=losses, progress=False)
    assert result.summary["condition"].unique().tolist()[-5:] == names
    for table in "values", "summary":
        with (tmp_path / f"rules-{table}.csv").open(encoding="utf-8-sig", newline="") as file:
            cells = list(dict.fromkeys(row[0] for row in csv.reader(file)))
        assert cells[-5:] == ["'=1+1", "''+x", *names[2:]]
    page = sffl_snn.report(tmp_path).read_text(encoding="utf-8")
    shown = list(map(html.unescape, re.findall(r"accuracy \(%\)</td><td>(.*?)</td>", page)))
    assert shown[-5:] == [*names[:4], r"two\nlines\x1b"] and shown[-1] in str(result)
    assert "\x1b" not in page + str(result) and "<b>" not in page


def test_other_folders_and_file_names_are_refused(tmp_path):
    with pytest.raises(UserError, match="neither a run nor a finished study"):
        sffl_snn.report(tmp_path)
    with pytest.raises(UserError, match="must end in"):
        sffl_snn.report(tmp_path, tmp_path / "weights.safetensors")


def test_the_run_figure_shows_real_spikes_and_curves():
    run = sffl_snn.train(RECIPE, DATA, settings={"network.separable": True}, progress=False)
    before, image = dict(matplotlib.rcParams), DATA.test.images[0]
    _, raster, _, diversity, _ = run_figure(run, image).axes
    assert dict(matplotlib.rcParams) == before
    recording = run.with_settings(steps=16).record(image[None], trials=6)
    spikes = recording.spikes.values.reshape(6, 16, -1)
    neurons = [int(tick.get_text()) for tick in raster.get_yticklabels()]
    drawn = [len(marks.get_segments()) for marks in raster.collections]
    assert drawn == spikes[..., neurons].sum(axis=(0, 1)).tolist() and min(drawn) > 0
    assert all(tick[0, 0] == tick[1, 0] for tick in raster.collections[0].get_segments())
    assert list(diversity.lines[0].get_ydata()) == [entry["ed_d"] for entry in run.metrics[:2]]
    assert np.linalg.matrix_rank(first_kernels(run).reshape(8, 9), tol=1e-5) == 1


def test_a_run_on_sound_has_a_page_with_a_tile_for_each_kernel(tmp_path):
    time = np.arange(3000) / 8000
    labels = np.arange(30) % 2
    pitches = np.array([400, 1500])[labels] * np.random.default_rng(0).uniform(0.9, 1.1, 30)
    sounds = [Sound(np.hanning(3000) * np.sin(2 * np.pi * hz * time) / 2, 8000) for hz in pitches]
    small = {"network.channels": [8], "learning.updates": 0, "readout": {"epochs": 2, "views": 1}}
    run = sffl_snn.train("events", (sounds, labels), tmp_path, small, progress=False)
    page = sffl_snn.report(tmp_path, data=run.test_images()).read_text(encoding="utf-8")
    assert len(pictures(page)) == 2

    axes = Figure().subplots()
    draw_kernels(axes, run, "")
    kernel = first_kernels(run)[0].squeeze()  # [input, frequency]
    tile = np.asarray(axes.images[0].get_array()[::4, ::4, 0])[: len(kernel), : kernel.shape[1]]
    assert np.corrcoef(tile.flat, kernel.flat)[0, 1] == pytest.approx(1)
