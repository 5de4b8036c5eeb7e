"""`study`: from a question's name to tables and figures."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from sffl_chip.errors import UserError
from sffl_chip.inputs.format import Kind
from sffl_chip.storage import write_atomically
from sffl_chip.text import printable
from sffl_snn.analysis.arrays import check_whole
from sffl_snn.data import DATA_DIR, Data, as_images, load_data
from sffl_snn.engine import make_engine
from sffl_snn.inference.inputs import first_images
from sffl_snn.learning.local import LocalLoss
from sffl_snn.recipes import Recipe, RecipeSource, Settings, load_recipe, recipe_text
from sffl_snn.runs.limits import check_apart, check_limits
from sffl_snn.runs.training import resolve
from sffl_snn.studies.cells import Cell, Training
from sffl_snn.studies.charts import draw
from sffl_snn.studies.design import Condition, Design
from sffl_snn.studies.designs import make_design
from sffl_snn.studies.execution import Store, run_cells
from sffl_snn.studies.fingerprints import check_unedited, fingerprint
from sffl_snn.studies.measurements import UNTRAINED
from sffl_snn.studies.points import conclusion
from sffl_snn.studies.style import rendered
from sffl_snn.studies.tables import EACH, INTERVAL_SEEDS, as_csv, for_reading, records, summarise

MAX_SEEDS = 100
MANIFEST = ".study.json"  # after the study's name


@dataclass(frozen=True, eq=False)
class Study:
    manifest: dict[str, Any]  # what was run, its warnings and its files
    values: pd.DataFrame = field(repr=False)  # one row for each value of each seed
    summary: pd.DataFrame = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return self.manifest | {"summary": records(self.summary)}

    def __str__(self) -> str:
        about = self.manifest
        table = for_reading(self.summary[self.summary["measure"].isin(about["headline"])])
        lines = [
            about["question"],
            table.to_string(index=False),
            f"Scored on {about['images']:,} {about['split']} images. In brackets are 95% "
            f"intervals, where there are {INTERVAL_SEEDS} seeds or more.",
        ]
        return "\n".join([*lines, *map(printable, about["warnings"] + about["conclusions"])])


def study(
    name: str,
    data: Any,
    out: str | Path,
    recipe: RecipeSource | None = None,
    settings: Settings | None = None,
    *,
    kind: Kind | None = None,
    seeds: int = 3,
    grid: Mapping[str, Sequence[Any]] | None = None,
    foreign: Any = None,
    losses: Mapping[str, LocalLoss] | None = None,
    validation: int | None = None,
    limit: int | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    device: str = "cpu",
    data_dir: str | Path = DATA_DIR,
    progress: bool = True,
) -> Study:
    """Run a study in the folder `out`, without repeating what it already holds: docs/studies.md.

    `data`, `kind`, `recipe`, `settings` and `device` are as `train` takes them. By default the
    recipe is `demo`; for the study `paper` it is `paper-spiking`, and for `adaptation`, `plastic`.
    Each condition is trained with so many `seeds`, which count up from the recipe's. So many
    `validation` images of the training split replace the test images, of which `limit` are used.
    `jobs` processes train side by side, or the Dask cluster at the address `scheduler` does.

    `grid` maps recipe keys to lists of values, for `sweep` and `noise-level`. `foreign` is data of
    other classes, for `uncertainty`. `losses` are your own, by name, for `rules`. The result has
    the tables `values` and `summary`.
    """
    wholes = {"seeds": seeds, "jobs": jobs, "limit": limit, "validation": validation}
    for option, value in wholes.items():
        if value is not None:
            check_whole(option, value, 1)
    for option, given in {"settings": settings, "grid": grid, "losses": losses}.items():
        if not isinstance(given or {}, Mapping):
            raise UserError(f"{option} is {given!r}; it must be a dictionary, by name.")
    if seeds > MAX_SEEDS:
        raise UserError(f"seeds is {seeds}; the limit is {MAX_SEEDS}.")
    check_unedited()
    recipe = recipe or {"paper": "paper-spiking", "adaptation": "plastic"}.get(name, "demo")
    if name not in ("sweep", "rules"):  # there, trials are to differ in their noise alone
        settings = {"test.looks": False, **(settings or {})}
    if name == "paper":
        settings = {"learning.rule": "ed", **(settings or {})}
    started, store = time.perf_counter(), Store(Path(out).expanduser())
    base, data = resolve(recipe, settings, data, kind, data_dir)
    check_apart(store.path, data)
    data = data if validation is None else data.validation(validation)
    data = replace(data, test=first_images(data.test, limit))
    if foreign is not None:
        others = load_data(foreign, data_dir=data_dir, kind=data.format.kind).test
        foreign = as_images(first_images(others, len(data.test)), data.format)
    design = make_design(name, base, grid=grid or None, foreign=foreign, losses=losses)
    numbers = range(base.seed, base.seed + seeds)
    cells = list(_cells(design, base, data, numbers))
    if scheduler is None:  # a cluster's memory and devices are not this machine's
        where = make_engine(device=device).device
        for cell in cells[: len(design.conditions)]:
            check_limits(cell.training.recipe.model_copy(update={"test": cell.test}), data, where)
    write_atomically(store.path / "networks" / ".keep", b"")  # fail now if it cannot be written

    run_cells(cells, data, store, jobs=jobs, scheduler=scheduler, device=device, progress=progress)
    values, warnings = _gather(cells, store)
    summary = summarise(values, design.references, design.contrasts)
    files: dict[str, bytes] = {}
    captions, conclusions = {}, []
    for chart in design.charts:
        figure, stem = draw(chart, summary), f"{name}-{chart.name}".rstrip("-")
        files |= {f"{stem}.{kind}": rendered(figure, kind) for kind in ("png", "pdf")}
        own = [conclusion(panel, summary) for panel in chart.panels if panel.against]
        captions[f"{stem}.png"] = " ".join([chart.caption, *own])
        conclusions += own
    manifest = {
        "study": name,
        "question": design.question,
        "data": data.source,
        "split": "test" if validation is None else "validation",
        "images": len(data.test),
        "seeds": list(numbers),
        "recipe": recipe_text(base),
        "headline": list(design.headline),
        "warnings": warnings,
        "conclusions": conclusions,
        "figures": captions,
        "seconds": time.perf_counter() - started,
    }
    summary = summary.drop(columns=EACH)
    files |= {f"{name}-values.csv": as_csv(values), f"{name}-summary.csv": as_csv(summary)}
    files[name + MANIFEST] = json.dumps(manifest, indent=1).encode()
    for file, content in files.items():
        write_atomically(store.path / file, content)
    return Study(manifest, values, summary)


def _cells(design: Design, base: Recipe, data: Data, seeds: range) -> Iterator[Cell]:
    trained_on = fingerprint(data.train, data.classes, data.format.kind)
    tested_on = fingerprint(data.test)
    for seed in seeds:
        seeded = load_recipe(base, {"seed": seed})
        for condition in design.conditions:
            test = load_recipe(seeded, condition.settings).test
            yield Cell(condition, _training(condition, seeded, trained_on), test, tested_on)


def _training(condition: Condition, base: Recipe, images: str) -> Training:
    recipe = load_recipe(base, condition.settings)
    if condition.blocks_from is not None:
        start = Training(load_recipe(base, condition.blocks_from), images)
        if start.blocks != Training(recipe, images).blocks:
            return Training(load_recipe(recipe, UNTRAINED), images, start)
    # Without noise, a network has settings that are tuned for it.
    matched = condition.matched and recipe.noise.scale and recipe.noise != base.noise
    return Training(recipe, images, None, base if matched else None, condition.loss)


def _gather(cells: Sequence[Cell], store: Store) -> tuple[pd.DataFrame, list[str]]:
    rows, warnings = [], []
    for cell in cells:
        condition, seed, result = cell.condition, cell.training.recipe.seed, store.result(cell)
        for test, level, measure, value in result["rows"]:
            rows.append(
                {"condition": condition.name, "test": test, "level": level, "measure": measure}
                | {"seed": seed, "value": value, "network": cell.training.key, **condition.factors}
            )
        warnings += [f"In '{condition.name}', seed {seed}: {each}" for each in result["warnings"]]
    return pd.DataFrame(rows).astype({"level": float}), list(dict.fromkeys(warnings))
