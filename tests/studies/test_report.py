import base64
import html
import re
from dataclasses import replace

import matplotlib
import numpy as np
import pytest

import sffl_snn
from sffl_chip.errors import UserError
from sffl_snn.studies.run_figure import first_kernels, run_figure
from small_study import DATA, RECIPE


def pictures(page):
    """A page's images. It may refer to nothing else."""
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    return [
        base64.b64decode(link.removeprefix("data:image/png;base64,"), validate=True)
        for link in links
    ]


def test_a_runs_page_keeps_names_as_text(tmp_path):
    data = replace(DATA, classes=("<b>shirt</b> & $x^$", *DATA.classes[1:]))
    run = sffl_snn.train(RECIPE, data, tmp_path, progress=False)
    page = sffl_snn.report(tmp_path, data=data).read_text(encoding="utf-8")
    assert f"{run.evaluate().accuracy:.2%}" in page
    assert html.escape(data.classes[0]) in page and "<b>" not in page
    assert [picture[:4] for picture in pictures(page)] == [b"\x89PNG"]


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
    accuracy = f"{100 * result.summary['mean'][0]:.2f}"
    assert f"<td>{accuracy}</td>" in page and accuracy in str(result)
    (tmp_path / "uncertainty-summary.csv").unlink()
    with pytest.raises(UserError, match="missing or altered"):
        sffl_snn.report(tmp_path)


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
    spikes = run.record(image[None], trials=8).spikes.values.reshape(8, 4, -1)
    neurons = [int(tick.get_text()) for tick in raster.get_yticklabels()]
    drawn = [len(marks.get_segments()) for marks in raster.collections]
    assert drawn == spikes[..., neurons].sum(axis=(0, 1)).tolist() and min(drawn) > 0
    assert list(diversity.lines[0].get_ydata()) == [entry["ed_d"] for entry in run.metrics[:2]]
    assert np.linalg.matrix_rank(first_kernels(run).reshape(8, 9), tol=1e-5) == 1
