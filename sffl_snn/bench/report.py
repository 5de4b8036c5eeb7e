"""One network's figures as ratios, and as lines of text."""

from itertools import product

from sffl_snn.bench.inference import EAGER, FUSED, ONE_THREAD, OUR_MODULES, PEERS, RUNTIMES
from sffl_snn.bench.lava import OUR_LAVA, STOCK_LAVA
from sffl_snn.bench.training import LEARNERS, OUR_RULE, TRAINING_STEPS, label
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
    "peer_batch": lambda value: f"at batch {value}",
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
    "kernels": lambda value: f"{value} kernels",
    "rate_error": lambda value: f"rates within {value:.1%}",
    "sums_compared": lambda value: f"{value} sums equal",
}


def ratios(results: Figures) -> dict[str, float]:
    """Those for which both sides were measured. Except for times, above 1 we are faster."""

    def figure(part: str, name: str, key: str = "images_per_second") -> float:
        return results.get(part, {}).get(name, {}).get(key, 0)

    def fastest(*names: str) -> float:
        return max(figure("inference", name) for name in names)

    ours = fastest(FUSED)
    pairs = {
        "inference against snnTorch": (ours, fastest(EAGER)),
        "inference against the fastest peer": (ours, fastest(*PEERS)),
        "inference against the faster int8 runtime": (ours, fastest(*RUNTIMES)),
        "inference against our snnTorch engine": (ours, fastest(OUR_MODULES)),
        "all threads against one": (ours, fastest(ONE_THREAD)),
        "our Lava models against the fused engine": (figure("lava", OUR_LAVA), ours),
        "our Lava models against stock": (figure("lava", OUR_LAVA), figure("lava", STOCK_LAVA)),
    }
    for steps, learner in product(TRAINING_STEPS, list(LEARNERS)[1:]):
        theirs = label(learner, steps)
        sides = figure("training", label(OUR_RULE, steps)), figure("training", theirs)
        pairs[f"training against {theirs}"] = sides
    for name in results.get("tutorial", ()):
        sides = figure("tutorial", name, "peer_seconds"), figure("tutorial", name, "seconds")
        pairs["times sooner than snnTorch's tutorial"] = sides
    for name in results.get("converted", ()):
        sides = figure("converted", name), figure("converted", name, "peer_images_per_second")
        pairs[f"converted {name} against its own library"] = sides
    for name in list(MULTIPLES)[1:]:
        sides = figure("scaling", name, "seconds"), figure("scaling", USUAL, "seconds")
        pairs[f"time at {name}"] = sides
    return {name: above / below for name, (above, below) in pairs.items() if above and below}


def ratio_lines(values: dict[str, float]) -> list[str]:
    return [f"{'ratio':10} {name:52} {value:8.2f}" for name, value in values.items()]


def describe(part: str, name: str, figures: Figures) -> str:
    """One measurement as a line."""
    if "failure" in figures:
        return f"{part:10} {name:34} not measured: {figures['failure']}"
    known = [text(figures[key]) for key, text in _FORMATS.items() if key in figures]
    return f"{part:10} {name:34} {', '.join(known)}"


def describe_network(figures: Figures) -> str:
    return (
        f"{'/'.join(map(str, figures['channels']))} channels, {figures['steps']} steps × "
        f"{figures['trials']} trials; outputs fire at "
        f"{'/'.join(f'{rate:.1%}' for rate in figures['output_rates'])} of the steps; "
        f"{figures['events_per_image'] / 1e6:,.1f} M synaptic events an image"
    )
