"""The whole path on the bundled sample: train with both controls, export, run in Lava, draw."""

import time
from pathlib import Path
from typing import Any

from sffl_chip.errors import UserError
from sffl_chip.lava import LavaMissing
from sffl_chip.storage import write_atomically
from sffl_snn.data import Data, load_data
from sffl_snn.inference.simulation import simulate
from sffl_snn.recipes import load_recipe
from sffl_snn.runs.folder import METRICS, RECIPE, latest
from sffl_snn.runs.training import train
from sffl_snn.studies.measurements import UNTRAINED
from sffl_snn.studies.run_figure import learning_figure
from sffl_snn.studies.style import rendered

LAVA_IMAGES = 100
_NETWORKS = {
    "accuracy": "Blocks trained\nwith noise",
    "no_noise_accuracy": "Control:\nno noise",
    "untrained_accuracy": "Control:\nuntrained blocks",
}


def run_demo(out: Path, seed: int = 0) -> dict[str, Any]:
    started, data, settings = time.perf_counter(), load_data("sample"), {"seed": seed}
    out = out.expanduser()
    if _holds_another_run(out, data):
        raise UserError(
            f"{out} already holds a run, and not this release's demo. Remove it, or choose another "
            "folder with --out."
        )
    run = train("demo", data, out, settings, overwrite=True)
    figures = run.evaluate(seed=seed).to_dict()
    untrained, quiet = (
        train("demo", data, None, settings | control) for control in (UNTRAINED, {"noise.scale": 0})
    )
    figures["untrained_accuracy"] = untrained.evaluate(seed=seed, progress=False).accuracy
    figures["no_noise_accuracy"] = quiet.evaluate(seed=seed, progress=False).accuracy

    circuit, picture = out / "demo.circuit", out / "demo.png"
    run.export(circuit)
    accuracies = {name: figures[key] for key, name in _NETWORKS.items()}
    figure = learning_figure(run, untrained, accuracies, data.test.images[0])
    write_atomically(picture, rendered(figure, "png"))
    try:
        lava = simulate(circuit, data.test, limit=LAVA_IMAGES, seed=seed, verify=True).to_dict()
        figures = lava | figures | {"lava_images": lava["images"]}
    except LavaMissing as error:
        figures["lava_missing"] = str(error)
    seconds = time.perf_counter() - started
    return figures | {"seconds": seconds, "circuit": str(circuit), "figure": str(picture)}


def _holds_another_run(out: Path, data: Data) -> bool:
    """An earlier demo may be replaced, but no other run."""
    saved = latest(out)
    if not (out / RECIPE).exists():
        return saved is not None or (out / METRICS).exists()
    same_recipe = load_recipe(out / RECIPE, {"seed": 0}) == load_recipe("demo")
    return not same_recipe or (saved is not None and saved[0]["data"] != data.checksum())
