"""One self-contained HTML page for a run, or for the studies in a folder."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from sffl_chip.budget import LOIHI_1, LOIHI_2, estimate
from sffl_chip.circuit import Result
from sffl_chip.errors import UserError
from sffl_chip.storage import write_atomically
from sffl_chip.text import printable
from sffl_snn.data import DATA_DIR
from sffl_snn.engine import make_engine
from sffl_snn.recipes import recipe_text
from sffl_snn.runs import folder
from sffl_snn.runs.run import Run
from sffl_snn.studies.run_figure import confusion_figure, run_figure
from sffl_snn.studies.study import MANIFEST
from sffl_snn.studies.style import rendered
from sffl_snn.studies.tables import for_reading, from_csv
from sffl_snn.studies.units import quantities_for

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("sffl_snn.studies", "pages"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_PAGES.filters["embedded"] = lambda png: "data:image/png;base64," + base64.b64encode(png).decode()


def report(
    path: str | Path,
    out: str | Path | None = None,
    *,
    data: Any = None,
    limit: int | None = None,
    seed: int = 0,
    data_dir: str | Path = DATA_DIR,
    progress: bool = True,
) -> Path:
    """Write one HTML page about the run or the studies in the folder `path`, and give its path.

    The page is `out`, by default report.html in that folder. A run is tested on `data`, or on its
    own if that is still there; `limit`, `seed` and `data_dir` are as `Run.evaluate` takes them.
    """
    path = Path(path).expanduser()
    out = path / "report.html" if out is None else Path(out).expanduser()
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The report cannot be written to {out}: its name must end in .html.")
    if (path / folder.WEIGHTS).exists() or (path / folder.RECIPE).exists():
        page = "run.html"
        content = _run_page(path, data, limit, seed, data_dir, progress)
    elif manifests := sorted(path.glob(f"*{MANIFEST}")):
        page = "studies.html"
        content = {"studies": [_study_section(manifest) for manifest in manifests]}
    else:
        raise UserError(f"{path} holds neither a run nor a finished study.")
    text = _PAGES.get_template(page).render(title=path.resolve().name, **content)
    write_atomically(out, text.encode())
    return out


def _run_page(
    path: Path, data: Any, limit: int | None, seed: int, data_dir: str | Path, progress: bool
) -> dict[str, Any]:
    """What the template needs. Without test images, the page has only what needs none."""
    run = Run.unpack(folder.read(path), make_engine())
    content: dict[str, Any] = {"run": run, "recipe": recipe_text(run.recipe)}
    content |= {"figures": None, "budget": None}
    image = None
    activity = None
    try:
        split = run.test_images(data, data_dir)
    except UserError as error:
        if data is not None:
            raise
        content["untested"] = str(error)
    else:
        result = run.evaluate(split, limit=limit, seed=seed, progress=progress)
        content["figures"] = result.to_dict()
        content["classes"] = _by_class(result)
        content["confusion"] = rendered(confusion_figure(result.confusion, run.classes), "png")
        image = split.images[0]
        activity = result.meter.activity if result.meter else None
    if run.executor.counts_spikes:
        content["budget"] = estimate(run.circuit, [LOIHI_1, LOIHI_2], activity)
    content["picture"] = rendered(run_figure(run, image), "png")
    return content


def _by_class(result: Result) -> pd.DataFrame:
    confusion = result.confusion
    mistakes = confusion - np.diag(confusion.diagonal())
    recall = result.recall
    rows = []
    for label, name in enumerate(result.classes):
        commonest_mistake = result.classes[mistakes[label].argmax()]
        rows.append(
            {
                "number": label + 1,
                "class": name,
                "images": confusion[label].sum(),
                "recall (%)": f"{100 * recall[name]:.1f}" if name in recall else "",
                "most often taken for": commonest_mistake if mistakes[label].any() else "",
            }
        )
    return pd.DataFrame(rows)


def _study_section(manifest: Path) -> dict[str, Any]:
    name = manifest.name.removesuffix(MANIFEST)
    try:
        about = json.loads(manifest.read_bytes())
        summary = from_csv(manifest.with_name(f"{name}-summary.csv"))
        pictures = [
            (manifest.with_name(file).read_bytes(), caption)
            for file, caption in about["figures"].items()
        ]
        headline = summary["measure"].isin(about["headline"])
        quantities = quantities_for(about.get("custom_measures", False))
        tables = [for_reading(part, quantities) for part in (summary[headline], summary[~headline])]
    except (OSError, ValueError, KeyError) as error:
        raise UserError(
            f"A file of the study {name} in {manifest.parent} is missing or altered ({error}). "
            "Run the study again: finished cells are not repeated."
        ) from error
    return about | {"pictures": pictures, "tables": tables}
