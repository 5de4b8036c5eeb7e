"""Commands that run an experiment over seeds, or write up a run or a study."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sffl_snn
from sffl_snn.cli import options
from sffl_snn.cli.options import DEFAULT_DATA_DIR, emit

NAMES = (
    "sensor, noise-level, noise-source, budget, robustness, adaptation, uncertainty, correlations, "
    "rules, sweep or paper."
)


def study(
    name: Annotated[str, Argument(help=NAMES)],
    data: options.Data,
    out: Annotated[Path, Option(help="A folder, which studies can share. Work in it is reused.")],
    recipe: Annotated[str | None, Option(help="A name or file. Most studies take demo.")] = None,
    kind: options.Kind = None,
    seeds: Annotated[int, Option(help="How many seeds.")] = 3,
    seed: Annotated[int | None, Option(help="The first seed.")] = None,
    assignments: options.Assignments = None,
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=[VALUES]", help="For sweep, repeatable; or one for noise-level."),
    ] = None,
    foreign: Annotated[str | None, Option(help="For uncertainty: data of other classes.")] = None,
    validation: Annotated[int | None, Option(help="Score on N held-out training images.")] = None,
    limit: options.Limit = None,
    jobs: Annotated[int, Option(help="Processes that train side by side.")] = 1,
    scheduler: Annotated[str | None, Option(help="The address of a Dask cluster.")] = None,
    device: options.Device = "cpu",
    data_dir: options.DataDir = DEFAULT_DATA_DIR,
    as_json: options.Json = False,
) -> None:
    """Answer a question about noise, over seeds and with controls, in tables and figures."""
    result = sffl_snn.study(
        name,
        data,
        out,
        recipe,
        options.settings(assignments, seed),
        kind=kind,
        seeds=seeds,
        grid=options.settings(grid),
        foreign=foreign,
        validation=validation,
        limit=limit,
        jobs=jobs,
        scheduler=scheduler,
        device=device,
        data_dir=data_dir,
    )
    emit(as_json, result.to_dict(), *str(result).split("\n"), f"Saved tables and figures in {out}")


def report(
    path: Annotated[Path, Argument(metavar="RUN|DIR", help="A run's folder, or a study's.")],
    out: Annotated[Path | None, Option(help="By default, report.html in that folder.")] = None,
    data: options.OptionalData = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    data_dir: options.DataDir = DEFAULT_DATA_DIR,
    as_json: options.Json = False,
) -> None:
    """Write one self-contained HTML page about a run, or about the studies in a folder."""
    page = sffl_snn.report(path, out, data=data, limit=limit, seed=seed, data_dir=data_dir)
    emit(as_json, {"file": str(page)}, f"Saved {page}")
