"""The examples and the manual's code run, and the manual matches the product."""

import re
import runpy
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import sffl_snn
from sffl_chip.circuit import load_circuit
from sffl_snn.recipes import load_recipe, loading, parse_settings
from sffl_snn.recipes.schema import Recipe
from tiny import TINY

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.fixture
def small_demo(tmp_path, monkeypatch):
    """An empty working folder, and a recipe `demo` that trains in a second or two."""
    path = tmp_path / "small.toml"
    path.write_text(loading.recipe_text(load_recipe("demo", TINY | {"images": 1200})))
    monkeypatch.setitem(loading.BUNDLED, "demo", path)
    monkeypatch.chdir(tmp_path)
    return path


@pytest.fixture
def example(small_demo, monkeypatch, capsys):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        return [[float(number) for number in re.findall(r"\d+\.\d+", line)] for line in lines]

    return run


def code_of(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_training_example_classifies_and_exports(example):
    (trained,), (control,), *_ = example("train.py")
    assert trained > 60 and control > 60
    assert len(load_circuit("few-labels.circuit").classes) == 10


def test_the_noise_example_finds_more_variable_counts_under_more_noise(example):
    fano = [row[1] for row in example("noise.py")[1:]]
    assert fano[0] < fano[-1]


def test_the_plain_snntorch_example_beats_its_control_in_lava(small_demo, capsys):
    runpy.run_path(str(path := ROOT / "examples" / "plain_snntorch.py"))
    results = re.findall(r"([\d.]+)% in Lava; 0 spikes differ", capsys.readouterr().out)
    control, trained = map(float, results)
    assert trained > control and len(path.read_text().splitlines()) <= 40


def test_the_notebook_runs_and_lava_agrees(small_demo):
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", as_version=4)
    shrink = f"from sffl_snn.recipes.loading import *; BUNDLED['demo'] = Path({str(small_demo)!r})"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(shrink))
    NotebookClient(notebook, timeout=300).execute()
    results = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    assert sum("image/png" in result for result in results) == 2
    assert re.fullmatch(r"\(\d{4,}, 0\)", results[-1]["text/plain"])


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_a_pages_python_runs_and_lava_agrees(page, small_demo, capsys):
    names = {}
    for code in code_of(page):
        exec(code, names)
    assert isinstance(names["run"], sffl_snn.Run)
    assert "'spikes_differing': 0," in capsys.readouterr().out


def test_the_page_on_converting_runs_and_lava_agrees(small_demo, capsys):
    names = {}
    for code in code_of("docs/convert.md"):
        exec(code, names)
    assert sffl_snn.load("net.circuit").evaluate(names["data"].test).accuracy > 0.6
    assert "'spikes_differing': 0," in capsys.readouterr().out


def test_the_recipe_page_lists_every_key_with_its_default(tmp_path):
    listed, table = {}, ""
    for line in (ROOT / "docs" / "recipes.md").read_text("utf-8").splitlines():
        if line.startswith("## "):
            table = f"{line[3:]}." if line[3:] in Recipe.model_fields else ""
        elif row := re.match(r"\| `([\w.]+)` †? ?\| (.*?) \|", line):
            listed[table + row[1]] = row[2]
    assert set(listed) == {key for key in loading.KEYS if not key.startswith("test.noise.")}
    defaults = [f"{key}={listed[key]}" for key in Recipe().to_settings()]
    assert load_recipe(Recipe(), parse_settings(defaults)) == Recipe()

    (tmp_path / "recipe.toml").write_text(*code_of("docs/recipes.md", "toml"))
    assert load_recipe(tmp_path / "recipe.toml", colour=True).input.flip


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_example_of_another_loss_classifies(example):
    ((accuracy,),) = example("own_loss.py")
    assert accuracy > 70
