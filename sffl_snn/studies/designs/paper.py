"""The eight findings of Zhu et al. (arXiv:2505.16649), tested on spiking blocks."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from sffl_snn.analysis import kernel_orthogonality
from sffl_snn.data import Data
from sffl_snn.recipes import Recipe, Settings
from sffl_snn.recipes.schema import of_block
from sffl_snn.runs.run import Run
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.designs.correlations import SCORES, TRIALS, fitted_on_trials
from sffl_snn.studies.designs.representation import TERMS, measure_blocks
from sffl_snn.studies.measurements import QUIET, UNTRAINED, evaluate
from sffl_snn.studies.run_figure import first_kernels

ALPHAS = {f"α = {alpha}": alpha for alpha in (0, 0.25, 0.5, 0.75, 1)}
DEPTHS = {f"depth {depth}": depth for depth in range(1, 6)}
READOUTS = ("every", "last")  # which blocks the readout takes
SAMPLING = ("grouped by label", "one trial to learn", "blocks learn without noise", "no noise")
BACKPROP = {"learning.rule": "backprop"}


def design(recipe: Recipe) -> Design:
    conditions = []

    def add(
        name: str, settings: Settings, blocks_from: Settings | None = None, **factors: Any
    ) -> None:
        """A network with each of the readouts."""
        for read in READOUTS:
            with_readout = {**settings, "readout.blocks": read}
            conditions.append(Condition(name, measure, with_readout, blocks_from, factors=factors))

    baselines: dict[str, Settings] = {"default": {}, "untrained": UNTRAINED, "backprop": BACKPROP}
    for name, settings in baselines.items():
        add(name, settings)
        conditions.append(Condition(name, measure_blocks, settings))
    for name, alpha in ALPHAS.items():
        add(name, {"learning.alpha": alpha}, alpha=alpha)
    for symbol, score in SCORES.items():
        for read in READOUTS:
            settings = fitted_on_trials(score) | {"readout.blocks": read}
            conditions.append(Condition(symbol, measure_score, settings))

    add("grouped by label", {"learning.group_by_label": True})
    add("one trial to learn", {"learning.trials": 1})
    add("blocks learn without noise", {}, blocks_from=QUIET)
    add("no noise", QUIET)

    last_k = of_block(recipe.learning.projection, len(recipe.network.channels) - 1)
    projections = {f"fixed k = {last_k}": last_k, "random k": "random", "no projection": "none"}
    for name, projection in projections.items():
        add(name, {"learning.projection": projection})
    for name, depth in DEPTHS.items():
        channels = [of_block(recipe.network.channels, block) for block in range(depth)]
        add(name, {"network.channels": channels}, depth=depth)
    return Design(
        "Do the paper's eight findings hold with spikes?",
        conditions,
        _charts(list(projections)),
        [{"condition": "default"}, {"condition": "E[Y²]"}, {"test": "correlation, shuffled"}],
        headline=("accuracy", "information"),
    )


def measure(run: Run, data: Data) -> Iterator[Reading]:
    read = run.recipe.readout.blocks
    yield Reading(f"{read} block", None, {"accuracy": evaluate(run, data.test).accuracy})
    if read == "every":  # both readouts have the same kernels
        yield Reading("kernels", None, {"cos": kernel_orthogonality(first_kernels(run))})


def measure_score(run: Run, data: Data) -> Iterator[Reading]:
    test = f"{run.recipe.readout.blocks} block, {TRIALS} trials"
    yield Reading(test, None, {"accuracy": evaluate(run, data.test).accuracy})


def _charts(projections: list[str]) -> list[Chart]:
    def compared(name: str, caption: str, names: list[str], against: str = "default") -> Chart:
        where = {"condition": [against, *names]}
        panel = Panel("By readout", "accuracy", series="test", where=where)
        return Chart(name, caption, [panel, replace(panel, title="", against=against)])

    by_block = partial(Panel, x="level", series="condition", x_label="Block")
    by_depth = partial(Panel, measure="accuracy", x="depth", series="test", x_label="Blocks")
    terms = {
        name: by_block(name.capitalize(), "information", where={"test": name}) for name in TERMS
    }
    excess = replace(terms["correlation"], against="correlation, shuffled")
    cos = Panel("Orthogonality", "cos", where={"condition": ["untrained", "backprop", *ALPHAS]})
    return [
        compared("baselines", "Untrained blocks, and backpropagation.", ["untrained", "backprop"]),
        Chart(
            "1-kernels",
            "Finding 1: the first kernels collapse for α > 0.5, and else have a COS above 0.8.",
            [Panel("By α", "cos", "alpha", x_label="Weight of consistency (α)"), cos],
        ),
        compared(
            "2-terms",
            "Finding 2: accuracy needs both terms. α = 0 is ED_d alone, and 1 is ED_c alone.",
            ["untrained", *ALPHAS],
        ),
        compared("3-score", "Finding 3: E[Y²] scores better than E[Y].", ["E[Y]"], "E[Y²]"),
        compared(
            "4-sampling",
            "Finding 4: grouping by label is unnecessary, and noisy sampling helps.",
            ["untrained", *SAMPLING],
        ),
        compared(
            "5-projection",
            "Finding 5: any projection helps. The default has the recipe's k for each block.",
            ["untrained", *projections],
        ),
        Chart(
            "6-separability",
            "Finding 6: the ratio of the two EDs grows with depth, as does linear separability.",
            [
                by_block("Behind the projection", "ed_ratio"),
                by_block("Ridge probes", "probe_accuracy"),
            ],
        ),
        Chart(
            "7-information",
            "Finding 7: correlations carry information about the class. The shuffled term is what "
            "the probe and the finite sample alone give.",
            [*terms.values(), excess],
        ),
        Chart(
            "8-depth",
            "Finding 8: more than three blocks lowers accuracy.",
            [by_depth("By readout"), by_depth("By depth", against="default")],
        ),
    ]
