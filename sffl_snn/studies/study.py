"""`study`: from a question's name to tables and figures."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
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
from sffl_snn.studies.charts import draw
from sffl_snn.studies.design import Condition, Design
from sffl_snn.studies.designs import default_recipe, default_settings, make_design
from sffl_snn.studies.designs.sweep import CustomMeasure, Grid
from sffl_snn.studies.execution import Results, Store, measure_all
from sffl_snn.studies.fingerprints import check_unedited, fingerprint
from sffl_snn.studies.measurements import KERNELS_KEPT
from sffl_snn.studies.panels import conclusion
from sffl_snn.studies.style import rendered
from sffl_snn.studies.tables import (
    INTERVAL_SEEDS,
    SEED_COLUMNS,
    as_csv,
    for_reading,
    records,
    summarise,
)
from sffl_snn.studies.tasks import Measurement, Training
from sffl_snn.studies.units import quantities_for

MAX_SEEDS = 100
MANIFEST = ".study.json"  # after the study's name


@dataclass(frozen=True, eq=False)
class Study:
    """What `study` gives. Printed, it is a table of the main measures, with the conclusions."""

    manifest: dict[str, Any]  # what was run, its warnings and its files
    values: pd.DataFrame = field(repr=False)  # one row for each value of each seed
    summary: pd.DataFrame = field(repr=False)  # means over seeds, intervals and differences

    def to_dict(self) -> dict[str, Any]:
        return self.manifest | {"summary": records(self.summary)}

    def __str__(self) -> str:
        manifest = self.manifest
        headline = self.summary[self.summary["measure"].isin(manifest["headline"])]
        table = for_reading(headline, quantities_for(manifest["custom_measures"]))
        lines = [
            manifest["question"],
            table.to_string(index=False),
            f"Scored on {manifest['images']:,} {manifest['split']} images. In brackets are 95% "
            f"intervals, where there are {INTERVAL_SEEDS} seeds or more.",
            *map(printable, manifest["warnings"] + manifest["conclusions"]),
        ]
        return "\n".join(lines)


def study(
    name: str,
    data: Any,
    out: str | Path,
    recipe: RecipeSource | None = None,
    settings: Settings | None = None,
    *,
    kind: Kind | None = None,
    seeds: int = 3,
    grid: Grid | None = None,
    measure: CustomMeasure | None = None,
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

    `grid` maps recipe keys to lists of values, for `sweep` and `noise-level`. For `sweep`,
    `measure(run, data)` gives your own {name: number} in place of the accuracy. `foreign` is data
    of other classes, for `uncertainty`. `losses` are your own, by name, for `rules`. The result has
    the tables `values` and `summary`.
    """
    started = time.perf_counter()
    _check_counts(seeds=seeds, jobs=jobs, limit=limit, validation=validation)
    _check_dictionaries(settings=settings, grid=grid, losses=losses)
    if seeds > MAX_SEEDS:
        raise UserError(f"seeds is {seeds}; the limit is {MAX_SEEDS}.")
    check_unedited()

    settings = {**default_settings(name), **(settings or {})}
    base, data = resolve(recipe or default_recipe(name), settings, data, kind, data_dir)
    store = Store(Path(out).expanduser())
    check_apart(store.path, data)
    if validation is not None:
        data = data.validation(validation)
    data = replace(data, test=first_images(data.test, limit))
    if foreign is not None:
        foreign = _foreign_images(foreign, data, data_dir)
    design = make_design(
        name, base, grid=grid or None, measure=measure, foreign=foreign, losses=losses
    )
    seed_numbers = range(base.seed, base.seed + seeds)
    measurements = list(_measurements(design, base, data, seed_numbers))
    if scheduler is None:  # a cluster's memory and devices are not this machine's
        _check_limits(measurements[: len(design.conditions)], data, device)
    write_atomically(store.path / "networks" / ".keep", b"")  # fail now if it cannot be written

    results = measure_all(
        measurements, data, store, jobs=jobs, scheduler=scheduler, device=device, progress=progress
    )
    values = _values_table(measurements, results)
    if design.custom_measures:
        design = design.showing(list(values["measure"].unique()))
    quantities = quantities_for(design.custom_measures)
    summary = summarise(values, design.references, design.contrasts, quantities)
    captions, conclusions = _write_figures(store.path, name, design, summary)
    manifest = {
        "study": name,
        "question": design.question,
        "data": data.source,
        "split": "test" if validation is None else "validation",
        "images": len(data.test),
        "seeds": list(seed_numbers),
        "recipe": recipe_text(base),
        "headline": list(design.headline),
        "custom_measures": design.custom_measures,
        "warnings": _warnings(measurements, results),
        "conclusions": conclusions,
        "figures": captions,
        "seconds": time.perf_counter() - started,
    }
    summary = summary.drop(columns=SEED_COLUMNS)
    write_atomically(store.path / f"{name}-values.csv", as_csv(values))
    write_atomically(store.path / f"{name}-summary.csv", as_csv(summary))
    write_atomically(store.path / (name + MANIFEST), json.dumps(manifest, indent=1).encode())
    return Study(manifest, values, summary)


