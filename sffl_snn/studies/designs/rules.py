"""Learning rules side by side: ours, the paper's and a user's own, with the controls."""

from collections.abc import Mapping

from sffl_chip.errors import UserError
from sffl_snn.learning.local import LocalLoss
from sffl_snn.recipes import Recipe, load_recipe
from sffl_snn.studies.design import Chart, Condition, Design, Panel
from sffl_snn.studies.designs.sweep import measure_accuracy
from sffl_snn.studies.measurements import controls

_PAPERS_KEYS = (  # what the paper's loss needs as the recipe paper-spiking has it
    "learning.rule",
    "learning.projection",
    "network.separable",
    "network.synapses",
    "network.group_size",
    "network.fan_in",
)


def design(recipe: Recipe, losses: Mapping[str, LocalLoss] | None = None) -> Design:
    papers = load_recipe("paper-spiking").to_settings()
    conditions = [
        *controls(measure_accuracy),
        Condition("the paper's loss", measure_accuracy, {key: papers[key] for key in _PAPERS_KEYS}),
    ]
    for name, loss in (losses or {}).items():
        if not (name and isinstance(name, str) and callable(loss)):
            raise UserError(f"losses cannot be {name!r}: {loss!r}. It maps names to functions.")
        if name in [condition.name for condition in conditions]:
            raise UserError(f"The study has a condition {name!r}: give your loss another name.")
        conditions.append(Condition(name, measure_accuracy, {"learning.rule": "custom"}, loss=loss))
    panels = [Panel("Accuracy", "accuracy"), Panel("", "accuracy", against="untrained")]
    caption = (
        "One network under each rule. For the paper's loss, blocks are dense, and the deeper ones "
        "are separable."
    )
    return Design(
        "What does each learning rule earn over untrained blocks?",
        conditions,
        [Chart("", caption, panels)],
        [{"condition": "untrained"}],
    )
