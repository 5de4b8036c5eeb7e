"""Whether learning in place wins back what a faulty chip or a shift in the data has cost."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from sffl_chip.circuit import Circuit
from sffl_chip.plasticity import HOMEOSTASIS, Adaptation, Rule, measure_setpoints
from sffl_snn.data import Data, Split
from sffl_snn.learning.plastic import compared_steps
from sffl_snn.recipes import Recipe
from sffl_snn.runs.loading import load
from sffl_snn.runs.run import Run
from sffl_snn.seeds import derive, generator
from sffl_snn.studies.design import Chart, Condition, Design, Panel, Reading
from sffl_snn.studies.designs.changes import changed

IMAGES = 1000  # for the setpoints, and again in the stream
SHIFTS = {"threshold mismatch": 0.3, "blur": 1.0, "contrast": 0.5}
_ED_RATE = 0.02  # a tenth of training's, since the readout must go on fitting the kernels
_LEAST_LOSS = 0.002  # below this, the share that is won back would be noise


def design(recipe: Recipe) -> Design:
    conditions = [
        Condition("no adaptation", partial(measure, rule=None)),
        Condition("homeostasis", partial(measure, rule=HOMEOSTASIS)),
        Condition(
            "homeostasis and ED rule", partial(measure, rule=replace(HOMEOSTASIS, rate=_ED_RATE))
        ),
        Condition("homeostasis and labels", partial(measure, rule=HOMEOSTASIS, labelled=True)),
    ]
    panel = partial(Panel, x="test", series="condition")
    panels = [panel("After adaptation", "accuracy"), panel("", "accuracy", against="no adaptation")]
    caption = (
        f"Each circuit sees up to {IMAGES:,} training images once, under the same fault as the "
        "test images: thresholds that vary by 30%, a blur of 1 pixel, or half the contrast. Only "
        "with labels does the readout learn. Each seed runs on a chip of its own."
    )
    return Design(
        "Does learning in place win back the accuracy lost to mismatch and to shifted data?",
        conditions,
        [Chart("", caption, panels)],
        [{"condition": "no adaptation"}],
        headline=("accuracy", "recovered"),
    )


def measure(run: Run, data: Data, rule: Rule | None, labelled: bool = False) -> Iterator[Reading]:
    seed, engine = run.recipe.seed, run.network.engine
    ideal = run.with_settings({"test.mismatch.thresholds": 0, "test.mismatch.chip_seed": seed})
    # Setpoints and stream are different images, where there are enough.
    order = generator(seed, "adaptation").permutation(len(data.train))
    stream = data.train.take(order[:IMAGES])
    familiar = data.train.images[order[-IMAGES:]]
    setpoints = (
        measure_setpoints(ideal.circuit, familiar, seed=seed, executor=engine) if rule else []
    )

    def accuracy(circuit: Circuit, test: Split) -> float:
        deployed = load(circuit, device=str(engine.device))
        return deployed.evaluate(test, seed=seed, progress=False).accuracy

    clean = accuracy(ideal.circuit, data.test)
    for name, level in {"no fault": 0, **SHIFTS}.items():
        circuit, seen, test = ideal.circuit, stream, data.test
        if name == "threshold mismatch":
            circuit = ideal.with_settings({"test.mismatch.thresholds": level}).circuit
        elif level:
            if data.format.kind != "images":
                continue
            seen, test = (changed(split, name, level, seed) for split in (seen, test))
        before = accuracy(circuit, test) if level else clean
        values = {"accuracy": before}
        if rule:
            own = replace(
                rule, steps=compared_steps(run.network, len(circuit.layers) - 1, data.shape[0])
            )
            adaptation = Adaptation(
                circuit, setpoints, own, seed=derive(seed, name), executor=engine
            )
            adaptation.learn(seen.images, seen.labels if labelled else None)
            values["accuracy"] = accuracy(adaptation.circuit, test)
            if clean - before >= _LEAST_LOSS:
                values["recovered"] = (values["accuracy"] - before) / (clean - before)
        yield Reading(name, None, values)
