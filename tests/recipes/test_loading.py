import pytest

from sffl_chip.errors import UserError
from sffl_snn.recipes import load_recipe, parse_settings, recipe_text
from sffl_snn.recipes.loading import BUNDLED
from tiny import train_tiny


@pytest.mark.parametrize("name", BUNDLED)
def test_a_resolved_recipe_reads_back_the_same(name, tmp_path):
    recipe = load_recipe(name, {"test.noise.membrane": 0.3}, colour=True, classes=100)
    (tmp_path / "r.toml").write_text(recipe_text(recipe))
    assert load_recipe(tmp_path / "r.toml") == recipe


def test_settings_win_over_when_tables_which_win_over_the_rest():
    assert load_recipe("paper").input.shift == 2
    assert load_recipe("paper", colour=True, classes=10).learning.projection == (30, 20, 10)
    assert load_recipe("paper", colour=True, classes=100).learning.projection == (90, 150, 100)
    assert load_recipe("paper", colour=True).input.shift == 4
    assert load_recipe("paper", {"input.shift": 1}, colour=True).input.shift == 1


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("name", sorted(set(BUNDLED) - {"paper"}))
def test_no_spiking_recipe_mirrors_unasked_and_all_calibrate(name, colour):
    recipe = load_recipe(name, colour=colour, classes=100)
    assert not recipe.input.flip and recipe.readout.calibrated


def test_a_when_table_needs_all_of_its_conditions(tmp_path):
    (tmp_path / "r.toml").write_text("[[when]]\ncolour = false\nmin_classes = 5\nset.seed = 7")
    seeds = [
        load_recipe(tmp_path / "r.toml", colour=colour, classes=classes).seed
        for colour in (False, True)
        for classes in (4, 5)
    ]
    assert seeds == [0, 7, 0, 0]


def test_test_noise_follows_the_training_noise_but_for_the_keys_set():
    noise = load_recipe("demo", {"noise.membrane": 0.3, "test.noise.phase": 0}).test_noise
    assert (noise.membrane, noise.phase) == ((0.3,), (0,))


def test_without_noise_the_quiet_table_replaces_all_but_what_is_asked_for(tmp_path):
    file, off = tmp_path / "r.toml", {"noise.scale": 0}
    file.write_text("[quiet]\nnetwork.offset = 0.5\nlearning.rate = 0.25")

    def tuned(recipe):
        return recipe.network.offset + recipe.learning.rate

    assert tuned(load_recipe(file)) == tuned(load_recipe(file, {"test.noise.scale": 0}))
    assert tuned(load_recipe(file)) == (-0.2, 0.02)
    assert tuned(load_recipe(file, off)) == (0.5, 0.25)
    assert tuned(load_recipe(load_recipe(file, off), {"noise.scale": 1})) == (-0.2, 0.02)
    file.write_text(recipe_text(load_recipe(file, {"network.offset": -1})))  # as a run saves it
    assert tuned(load_recipe(file, off)) == (-1, 0.25)
    assert tuned(load_recipe(load_recipe(file, off | {"learning.rate": 1}))) == (-1, 1)


def test_values_are_toml_or_bare_words():
    assignments = ["a=1", "b = [1, 2]", "c=mean", "d=true", 'e="x=y"']
    assert parse_settings(assignments) == {"a": 1, "b": [1, 2], "c": "mean", "d": True, "e": "x=y"}


def test_a_recipe_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "r.toml").write_bytes(b"\xef\xbb\xbf[network]\r\nsteps = 5\r\n")
    assert load_recipe(tmp_path / "r.toml").network.steps == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning.update": 1}, "no setting learning.update. The nearest is learning.updates"),
        ({"noise.membrain": 1}, "The nearest is noise.membrane"),
        ({"network.steps": 5000}, "network.steps cannot be 5000.*4096"),
        ({"test.trials": 0}, "test.trials cannot be 0"),
        ({"network.kernel": [5, 4]}, "network.kernel cannot be 4: it should be odd"),
        ({"learning.rate": float("nan")}, "learning.rate cannot be nan"),
        ({"learning.projection": "all"}, "learning.projection cannot be 'all'"),
        ({"network.blocks": "rate", "noise.failure": 0.1}, "noise.failure needs spiking blocks"),
        ({"learning.group_by_label": True}, "needs the paper's loss, learning.rule=ed"),
        ({"test.noise.sensor": 0.1}, "no setting test.noise.sensor"),
        ({"noise.membrane": 2}, "noise of block 1 can reach"),
        ({"network.channels": 4096, "learning.batch": 4096, "learning.trials": 1024}, "GB"),
    ],
)
def test_a_mistake_names_its_cause(settings, message):
    with pytest.raises(UserError, match=message):
        train_tiny(settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = ", "not TOML"),
        ("[[when]]\ncolor = true\nset.seed = 1", "when"),
        ("when = 3", "when"),
    ],
)
def test_a_broken_file_names_its_cause(text, message, tmp_path):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recipe(tmp_path / "r.toml")
