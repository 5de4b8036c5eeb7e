"""The options that commands share, and how they print."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from sffl_chip.text import printable

DATA_HELP = "sample, mnist, fashion-mnist, cifar10, cifar100, or a folder, .npz or CSV of your own."
DEFAULT_DATA_DIR = Path("~/.cache/sffl-snn")

Network = Annotated[Path, Argument(metavar="RUN|FILE", help="A run's folder, or a circuit file.")]
Data = Annotated[str, Option(help=DATA_HELP)]
OptionalData = Annotated[str | None, Option(help=f"{DATA_HELP} By default, the run's.")]
Kind = Annotated[
    Literal["images", "events"] | None, Option(help="What the data is, where it could be either.")
]
DataDir = Annotated[Path, Option(help="Where named data sets are downloaded to.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Of the noise.")]
Limit = Annotated[int | None, Option(min=1, help="Use this many test images, of every class.")]
Trials = Annotated[int | None, Option(help="Give each image exactly so many noisy windows.")]
Engine = Annotated[Literal["fused", "snntorch"], Option(help="Both give the same spikes.")]
Device = Annotated[str, Option(help="cpu or cuda.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def settings(assignments: list[str] | None, seed: int | None = None) -> dict[str, Any]:
    from sffl_snn.recipes import parse_settings

    return parse_settings(assignments or []) | ({} if seed is None else {"seed": seed})


def emit(as_json: bool, figures: dict[str, Any], *lines: str | tuple[object, ...]) -> None:
    """A line that is a tuple has tabs between its fields. A difference in Lava exits with 1."""
    figures = {key: value for key, value in figures.items() if value or key != "noise_warning"}
    rows = (line if isinstance(line, tuple) else [line] for line in lines)
    print(json.dumps(figures) if as_json else "\n".join("\t".join(map(printable, r)) for r in rows))
    if figures.get("first_difference"):
        raise Exit(1)


def accuracy_lines(figures: dict[str, Any]) -> list[str]:
    seen = figures["seen_in_training"]
    copies = f", of which {seen:,} are also training images" if seen else ""
    lowest = sorted(figures["recall"].items(), key=lambda entry: entry[1])[:3]
    return [
        f"Accuracy {figures['accuracy']:.2%} on {figures['images']:,} test images{copies} "
        f"({figures['images_per_second']:,.1f} images/s)",
        f"Balanced accuracy {figures['balanced_accuracy']:.2%}; lowest recall: "
        + ", ".join(f"{name} {recall:.1%}" for name, recall in lowest),
        *cost_lines(figures),
    ]


def cost_lines(figures: dict[str, Any]) -> list[str]:
    """If spikes were counted."""
    if "estimated_microjoules_per_image" not in figures:
        return []
    return [
        f"An input takes {figures['trials_per_image']:.2f} trials, "
        f"{figures['input_macs_per_image']:,.0f} input MACs, "
        f"{figures['synaptic_events_per_image']:,.0f} synaptic events and "
        f"{figures['neuron_updates_per_image']:,.0f} neuron updates: an estimated "
        f"{figures['estimated_microjoules_per_image']:,.1f} µJ on Loihi 1"
    ]


def verification_lines(figures: dict[str, Any]) -> list[str]:
    line = (
        f"Lava against the fused engine: {figures['spikes_differing']:,} of "
        f"{figures['spikes_compared']:,} spikes and {figures['scores_differing']:,} scores differ"
    )
    first = figures["first_difference"]
    return [line, f"First difference: {first}"] if first else [line]
