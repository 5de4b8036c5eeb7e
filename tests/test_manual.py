"""The examples and the manual's code run, and the manual matches the product."""

import re
import runpy
import shlex
import sys
from functools import partial
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from typer.main import get_command

import sffl_snn
from sffl_chip.circuit import execute, load_circuit
from sffl_snn.cli import app
from sffl_snn.recipes import load_recipe, loading, parse_settings
from sffl_snn.recipes.schema import Recipe
from tiny import TINY, train_tiny

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
LEARNS = {"learning.updates": 40, "network.kernel": [7, 3]}  # enough to beat untrained blocks
AGREES = re.compile(r": 0 of [1-9][\d,]+ spikes and 0 scores differ")


@pytest.fixture
def small_demo(tmp_path, monkeypatch):
    """An empty working folder, and recipes `demo` and `quick` that train in a second or two."""
    path = tmp_path / "small.toml"
    path.write_text(loading.recipe_text(load_recipe("demo", TINY | LEARNS | {"images": 1200})))
    for name in ("demo", "quick"):
        monkeypatch.setitem(loading.BUNDLED, name, path)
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


def commands_in(code):
    """The arguments of each `sffl-snn` command in a block of shell code."""
    lines = code.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("sffl-snn ")]


def follow(page, skip=None):
    """Run a page's Python and commands in order, but no command with the word `skip`."""
    names = {}
    for language, code in re.findall(r"```(\w*)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S):
        if language == "python":
            exec(code, names)
        for arguments in commands_in(code) if language == "sh" else []:
            if skip not in arguments:
                assert not app(arguments, standalone_mode=False)
    return names


def test_the_training_example_classifies_and_exports(example):
    (trained,), (control,), *_ = example("train.py")
    assert trained > 60 and control > 60
    assert len(load_circuit("few-labels.circuit").classes) == 10


def test_the_fine_tuning_example_comes_back_to_lava(small_demo, capsys):
    runpy.run_path(str(ROOT / "examples" / "fine_tune.py"))
    printed = capsys.readouterr().out
    before, after = map(float, re.findall(r"(?:Before|After): ([\d.]+)%", printed))
    assert after > before and re.search(r"In Lava, 0 of [1-9]", printed)


def test_the_noise_example_finds_more_variable_counts_under_more_noise(example):
    fano = [row[1] for row in example("noise.py")[1:]]
    assert fano[0] < fano[-1]


def test_faint_images_are_read_best_under_middling_noise(example, monkeypatch):
    monkeypatch.setattr(sffl_snn, "study", partial(sffl_snn.study, seeds=1))
    example("stochastic_resonance.py")
    values = pd.read_csv("runs/resonance/sweep-values.csv").query("measure == 'probe_accuracy'")
    curves = values.pivot_table("value", "test.noise.scale", "test.noise")
    assert curves.shape == (6, 2)
    assert (curves.loc[0] < 0.12).all() and (curves.loc[0.7] > curves.loc[2] + 0.1).all()


def test_the_page_on_chips_estimates_a_circuit_and_makes_faulty_copies(small_demo):
    run = train_tiny()
    run.export("mnist.circuit")
    names = {"images": run.test_images().images[:4]}
    for code in code_of("docs/chips.md"):
        exec(code, names)
    circuits = (names[name] for name in ("circuit", "chip", "coarse"))
    assert len({execute(circuit, names["images"]).sums.tobytes() for circuit in circuits}) == 3


def test_the_plain_snntorch_example_beats_its_control_in_lava(small_demo, capsys):
    runpy.run_path(str(ROOT / "examples" / "plain_snntorch.py"))
    results = re.findall(r"([\d.]+)% in Lava; 0 spikes differ", capsys.readouterr().out)
    control, trained = map(float, results)
    assert trained > control


def test_the_notebook_runs_and_lava_agrees(small_demo):
    notebook = nbformat.read(ROOT / "examples" / "tour.ipynb", as_version=4)
    shrink = f"from sffl_snn.recipes.loading import *; BUNDLED['demo'] = Path({str(small_demo)!r})"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(shrink))
    NotebookClient(notebook, timeout=300).execute()
    results = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    assert sum("image/png" in result for result in results) == 2
    assert re.fullmatch(r"\(\d{4,}, 0\)", results[-1]["text/plain"])


def test_the_api_page_runs_and_lava_agrees(small_demo, capsys):
    assert isinstance(follow("docs/python.md")["run"], sffl_snn.Run)
    assert "'spikes_differing': 0," in capsys.readouterr().out


def test_the_walk_through_on_training_runs_and_lava_agrees(small_demo, capsys):
    follow("docs/train.md", skip="my-photos/")
    printed = capsys.readouterr().out
    assert "boot.png\tAnkle boot" in printed and AGREES.search(printed)

    learnt, control = (sffl_snn.load(f"runs/{name}") for name in ("first", "control"))
    images = learnt.test_images().images[:100]

    def loss(run):
        counts = run.with_settings(trials=2, steps=1).counts(images)[1]
        ed_c, ed_d = sffl_snn.trial_ed_terms(counts)
        return 3 * ed_c.log() - ed_d.log()

    assert loss(learnt) < loss(control) - 0.15


def test_the_walk_through_on_deploying_runs_and_so_does_the_readme(small_demo, capsys):
    names = follow("docs/deploy.md")
    assert names["deployed"].evaluate(names["data"].test).accuracy > 0.6
    assert AGREES.search(capsys.readouterr().out)

    exec(*code_of("README.md"), names)
    assert "'spikes_differing': 0," in capsys.readouterr().out


def test_the_walk_through_on_noise_finds_that_a_new_readout_helps(small_demo):
    names = follow("docs/study-noise.md", skip="study")
    noisy, refitted = (names[run].evaluate(names["test"]) for run in ("noisy", "refitted"))
    assert refitted.accuracy > noisy.accuracy and not refitted.noise_warning


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_and_options_exist(page):
    commands = get_command(app).commands
    for code in code_of(page, "sh"):
        for name, *arguments in commands_in(code):
            commands[name].make_context(name, arguments)


def test_the_recipe_page_lists_every_key_with_its_default(tmp_path):
    listed, table = {}, ""
    for line in (ROOT / "docs" / "recipes.md").read_text("utf-8").splitlines():
        if line.startswith("## "):
            table = f"{line[3:]}." if line[3:] in Recipe.model_fields else ""
        elif row := re.match(r"\| `([\w.]+)` †? ?\| (.*?) \|", line):
            listed[table + row[1]] = row[2]
    assert set(listed) == {
        key for key in loading.KEYS if not key.startswith(("test.noise.", "quiet.", "noisy."))
    }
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
