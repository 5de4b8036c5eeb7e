"""`train`: from a recipe and data to a run."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from sffl_chip.circuit import Circuit, Encoder
from sffl_chip.errors import UserError
from sffl_chip.graph import Graded, Graph
from sffl_chip.inputs.format import Kind
from sffl_snn.data import DATA_DIR, UNLABELLED, Data, load_data
from sffl_snn.data.splits import stratified_sample
from sffl_snn.engine import EngineName, make_engine
from sffl_snn.learning import ranks
from sffl_snn.learning.local import LocalLoss
from sffl_snn.learning.preparation import fit_encoder, fit_timing
from sffl_snn.learning.stage import Examples
from sffl_snn.model.events import EventNetwork
from sffl_snn.model.network import Network, SpikingNetwork, make_network
from sffl_snn.recipes import Recipe, RecipeSource, Settings, load_recipe
from sffl_snn.runs import folder
from sffl_snn.runs.limits import check_apart, check_lava, check_limits
from sffl_snn.runs.run import Run
from sffl_snn.runs.trainer import Trainer, is_older_checkpoint

_WIRING = "weight", "sources"  # what a block takes over from the run that it starts from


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
    {"noise.membrane": 0.2, "seed": 1}. `data` and `kind` are as `load_data` takes them. With
    `out` the run is checkpointed and saved in that folder; if it holds a run already, `resume` goes
    on with that and `overwrite` replaces it. `start` is a run whose kernels the blocks begin with,
    even if its blocks are of another kind. With `frozen` they stay just as it has them, and only
    the readout is fitted.

    The `engine`, "fused" or "snntorch", runs the blocks on the `device`, "cpu" or "cuda". With
    "lava", the blocks of a plastic recipe learn as Lava processes, and the fused engine does the
    rest. Named data sets are kept under `data_dir`.

    `loss` replaces the recipe's rule with your own. It gets one block's counts, as floats
    [trial, image, channel, y, x], and gives the scalar tensor to minimise.
    """
    if resume and overwrite:
        raise UserError("A run can be resumed or overwritten, but not both.")
    if frozen and start is None:
        raise UserError("Frozen blocks come from another run: give it as start.")
    out = None if out is None else Path(out).expanduser()
    if out and not resume:
        _check_inputs_survive(out, recipe, start)
    executor = make_engine("fused" if engine == "lava" else engine, device)
    recipe, data = resolve(recipe, settings, data, kind, data_dir)
    if loss is not None:
        recipe = load_recipe(recipe, {"learning.rule": "custom"})
    elif recipe.learning.rule == "custom" and recipe.learning.updates:
        raise UserError("learning.rule is 'custom': give its function, as train(..., loss=).")
    if recipe.images is not None and recipe.images < len(data.train):
        data = replace(data, train=data.train.subset(recipe.images, recipe.seed))
    check_limits(recipe, data, executor.device)
    if engine == "lava":
        check_lava(recipe)
    if out:
        check_apart(out, data)
    encoder = fit_encoder(data.train.images, recipe.input, data.format)
    network: Network
    if data.format.kind == "events" and recipe.network.blocks == "spiking":
        network = EventNetwork(recipe, fit_timing(data.train.images, encoder, recipe), executor)
    else:
        network = make_network(recipe, data.shape[1:], executor)
    if start is not None:
        start = start if isinstance(start, Run) else Run.unpack(folder.read(start), executor)
        _copy_kernels(start, network)

    path, fingerprint = None if ranks.rank() else out, data.checksum()
    with folder.claim(path, recipe, resume, overwrite) if path else nullcontext() as saved:
        saved = ranks.from_first(saved)
        if saved and data.format.kind == "events" and is_older_checkpoint(saved):
            raise UserError(
                f"The run in {out} was begun by an earlier release, which read events in another "
                "way. Train it anew with --overwrite, or finish it with that release."
            )
        if saved and saved[0]["data"] != fingerprint:
            raise UserError(f"The run in {out} began on other data, so it cannot resume on this.")
        if saved and "circuit" in saved[0]:  # it has finished already
            return replace(Run.unpack(saved, executor), test_split=data.test)

        def save(checkpoint: folder.Saved) -> None:
            if path:
                folder.save_checkpoint(path, checkpoint, recipe, fingerprint)

        trainer = Trainer(network, *_examples(recipe, data, encoder), loss, engine == "lava")
        if frozen and start:
            trainer.keep_blocks(start.network, start.metrics, start.warnings)
        trainer.run(saved, save, progress)
        outputs, readout = trainer.rounded_readout()
        graph = Graph(Graded(data.shape[1:]), (), outputs)
        if isinstance(network, SpikingNetwork):
            graph = Graph(network.input, network.layers(), outputs)
        trained = Circuit(encoder, graph, readout, data.classes, network.steps, seen=data.seen())
        weights = folder.arrays_under("network", network.state_dict())
        records = trainer.metrics, trainer.warnings, data.source
        run = Run(recipe, trained, executor, weights, *records, fitted_noise=recipe.test_noise)
        if path:
            folder.save(path, run.pack(), fingerprint)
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
        frames, asked = data.shape[0], recipe.to_settings()
        keys = asked.keys() & {"network.steps", "test.steps"}
        recipe = load_recipe(recipe, {key: -(-asked[key] // frames) * frames for key in keys})
    return recipe, data


def _check_inputs_survive(out: Path, recipe: RecipeSource, start: Run | str | Path | None) -> None:
    for given, written in ((recipe, out / folder.RECIPE), (start, out)):
        if (
            isinstance(given, str | Path)
            and Path(given).expanduser().resolve() == written.resolve()
        ):
            raise UserError(f"Training into {out} would replace {given}. Choose another folder.")


def _examples(recipe: Recipe, data: Data, encoder: Encoder) -> tuple[Examples, Examples]:
    """All the training images, and those whose labels may be used."""
    images, labels, classes = data.train.images, data.train.labels, len(data.classes)
    known = np.flatnonzero(labels != UNLABELLED)
    if recipe.readout.labels is not None:
        known = known[stratified_sample(labels[known], recipe.readout.labels, recipe.seed)]
    everything = Examples(images, labels, classes, encoder)
    if len(known) == len(labels):
        return everything, everything
    return everything, Examples(images[known], labels[known], classes, encoder)


def _copy_kernels(source: Run, network: Network) -> None:
    theirs, ours = (
        {name: part for name, part in each.state_dict().items() if name.endswith(_WIRING)}
        for each in (source.network, network)
    )
    for name in ours.keys() | theirs.keys():
        given, needed = (
            f"{name} of shape {tuple(each[name].shape)}" if name in each else f"no {name}"
            for each in (theirs, ours)
        )
        if given != needed:
            raise UserError(
                f"The run to start from has {given}, but the recipe needs {needed}. "
                "Use the same network.channels, network.kernel, network.separable, "
                "network.group_size and network.fan_in, and for events the same input.delays."
            )
    network.load_state_dict(theirs, strict=False)
