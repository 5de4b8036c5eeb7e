"""What figures and sentences call the measures, and how they write their values."""

import math
from typing import NamedTuple


class Measure(NamedTuple):
    name: str  # as it stands within a sentence
    unit: str = ""  # a share is 0 to 1 in the tables, and is shown in "%"
    least: float = 0
    most: float = math.inf

    @property
    def scale(self) -> int:
        return 100 if self.unit == "%" else 1

    def axis(self, difference: bool = False) -> str:
        name = f"difference in {self.name}" if difference else self.name
        unit = "points" if difference and self.unit == "%" else self.unit
        return name[:1].upper() + name[1:] + (f" ({unit})" if unit else "")

    def text(self, value: float, difference: bool = False) -> str:
        form = ".2f" if self.unit == "%" else ",.0f" if abs(value) >= 1000 else ".3f"
        return f"{value * self.scale:{'+' * difference}{form}}"


MEASURES = {
    "accuracy": Measure("accuracy", "%", most=1),
    "accuracy_lost": Measure("accuracy lost", "%", -1, 1),
    "auroc_errors": Measure("AUROC for errors", most=1),
    "auroc_foreign": Measure("AUROC for foreign images", most=1),
    "calibration_error": Measure("expected calibration error", "%", most=1),
    "confidence": Measure("confidence", "%", most=1),
    "cos": Measure("orthogonality of the first kernels", "COS", most=1),
    "ed_c": Measure("ED_c"),
    "ed_d": Measure("ED_d"),
    "ed_ratio": Measure("ED_d / ED_c"),
    "fano_factor": Measure("Fano factor"),
    "firing_rate": Measure("share of steps with a spike", "%", most=1),
    "information": Measure("information", "bits", -math.inf),
    "noise_correlation": Measure("mean noise correlation", "r", -1, 1),
    "output_variance": Measure("variance of Y across trials"),
    "probe_accuracy": Measure("probe accuracy", "%", most=1),
    "recovered": Measure("share of the loss won back", "%", -math.inf),
    "share_correct": Measure("share of correct predictions", "%", most=1),
    "single_trial_accuracy": Measure("accuracy of one trial", "%", most=1),
    "steps": Measure("steps × trials per image"),
    "synaptic_events": Measure("synaptic events per image"),
}


def measure_of(key: str) -> Measure:
    return MEASURES.get(key, Measure(key.replace("_", " "), least=-math.inf))