def _check_counts(**options: int | None) -> None:
    for option, count in options.items():
        if count is not None:
            check_whole(option, count, 1)


def _check_dictionaries(**options: object) -> None:
    for option, given in options.items():
        if given is not None and not isinstance(given, Mapping):
            raise UserError(f"{option} is {given!r}; it must be a dictionary, by name.")


def _check_limits(measurements: Sequence[Measurement], data: Data, device: str) -> None:
    """Refuse now what would fail only after other networks had been trained."""
    torch_device = make_engine(device=device).device
    for measurement in measurements:
        recipe = measurement.training.recipe.model_copy(update={"test": measurement.test})
        check_limits(recipe, data, torch_device)


def _foreign_images(source: Any, data: Data, data_dir: str | Path) -> np.ndarray:
    """Another data set's test images: as many as `data` has, and in its format."""
    split = load_data(source, data_dir=data_dir, kind=data.format.kind).test
    return as_images(first_images(split, len(data.test)), data.format)


def _measurements(design: Design, base: Recipe, data: Data, seeds: range) -> Iterator[Measurement]:
    trained_on = fingerprint(data.train, data.classes, data.format.kind)
    tested_on = fingerprint(data.test)
    for seed in seeds:
        seeded = load_recipe(base, {"seed": seed})
        for condition in design.conditions:
            yield Measurement(
                condition,
                _training(condition, seeded, trained_on),
                test=load_recipe(seeded, condition.settings).test,
                images=tested_on,
                reusable=not design.custom_measures and condition.loss is None,
            )


def _training(condition: Condition, base: Recipe, images: str) -> Training:
    """The condition's network, which is the same as another's wherever it can be."""

    def plain(settings: Settings) -> Training:
        recipe = load_recipe(base, settings)
        # Of a condition's test settings, only the noise calls for a readout of its own.
        test = base.test.model_copy(update={"noise": recipe.test.noise})
        return Training(recipe.model_copy(update={"test": test}), images)

    training = plain(condition.settings)
    if condition.rates_of is not None:
        target = plain(condition.rates_of)
        if target.blocks_key != training.blocks_key:
            training = replace(training, rates_of=target.recipe)
    if condition.blocks_from is not None:
        start = plain(condition.blocks_from)
        if start.blocks_key != training.blocks_key:
            recipe = load_recipe(training.recipe, KERNELS_KEPT)
            training = replace(training, recipe=recipe, start=start)
    if condition.loss is not None:
        training = replace(training, loss=condition.loss, loss_name=condition.name)
    return training


def _values_table(measurements: Sequence[Measurement], results: Results) -> pd.DataFrame:
    rows = [
        {
            "condition": measurement.condition.name,
            "test": test,
            "level": level,
            "measure": measure,
            "seed": measurement.training.recipe.seed,
            "value": value,
            "network": measurement.training.key,
            **measurement.condition.factors,
        }
        for measurement in measurements
        for test, level, measure, value in results[measurement.key]["rows"]
    ]
    if not rows:
        raise UserError("measure gave no finite number for any network.")
    return pd.DataFrame(rows).astype({"level": float})


def _warnings(measurements: Sequence[Measurement], results: Results) -> list[str]:
    warnings = [
        f"In '{measurement.condition.name}', seed {measurement.training.recipe.seed}: {warning}"
        for measurement in measurements
        for warning in results[measurement.key]["warnings"]
    ]
    return list(dict.fromkeys(warnings))


def _write_figures(
    folder: Path, name: str, design: Design, summary: pd.DataFrame
) -> tuple[dict[str, str], list[str]]:
    """Gives the caption of each PNG file, and the conclusions of all panels."""
    quantities = quantities_for(design.custom_measures)
    captions = {}
    conclusions = []
    for chart in design.charts:
        stem = f"{name}-{chart.name}" if chart.name else name
        figure = draw(chart, summary, quantities)
        for suffix in ("png", "pdf"):
            write_atomically(folder / f"{stem}.{suffix}", rendered(figure, suffix))
        paired = [panel for panel in chart.panels if panel.against]
        sentences = [conclusion(panel, summary, quantities) for panel in paired]
        captions[f"{stem}.png"] = " ".join([chart.caption, *sentences])
        conclusions += sentences
    return captions, conclusions
