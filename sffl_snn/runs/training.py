"""`train`: checks its arguments, reads the data, and fits a run in its folder."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import Kind
from sffl_snn.data import DATA_DIR, Data, load_data
from sffl_snn.engine import EngineName, make_engine
from sffl_snn.learning import ranks
from sffl_snn.learning.encoding import window_frames
from sffl_snn.learning.local import LocalLoss
from sffl_snn.recipes import Recipe, RecipeSource, Settings, load_recipe
from sffl_snn.runs import budget, folder
from sffl_snn.runs.fitting import Fitting, Method
from sffl_snn.runs.limits import check_apart, check_lava, check_limits
from sffl_snn.runs.run import Run
from sffl_snn.runs.starting import frozen_settings
from sffl_snn.runs.trainer import is_older_checkpoint


@torch.enable_grad()
def train(
    recipe: RecipeSource,
    data: Any,
    out: str | Path | None = None,
    settings: Settings | None = None,
    *,
    kind: Kind | None = None,
    loss: LocalLoss | None = None,
    start: Run | str | Path | None = None,
    frozen: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    engine: EngineName | Literal["lava"] = "fused",
    device: str = "cpu",
    data_dir: str | Path = DATA_DIR,
    progress: bool = True,
) -> Run:
    """Train the blocks without labels, then a linear readout.

    `recipe` is a bundled name, a TOML file or a `Recipe`, and `settings` replace its keys, as in
    {"noise.membrane": 0.2, "budget.microjoules": 30}. `data` and `kind` are as `load_data` takes
    them. With `out` the run is checkpointed and saved in that folder; if it holds a run already,
    `resume` goes on with that and `overwrite` replaces it. `start` is a run whose kernels the
    blocks begin with, even if its blocks are of another kind. With `frozen` they and the encoder
    stay just as it has them, and only the readout is fitted.

    The `engine`, "fused" or "snntorch", runs the blocks on the `device`, "cpu" or "cuda". With
    "lava", the blocks of a plastic recipe learn as Lava processes, and the fused engine does the
    rest. Named data sets are kept under `data_dir`.

    `loss` replaces the recipe's rule with your own. It gets one block's counts, as floats
    [trial, image, channel, y, x], and gives the scalar tensor to minimise.
    """
    _check_options(start, frozen, resume, overwrite)
    out = None if out is None else Path(out).expanduser()
    if out and not resume:
        _check_inputs_survive(out, recipe, start)
    executor = make_engine("fused" if engine == "lava" else engine, device)
    if isinstance(start, str | Path):
        start = Run.unpack(folder.read(start), executor)
    if start and frozen:
        settings = {**(settings or {}), **frozen_settings(start)}
    method = Method(executor, loss, start, frozen, engine == "lava", progress)
    recipe, data = resolve(recipe, settings, data, kind, data_dir)
    recipe = _with_rule(recipe, method)
    if recipe.images is not None and recipe.images < len(data.train):
        data = replace(data, train=data.train.subset(recipe.images, recipe.seed))
    if out:
        check_apart(out, data)
    if recipe.budget.is_set:
        run = _train_to_budget(recipe, data, method, out, resume, overwrite)
    else:
        run = _train_in(out, recipe, data, method, resume, overwrite)
    return replace(run, test_split=data.test)


def resolve(
    recipe: RecipeSource,
    settings: Settings | None,
    source: Any,
    kind: Kind | None,
    data_dir: str | Path,
) -> tuple[Recipe, Data]:
    """The recipe as it applies to the data, and the data as the recipe reads it."""
    data = load_data(source, data_dir=data_dir, **load_recipe(recipe, settings).input.reading(kind))
    recipe = load_recipe(recipe, settings, **data.traits())
    if data.format.kind == "events":  # each frame lasts the same number of steps
        frames = window_frames(data.shape[0], recipe.network.steps)
        asked = recipe.to_settings()
        keys = asked.keys() & {"network.steps", "test.steps"}
        rounded = {key: -(-asked[key] // frames) * frames for key in keys}
        recipe = load_recipe(recipe, rounded)
    return recipe, data


def _check_options(
    start: Run | str | Path | None, frozen: bool, resume: bool, overwrite: bool
) -> None:
    if resume and overwrite:
        raise UserError("A run can be resumed or overwritten, but not both.")
    if frozen and start is None:
        raise UserError("Frozen blocks come from another run: give it as start.")


def _with_rule(recipe: Recipe, method: Method) -> Recipe:
    if method.loss is not None:
        recipe = load_recipe(recipe, {"learning.rule": "custom"})
    elif recipe.learning.rule == "custom" and recipe.learning.updates and not method.frozen:
        raise UserError("learning.rule is 'custom': give its function, as train(..., loss=).")
    if method.in_lava:
        check_lava(recipe)
    return recipe


def _train_to_budget(
    recipe: Recipe, data: Data, method: Method, out: Path | None, resume: bool, overwrite: bool
) -> Run:
    """A network that comes out dearer than its pilot promised is trained again, narrower."""
    if out and resume and (out / folder.RECIPE).exists():
        recipe = budget.as_planned(recipe, load_recipe(out / folder.RECIPE))
    elif not method.start:  # whose kernels fix the size
        if out and not (resume or overwrite):
            folder.check_free(out)
        recipe = budget.plan(recipe, data, method)
    while True:
        try:
            return _train_in(out, recipe, data, method, resume, overwrite)
        except budget.Overspent as overspent:
            if method.start:
                raise
            recipe = budget.narrower(recipe, data, overspent.load)
            resume = False
            overwrite = True


def _train_in(
    out: Path | None, recipe: Recipe, data: Data, method: Method, resume: bool, overwrite: bool
) -> Run:
    """Only the first of several processes writes to the folder."""
    check_limits(recipe, data, method.engine.device)
    fitting = Fitting(recipe, data, method)
    path = None if ranks.rank() else out
    checksum = data.checksum()
    with folder.claim(path, recipe, resume, overwrite) if path else nullcontext() as saved:
        saved = ranks.from_first(saved)
        if saved:
            _check_resumable(saved, out, data, checksum)
        if saved and "circuit" in saved[0]:  # it has finished already
            return Run.unpack(saved, method.engine)
        if path:
            save = partial(folder.save_checkpoint, path, recipe=recipe, data=checksum)
            run = fitting.run(saved, save)
        else:
            run = fitting.run(saved)
        if recipe.budget.is_set:
            run = budget.held_to_budget(run, data)
        if path:
            folder.save(path, run.pack(), checksum)
    return run


def _check_resumable(saved: folder.Saved, out: Path | None, data: Data, checksum: int) -> None:
    if data.format.kind == "events" and is_older_checkpoint(saved):
        raise UserError(
            f"The run in {out} was begun by an earlier release, which read events in another "
            "way. Train it anew with --overwrite, or finish it with that release."
        )
    if saved[0]["data"] != checksum:
        raise UserError(f"The run in {out} began on other data, so it cannot resume on this.")


def _check_inputs_survive(out: Path, recipe: RecipeSource, start: Run | str | Path | None) -> None:
    for given, written in ((recipe, out / folder.RECIPE), (start, out)):
        is_path = isinstance(given, str | Path)
        if is_path and Path(str(given)).expanduser().resolve() == written.resolve():
            raise UserError(f"Training into {out} would replace {given}. Choose another folder.")
