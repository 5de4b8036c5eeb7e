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
from sffl_snn.studies.measurements import corrupted

IMAGES = 1000  # for the setpoints, and again in the stream
FAULTS = {"no fault": 0, "threshold mismatch": 0.3, "blur": 1.0, "contrast": 0.5}
_ED_RATE = 0.02  # a tenth of training's, since the readout must go on fitting the kernels
_LEAST_LOSS = 0.002  # below this, the share that is won back would be noise


def design(recipe: Recipe) -> Design:
    with_ed_rule = replace(HOMEOSTASIS, rate=_ED_RATE)
    conditions = [
        Condition("no adaptation", partial(measure, rule=None)),
        Condition("homeostasis", partial(measure, rule=HOMEOSTASIS)),
        Condition("homeostasis and ED rule", partial(measure, rule=with_ed_rule)),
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
    """The accuracy under each fault, after adapting by the `rule` if there is one."""
    seed = run.recipe.seed
    engine = run.network.engine
    ideal = run.with_settings({"test.mismatch.thresholds": 0, "test.mismatch.chip_seed": seed})
    # Setpoints and stream are different images, where there are enough.
    order = generator(seed, "adaptation").permutation(len(data.train))
    stream = data.train.take(order[:IMAGES])
    if rule:
        familiar = data.train.images[order[-IMAGES:]]
        setpoints = measure_setpoints(ideal.circuit, familiar, seed=seed, executor=engine)
        last_block = len(ideal.circuit.layers) - 1
        rule = replace(rule, steps=compared_steps(run.network, last_block, data.shape[0]))

    def accuracy(circuit: Circuit, test: Split) -> float:
        deployed = load(circuit, device=str(engine.device))
        return deployed.evaluate(test, seed=seed, progress=False).accuracy

    clean = accuracy(ideal.circuit, data.test)
    for fault, level in FAULTS.items():
        circuit = ideal.circuit
        seen = stream
        test = data.test
        if fault == "threshold mismatch":
            circuit = ideal.with_settings({"test.mismatch.thresholds": level}).circuit
        elif level:
            if data.format.kind != "images":
                continue
            seen = corrupted(seen, fault, level, seed)
            test = corrupted(test, fault, level, seed)
        before = accuracy(circuit, test) if level else clean
        values = {"accuracy": before}
        if rule:
            fault_seed = derive(seed, fault)
            adaptation = Adaptation(circuit, setpoints, rule, seed=fault_seed, executor=engine)
            adaptation.learn(seen.images, seen.labels if labelled else None)
            values["accuracy"] = accuracy(adaptation.circuit, test)
            if clean - before >= _LEAST_LOSS:
                values["recovered"] = (values["accuracy"] - before) / (clean - before)
        yield Reading(fault, None, values)
