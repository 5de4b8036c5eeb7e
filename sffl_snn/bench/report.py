"""One network's figures as ratios, and as lines of text."""

from sffl_snn.bench.inference import EAGER, FUSED, ONE_THREAD, OUR_MODULES, PEERS
from sffl_snn.bench.lava import OUR_LAVA, STOCK_LAVA
from sffl_snn.bench.training import LEARNERS, OUR_RULE
from sffl_snn.bench.workload import Figures

USUAL = "usual size"
MULTIPLES = {  # of the images, steps and trials
    USUAL: (1, 1, 1),
    "10× images": (10, 1, 1),
    "10× steps": (1, 10, 1),
    "10× trials": (1, 1, 10),
}

_FORMATS = {
    "images_per_second": lambda value: f"{value:10,.{1 if value >= 10 else 3}f} images/s",
    "peer_images_per_second": lambda value: f"its own library {value:,.0f} images/s",
    "same_class": lambda value: f"the same class for {value:.1%}",
    "seconds": lambda value: f"{value:10.3f} s",
    "accuracy": lambda value: f"to {value:.2%}",
    "training_images": lambda value: f"from {value:,} images",
    "peer_seconds": lambda value: f"snnTorch {value:.0f} s",
    "peer_accuracy": lambda value: f"to {value:.2%}",
    "peer_updates": lambda value: f"in {value} updates",
    "events_per_second": lambda value: f"{value / 1e9:8,.3f} G events/s",
    "peak_bytes": lambda value: f"peak {value / 1e6:6,.0f} MB",
    "batch": lambda value: f"batch {value}",
    "window": lambda value: f"{value} step(s)",
    "kernels": lambda value: f"{value} kernels",
    "rate_error": lambda value: f"rates within {value:.1%}",
}


def ratios(results: Figures) -> dict[str, float]:
    """Those for which both sides were measured."""

    def figure(part: str, label: str, key: str = "images_per_second") -> float:
        return results.get(part, {}).get(label, {}).get(key, 0)

    ours, alone = figure("inference", FUSED), figure("inference", ONE_THREAD)
    pairs = {
        "inference against snnTorch": (ours, figure("inference", EAGER)),
        "inference against the fastest peer": (ours, max(figure("inference", p) for p in PEERS)),
        "inference against our snnTorch engine": (ours, figure("inference", OUR_MODULES)),
        "all threads against one": (ours, alone),
        "our Lava models against the fused engine": (figure("lava", OUR_LAVA), ours),
        "our Lava models against stock": (figure("lava", OUR_LAVA), figure("lava", STOCK_LAVA)),
    }
    for learner in list(LEARNERS)[1:]:
        sides = figure("training", OUR_RULE), figure("training", learner)
        pairs[f"training against {learner}"] = sides
    for label in results.get("tutorial", ()):
        sides = figure("tutorial", label, "peer_seconds"), figure("tutorial", label, "seconds")
        pairs["times sooner than snnTorch's tutorial"] = sides
    for label in results.get("converted", ()):
        sides = figure("converted", label), figure("converted", label, "peer_images_per_second")
        pairs[f"converted {label} against its own library"] = sides
    for label in list(MULTIPLES)[1:]:
        sides = figure("scaling", label, "seconds"), figure("scaling", USUAL, "seconds")
        pairs[f"time at {label}"] = sides
    return {name: above / below for name, (above, below) in pairs.items() if above and below}


def ratio_lines(values: dict[str, float]) -> list[str]:
    return [f"{'ratio':10} {name:44} {value:8.2f}" for name, value in values.items()]


def describe(part: str, label: str, figures: Figures) -> str:
    known = [text(figures[key]) for key, text in _FORMATS.items() if key in figures]
    failure = figures.get("failure")
    return f"{part:10} {label:26} {f'not measured: {failure}' if failure else ', '.join(known)}"


def describe_network(figures: Figures) -> str:
    return (
        f"{'/'.join(map(str, figures['channels']))} channels, {figures['steps']} steps × "
        f"{figures['trials']} trials; outputs fire at "
        f"{'/'.join(f'{rate:.1%}' for rate in figures['output_rates'])} of the steps; "
        f"{figures['events_per_image'] / 1e6:,.1f} M synaptic events an image"
    )
