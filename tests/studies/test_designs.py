"""Each study, end to end, against what must hold whatever the network learns."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

import sffl_snn
from sffl_snn.analysis import information_breakdown, linear_probe
from sffl_snn.data import Split
from sffl_snn.recipes import load_recipe
from sffl_snn.studies.designs import adaptation, representation, uncertainty
from sffl_snn.studies.matching import match_rates
from sffl_snn.studies.measurements import corrupted, evaluate, firing_rates
from sffl_snn.studies.tables import KEYS
from small_study import DATA, RECIPE

SIGNS = {"higher": {"++"}, "lower": {"--"}, "different": {"-+", "++"}, "seeds,": {"  "}}
HASTY = {"readout.epochs": 1}  # for many networks, whose accuracy does not matter
TUNED = {"quiet.network.offset": -0.05}
ONE_STEP = {  # like the recipes for pictures
    "network": {"steps": 1, "synapses": 5, "gain": 1.6, "offset": -1.2},
    "learning": {"gain": 0.4, "offset": -0.2},
    "quiet": {"network.offset": -0.5, "learning.offset": 0.5},
    "test.trials": 4,
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.fixture(autouse=True)
def every_panel_has_values(monkeypatch):
    def check(figure, kind):
        assert all(axes.containers and axes.get_xlabel() for axes in figure.axes)
        return b""

    monkeypatch.setattr("sffl_snn.studies.study.rendered", check)


def values_of(name, out, seeds=1, **options):
    result = sffl_snn.study(name, DATA, out, RECIPE, seeds=seeds, progress=False, **options)
    assert "not measured" not in str(result)
    values = result.values
    assert not values.duplicated([*KEYS, "seed"]).any()
    assert np.isfinite(values["value"]).all()
    assert_conclusions_are_in_the_table(result)
    return values


def assert_conclusions_are_in_the_table(result):
    """Reads only what is printed: each difference that a sentence names, and its verdict."""
    _, *lines = str(result).splitlines()
    assert result.manifest["conclusions"]
    for sentence in result.manifest["conclusions"]:
        reference = re.search(r"gainst (.*?), (accuracy|AUROC|information)", sentence)[1]
        findings = re.findall(r"(higher|lower|different|seeds,) in \d+ of \d+ \((.*?)\)", sentence)
        for verdict, listed in findings:
            for value in re.findall(r": ([+-][\d.]+)", listed):
                row = rf" {re.escape(value)}(?: \((\S+) to (\S+)\))? +{re.escape(reference)}$"
                signs = {
                    (found[1] or " ")[0] + (found[2] or " ")[0]
                    for line in lines
                    if (found := re.search(row, line))
                }
                assert signs & SIGNS[verdict], sentence


def pick(values, condition, measure="accuracy", column="value", **labels):
    for key, wanted in (labels | {"condition": condition, "measure": measure}).items():
        values = values[values[key] == wanted]
    assert len(values)
    return values[column].tolist()


def network(out, values, condition, **labels):
    return sffl_snn.load(out / "networks" / pick(values, condition, column="network", **labels)[0])


def same_kernels(one, other):
    pairs = zip(one.network.parameters(), other.network.parameters(), strict=True)
    return all(ours.equal(theirs) for ours, theirs in pairs)


def test_sensor_takes_each_noise_alone_and_compares_in_pairs(out):
    settings = TUNED | HASTY | {"noise.sensor": 0.5}
    result = sffl_snn.study("sensor", DATA, out, RECIPE, settings, progress=False)
    assert_conclusions_are_in_the_table(result)
    values, table = result.values, result.summary.query("measure == 'accuracy'")
    for sentence in result.manifest["conclusions"]:
        reference = re.search("gainst (.*), accuracy", sentence)[1]
        drawn = "test in ('clean', 'changed')" if reference == "no noise" else "test == test"
        rows = table[table["reference"] == reference].query(drawn)
        counts = {
            "higher": sum(rows["difference_low"] > 0),
            "lower": sum(rows["difference_high"] < 0),
        }
        for side, count in counts.items():
            assert (f"clearly {side} in {count} of {len(rows)} " in sentence) == (count > 0)
    runs = {name: network(out, values, name) for name in values["condition"].unique()}
    repeats = {
        name: run.with_settings(trials=2).counts(DATA.test.images)[0] for name, run in runs.items()
    }
    still = {name for name, counts in repeats.items() if (counts[0] == counts[1]).all()}
    assert still == {"no noise", "sensor only", "shared sensor only"}
    assert {name for name, run in runs.items() if run.recipe.network.offset == (-0.05,)} == still
    # ED_c is 1 where the trials agree.
    agreeing = {
        n for n, run in runs.items() if run.metrics[0].get("ed_c") == pytest.approx(1, abs=1e-3)
    }
    assert agreeing == {"no noise", "shared sensor only"}
    blurred = runs["default"].evaluate(corrupted(DATA.test, "blur", 1, 0), progress=False)
    assert pick(values, "default", test="blur", seed=0) == [blurred.accuracy]


def test_noise_level_separates_the_blocks_noise_from_the_readouts(out):
    values = values_of("noise-level", out, settings=TUNED)
    names = ("default", "no noise", "noise for the blocks only", "noise for the readout only")
    noisy, quiet, blocks, readout = (network(out, values, name) for name in names)
    assert same_kernels(blocks, noisy) and blocks.recipe.noise.scale == 0
    assert same_kernels(readout, quiet) and readout.recipe.noise.scale == 1
    assert not same_kernels(noisy, quiet)
    tuned = sffl_snn.train(RECIPE, DATA, settings=TUNED | {"noise.scale": 0})
    assert same_kernels(quiet, tuned)
    assert quiet.recipe.network.offset == blocks.recipe.network.offset == (-0.05,)
    same_rates = network(out, values, "no noise, same rates")
    assert same_kernels(same_rates, quiet)
    rates = [firing_rates(evaluate(run, DATA.test)) for run in (noisy, same_rates, quiet)]
    assert rates[1] == pytest.approx(rates[0], rel=0.1) and rates[2] != pytest.approx(rates[0], 0.1)
    for level in (0, 2):
        own = f"noise.scale = {level}"
        assert pick(values, own, level=level) == pick(values, own, test="1 trial")


def test_noise_source_matches_rates_that_would_differ(out):
    untrained = HASTY | {"learning.updates": 0}  # rates are matched before learning moves them
    values = values_of("noise-source", out, settings=untrained | {"network.steps": 1})
    assert network(out, values, "spike delay 0.3").steps == 4
    rates = values.query("measure == 'firing_rate'").pivot(
        index="condition", columns="test", values="value"
    )
    assert len(rates) == 11
    unmatched, rates = rates.loc["no noise", "block 1"], rates.drop("no noise")
    assert unmatched < 0.8 * rates.loc["default", "block 1"]
    assert (abs(rates / rates.loc["default"] - 1) < 0.1).all(axis=None)
    fano = values.query("measure == 'fano_factor' and test == 'block 2'").set_index("condition")
    assert fano["value"].pop("no noise") == 0
    assert (fano["value"].drop("no noise") > 0).all()


def test_budget_fits_a_readout_to_each_window(out):
    values = values_of("budget", out)
    assert pick(values, "no noise", "steps") == [2, 4, 8, 16]
    assert pick(values, "noisy, 8 steps", "steps", test="fixed trials") == [8, 16]
    long = network(out, values, "noisy, 8 steps")
    assert long.recipe.network.steps == 8
    assert same_kernels(long, network(out, values, "noisy, 4 steps"))
    direct = long.evaluate(DATA.test, trials=2, progress=False)
    assert pick(values, "noisy, 8 steps", "energy", level=16) == [direct.costs.microjoules]
    assert pick(values, "noisy, 8 steps", level=16) == [direct.accuracy]
    events = pick(values, "noisy, 8 steps", "synaptic_events", level=16)
    assert events == pytest.approx([direct.to_dict()["synaptic_events_per_image"]], rel=0.02)


def test_budget_compares_one_step_trials_with_quiet_windows_of_about_equal_energy(out):
    values = values_of("budget", out, settings=ONE_STEP)
    quiet = pick(values, "no noise", "energy")
    assert quiet == pytest.approx([steps * quiet[0] for steps in (1, 2, 4, 8)], rel=0.05)
    noisy = pick(values, "noisy, 1 step", "energy", test="fixed trials")
    assert noisy == pytest.approx(quiet, rel=0.2)

    on_demand = {"test.on_demand": True, "test.trials": 8, "test.doubt": 2}
    direct = evaluate(network(out, values, "noisy, 1 step").with_settings(on_demand), DATA.test)
    labels = {"test": "on demand", "level": 2}
    assert pick(values, "noisy, 1 step", **labels) == [direct.accuracy]
    assert pick(values, "noisy, 1 step", "steps", **labels) == [direct.trials_used.mean()]
    assert 1 < direct.trials_used.mean() < 8


def test_rates_are_also_matched_under_the_drive_of_learning():
    target = load_recipe(RECIPE, ONE_STEP | HASTY)
    unmatched = load_recipe(target, {"noise.phase": 0})
    matched = match_rates(unmatched, target, DATA, None, "cpu")
    wanted, before, after = (
        sffl_snn.train(recipe, DATA, progress=False).metrics[0]["rate"]
        for recipe in (target, unmatched, matched)
    )
    assert before < wanted / 3 and after == pytest.approx(wanted, rel=0.2)  # these are pooled


def test_robustness_gives_each_seed_its_own_chip(out):
    values = values_of("robustness", out, settings={"seed": 3})
    run = network(out, values, "default")
    chip = run.with_settings({"test.mismatch": {"dead": 0.2, "chip_seed": 3}})
    expected = chip.evaluate(DATA.test, seed=3, progress=False).accuracy
    assert pick(values, "default", test="dead neurons", level=0.2) == [expected]


def test_corruptions_have_their_stated_size():
    grey = Split(np.full((50, 1, 1, 9, 9), 128, np.uint8), np.zeros(50, int))
    noisy = corrupted(grey, "pixel noise", 0.1, 0).images
    assert noisy.std() == pytest.approx(25.5, rel=0.05)
    dot = np.zeros_like(grey.images)
    dot[0, 0, 0, 4, 4] = 255
    blurred = corrupted(Split(dot, grey.labels), "blur", 1, 0).images
    halved = corrupted(Split(dot // 255 * 162, grey.labels), "contrast", 0.5, 0).images[0]
    assert np.unique(halved).tolist() == [1, 82]  # about their mean of 2
    rough, fine = (corrupted(DATA.test, "JPEG", q, 0).images.astype(int) for q in (10, 100))
    assert abs(fine - DATA.test.images).max() <= 2 < abs(rough - DATA.test.images).mean()
    assert blurred[0, 0, 0, 4, 4] == round(255 / (2 * np.pi)) and not blurred[1:].any()


def test_uncertainty_finds_no_disagreement_without_noise(out):
    values = values_of("uncertainty", out)
    for signal in ("split votes", "mutual information"):
        assert pick(values, "no noise", "auroc_errors", test=signal) == [0.5]
    assert pick(values, "default", "auroc_errors", test="margin")[0] > 0.6
    assert set(pick(values, "default", "auroc_foreign")) != {0.5}
    familiar = values_of("uncertainty", out, foreign=DATA)
    assert pick(familiar, "default", "auroc_foreign") == pytest.approx([0.5] * 6)


def test_doubts_tell_disagreement_from_a_close_call():
    scores = np.array([[[50, 0], [0.1, 0]], [[0, 50], [0.1, 0]]])  # [trial, image, class]
    doubts = uncertainty.doubts(scores)
    assert doubts["margin"].tolist() == [0, -0.1]
    assert doubts["split votes"].tolist() == [0.5, 0]
    assert doubts["mutual information"] == pytest.approx([np.log(2), 0])


def test_scrambling_keeps_the_pixels_at_any_size():
    image = np.arange(35).reshape(1, 1, 1, 5, 7)
    moved = uncertainty.scrambled(image)
    assert moved.shape == image.shape and sorted(moved.flat) == list(range(35))
    assert (moved != image).all()


def test_shuffling_removes_shared_noise_and_cannot_change_the_mean(out):
    values = values_of("correlations", out)
    intact, shuffled = pick(values, "shared noise, E[Y]")
    assert intact == shuffled
    intact, shuffled = pick(values, "shared noise, E[Y]", "noise_correlation")
    assert intact > max(abs(shuffled), pick(values, "default, E[Y]", "noise_correlation")[0])


def test_paper_has_a_figure_for_each_finding(out):
    values = values_of("paper", out, settings=HASTY)
    assert [path.name[6] for path in sorted(out.glob("paper-?-*.png"))] == list("12345678")
    assert pick(values, "α = 0.5", column="network") == pick(values, "default", column="network")
    every, last = (network(out, values, "depth 4", test=f"{n} block") for n in ("every", "last"))
    assert same_kernels(every, last)
    assert [len(run.trained.graph.outputs) for run in (every, last)] == [4, 1]
    assert network(out, values, "backprop", test="last block").metrics[0]["stage"] == "backprop"
    total, *terms, _ = (
        np.array(pick(values, "default", "information", test=term)) for term in representation.TERMS
    )
    assert sum(terms) == pytest.approx(total)


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_independent_neurons_show_no_more_correlation_than_the_shuffled_control(classes):
    rng, labels = np.random.default_rng(0), np.arange(20_000) % classes
    tuning = 0.8 * np.eye(classes).repeat(3, axis=1)
    counts = (tuning[labels] + rng.normal(size=(1, 20_000, 3 * classes)))[..., None, None]
    outputs = linear_probe(counts[:, :2000], labels[:2000], counts[:, 2000:], labels[2000:]).outputs
    intact, control = correlation_terms(outputs, labels[2000:])
    assert intact < -0.08 and control == pytest.approx(intact, abs=0.04)


def test_a_class_that_lies_in_the_correlations_exceeds_the_shuffled_control():
    rng, labels = np.random.default_rng(0), np.arange(4000) % 4
    patterns = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1], [0, 0, 0, 0]])
    outputs = 3 * rng.normal(size=(1, 4000, 1)) * patterns[labels] + rng.normal(size=(1, 4000, 4))
    intact, control = correlation_terms(outputs - outputs.mean(-1, keepdims=True), labels)
    assert intact > control + 0.3


def correlation_terms(outputs, labels):
    both = outputs, representation.decorrelated(outputs, labels, 0)
    return [information_breakdown(each, labels, samples=20_000).correlation for each in both]


def test_blocks_are_measured_on_a_single_test_image_of_each_class():
    run = sffl_snn.train(load_recipe(RECIPE, {"learning.updates": 0}), DATA, progress=False)
    tests = {each.test for each in representation.measure_blocks(run, DATA.subset(None, 10))}
    assert tests == {"dimensionality", "probe"}  # too few responses for a covariance


def test_adaptation_compares_each_way_with_the_same_faulty_circuit(out, monkeypatch):
    monkeypatch.setattr("sffl_snn.studies.designs.adaptation.IMAGES", 32)
    values = values_of("adaptation", out)
    run = network(out, values, "homeostasis")
    chip = run.with_settings({"test.mismatch.thresholds": 0.3})
    for test, circuit in (("no fault", run), ("threshold mismatch", chip)):
        accuracy = circuit.evaluate(DATA.test, progress=False).accuracy
        assert pick(values, "no adaptation", test=test) == [accuracy]


def test_the_recovered_share_is_of_what_was_lost(monkeypatch):
    monkeypatch.setattr(adaptation, "IMAGES", 8)
    # Clean, and after adapting; then before and after, for each fault.
    accuracies = iter([0.9, 0.89, 0.5, 0.8, 0.9, 0.7, 0.8, 0.75])
    scored = SimpleNamespace(evaluate=lambda *_, **__: SimpleNamespace(accuracy=next(accuracies)))
    monkeypatch.setattr(adaptation, "load", lambda *_, **__: scored)
    readings = adaptation.measure(sffl_snn.train(RECIPE, DATA), DATA, adaptation.HOMEOSTASIS)
    shares = [reading.values.get("recovered") for reading in readings]
    assert shares == [None, pytest.approx(0.75), None, pytest.approx(-0.5)]


def test_rules_trains_a_users_loss_and_notices_another_under_its_name(out):
    first = values_of("rules", out, losses={"mine": lambda counts: -counts.var()})
    mine = network(out, first, "mine")
    second = values_of("rules", out, losses={"mine": lambda counts: counts.var()})
    edited = network(out, second, "mine")
    assert mine.recipe.learning.rule == "custom" and not same_kernels(mine, edited)
    assert network(out, first, "the paper's loss").recipe.learning.rule == "ed"
    assert not same_kernels(mine, network(out, first, "untrained"))
