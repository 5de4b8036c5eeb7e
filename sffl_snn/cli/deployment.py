"""Commands that take a network to Lava, or to a chip's budget."""

import logging
import textwrap
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import sffl_snn
from sffl_chip.errors import UserError
from sffl_snn.cli import options
from sffl_snn.cli.options import DEFAULT_DATA_DIR, accuracy_lines, emit, verification_lines


def export(
    run: options.Network,
    out: Annotated[Path, Option(help="The file to write.")],
    kind: Annotated[Literal["circuit", "nir"], Option("--format")] = "circuit",
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Write a run's integer network as one file. --set changes test.* settings."""
    loaded = sffl_snn.load(run).with_settings(options.settings(assignments))
    figures = {"file": str(out), "format": kind, "noise_warning": loaded.noise_warning}
    if kind == "nir":
        from sffl_snn.interop.nir import export_nir

        export_nir(loaded.circuit, out)
        loaded.warn_of_noise()
    else:
        loaded.export(out)
    emit(as_json, figures, f"Saved {out}.")


def simulate(
    network: options.Network,
    data: options.Data,
    limit: options.Limit = None,
    trials: options.Trials = None,
    stock: Annotated[bool, Option("--stock", help="Only Lava's own process models: slow.")] = False,
    verify: Annotated[bool, Option("--verify", help="Compare every spike and score.")] = False,
    seed: options.Seed = 0,
    data_dir: options.DataDir = DEFAULT_DATA_DIR,
    as_json: options.Json = False,
) -> None:
    """Run a circuit in Lava's simulator. Exits with 1 if --verify finds a difference."""
    figures = sffl_snn.simulate(
        sffl_snn.load(network).circuit,
        data,
        limit=limit,
        trials=trials,
        seed=seed,
        stock=stock,
        verify=verify,
        data_dir=data_dir,
    ).to_dict()
    emit(as_json, figures, *accuracy_lines(figures), *verification_lines(figures) if verify else [])


def inspect(
    network: options.Network,
    data: options.OptionalData = None,
    chip: Annotated[Path | None, Option(help="Your own chip's profile, as TOML.")] = None,
    background: Annotated[
        Path | None, Option(help="Sound or events with none of the classes, to cost a detector on.")
    ] = None,
    limit: options.Limit = 200,
    seed: options.Seed = 0,
    data_dir: options.DataDir = DEFAULT_DATA_DIR,
    as_json: options.Json = False,
) -> None:
    """Show each layer's size and activity, and estimate whether the network fits a chip."""
    from sffl_chip.budget import LOIHI_1, LOIHI_2, estimate, load_chip
    from sffl_chip.budget.background import background_cost
    from sffl_chip.budget.summary import TEXT_WIDTH
    from sffl_chip.circuit.detection import can_detect

    chips = [LOIHI_1, LOIHI_2, *([load_chip(chip)] if chip else [])]
    loaded = sffl_snn.load(network)
    meter = None
    try:
        meter = loaded.evaluate(
            data, limit=limit, seed=seed, data_dir=data_dir, progress=False
        ).meter
    except UserError as error:
        if data is not None:
            raise
        if network.is_dir():
            logging.getLogger("sffl_snn").warning("Spikes are not counted. %s", error)
    budget = estimate(loaded.circuit, chips, meter.activity if meter else None)
    figures = budget.to_dict()
    lines = str(budget).split("\n")
    if background or can_detect(loaded.circuit):
        cost = background_cost(loaded.circuit, loaded.executor, background, seed)
        figures["background"] = cost.to_dict()
        lines += ["", *textwrap.wrap(str(cost), TEXT_WIDTH)]
    emit(as_json, figures, *lines)
