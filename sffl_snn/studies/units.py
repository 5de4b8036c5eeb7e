"""The name, unit and range of each measure, as tables, figures and sentences give them."""

import math
from typing import NamedTuple


class Quantity(NamedTuple):
    name: str  # as it stands within a sentence
    unit: str = ""  # a share is 0 to 1 in the files, and is shown in "%"
    least: float = 0
    most: float = math.inf
    digits: str = ".3f"  # the format of a value that is no share

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" else 1

    def unit_of(self, difference: bool) -> str:
        return "points" if difference and self.unit == "%" else self.unit

    def axis_label(self, difference: bool = False) -> str:
        name = f"difference in {self.name}" if difference else self.name
        unit = self.unit_of(difference)
        return name[:1].upper() + name[1:] + (f" ({unit})" if unit else "")

    def text(self, value: float, difference: bool = False) -> str:
        sign = "+" if difference else ""
        if self.unit == "%":
            return f"{100 * value:{sign}.2f}"
        digits = ",.0f" if abs(value) >= 1000 else self.digits
        return f"{value:{sign}{digits}}"


class Quantities(dict[str, Quantity]):
    """By measure. Of one that is not listed, no unit, range or size is assumed."""

    def __missing__(self, measure: str) -> Quantity:
        return Quantity(measure.replace("_", " "), least=-math.inf, digits=".4g")


BUNDLED = Quantities(
    accuracy=Quantity("accuracy", "%", most=1),
    accuracy_lost=Quantity("accuracy lost", "%", -1, 1),
    auroc_errors=Quantity("AUROC for errors", most=1),
    auroc_foreign=Quantity("AUROC for foreign images", most=1),
    calibration_error=Quantity("expected calibration error", "%", most=1),
    confidence=Quantity("confidence", "%", most=1),
    cos=Quantity("orthogonality of the first kernels", "COS", most=1),
    ed_c=Quantity("ED_c"),
    ed_d=Quantity("ED_d"),
    ed_ratio=Quantity("ED_d / ED_c"),
    energy=Quantity("estimated energy per image", "µJ", digits=".2f"),
    fano_factor=Quantity("Fano factor"),
    firing_rate=Quantity("share of steps with a spike", "%", most=1),
    information=Quantity("information", "bits", -math.inf),
    noise_correlation=Quantity("mean noise correlation", "r", -1, 1),
    output_variance=Quantity("variance of Y across trials"),
    probe_accuracy=Quantity("probe accuracy", "%", most=1),
    recovered=Quantity("share of the loss won back", "%", -math.inf),
    share_correct=Quantity("share of correct predictions", "%", most=1),
    single_trial_accuracy=Quantity("accuracy of one trial", "%", most=1),
    steps=Quantity("steps × trials per image"),
    synaptic_events=Quantity("synaptic events per image"),
)


def quantities_for(custom_measures: bool) -> Quantities:
    """A user's "accuracy" may be in per cent, and a "firing_rate" in hertz."""
    return Quantities() if custom_measures else BUNDLED
