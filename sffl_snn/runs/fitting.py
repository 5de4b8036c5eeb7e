"""From a checked recipe and its data to a run: the encoder, the stages, and the calibration."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sffl_chip.circuit import Circuit, Encoder, EventEncoder
from sffl_chip.circuit.stopping import Stopping
from sffl_chip.graph import Graded
from sffl_chip.graph.parts import Signal
from sffl_snn.data import UNLABELLED, Data
from sffl_snn.data.splits import stratified_sample
from sffl_snn.engine import Engine
from sffl_snn.learning.batches import Examples
from sffl_snn.learning.calibration import MARGIN_IMAGES, calibrated
from sffl_snn.learning.encoding import fit_delays, fit_encoder, fit_time_bins, window_frames
from sffl_snn.learning.familiarity import familiar_views, fit_familiarity
from sffl_snn.learning.local import LocalLoss
from sffl_snn.learning.readout import ReadoutStage
from sffl_snn.model.network import Network, make_network
from sffl_snn.model.readout import LinearReadout
from sffl_snn.model.timing import TimeBins
from sffl_snn.recipes import Recipe
from sffl_snn.runs import folder
from sffl_snn.runs.run import Run, make_run
from sffl_snn.runs.starting import copy_kernels, kept_encoder
from sffl_snn.runs.trainer import Trainer


@dataclass(frozen=True)
class Method:
    """How a training is done, besides its recipe. These are `train`'s arguments."""

    engine: Engine
    loss: LocalLoss | None = None
    start: Run | None = None
    frozen: bool = False
    in_lava: bool = False
    progress: bool = False


class Fitting:
    """One training. Making it checks that the network can be built, and `run` does the work."""

    def __init__(self, recipe: Recipe, data: Data, method: Method) -> None:
        self.recipe = recipe
        self.data = data
        self.method = method
        if method.start and method.frozen:
            self.encoder = _with_window(kept_encoder(method.start, recipe, data), recipe, data)
            signal = method.start.trained.graph.input
        else:
            encoder = fit_encoder(data.train.images, recipe.input, data.format)
            self.encoder = _with_window(encoder, recipe, data)
            signal = _input_signal(recipe, data, self.encoder)
        self.network = make_network(recipe, signal, method.engine)
        if method.start:
            copy_kernels(method.start, self.network)

    def run(
        self,
        resumed: folder.Saved | None = None,
        save: Callable[[folder.Saved], None] = lambda checkpoint: None,
    ) -> Run:
        """Go on from the checkpoint `resumed`, if there is one, and `save` later ones."""
        recipe = self.recipe
        network = self.network
        method = self.method
        everything, labelled = self._examples()
        bins = TimeBins()
        if network.takes_events:
            bins = fit_time_bins(everything.images, self.encoder, recipe.readout.time_bins)
        trainer = Trainer(network, everything, labelled, bins, method.loss, method.in_lava)
        if method.start and method.frozen:
            trainer.keep_blocks(method.start.network, method.start.metrics, method.start.warnings)
        trainer.run(resumed, save, method.progress)
        return make_run(
            trained=self._finished_circuit(trainer.readout_stage, everything),
            executor=method.engine,
            recipe=recipe,
            weights=folder.arrays_under("network", network.state_dict()),
            metrics=trainer.metrics,
            warnings=trainer.warnings,
            source=self.data.source,
            fitted_noise=recipe.test_noise,
        )

    def _examples(self) -> tuple[Examples, Examples]:
        """All the training images, and those whose labels may be used."""
        images = self.data.train.images
        labels = self.data.train.labels
        everything = Examples(images, labels, len(self.data.classes), self.encoder, self.recipe)
        known = np.flatnonzero(labels != UNLABELLED)
        if (most := self.recipe.readout.labels) is not None:
            known = known[stratified_sample(labels[known], most, self.recipe.seed)]
        if len(known) == len(labels):
            return everything, everything
        return everything, replace(everything, images=images[known], labels=labels[known])

    def _finished_circuit(self, stage: ReadoutStage, everything: Examples) -> Circuit:
        """Rounded, with its stopping margin, its calibrated scores and its familiarity."""
        test = self.recipe.test
        executor = self.network.executor(self.recipe.test_noise)
        blind = replace(
            _circuit(self.network, self.encoder, stage.blind, self.data, tested=True),
            trials=test.trials,
            stopping=Stopping(0, test.doubt) if test.on_demand else None,
        )
        examples = stage.examples
        labels = examples.labels[stage.held_out]
        images = examples.images[stage.held_out] if len(labels) else examples.images[:MARGIN_IMAGES]
        circuit = _circuit(self.network, self.encoder, stage.readout, self.data, tested=False)
        blind = blind if test.looks else blind.without_looks()
        circuit = calibrated(circuit, blind, images, labels, executor)
        if self.recipe.readout.familiarity:
            familiarity = fit_familiarity(blind, familiar_views(everything), executor)
            circuit = replace(circuit, familiarity=familiarity)
        return replace(circuit, seen=self.data.seen())


def _with_window(encoder: Encoder, recipe: Recipe, data: Data) -> Encoder:
    """For events, one that pads recordings so that each frame lasts the same number of steps."""
    if not isinstance(encoder, EventEncoder):
        return encoder
    return replace(encoder, frames=window_frames(data.shape[0], recipe.network.steps))


def _input_signal(recipe: Recipe, data: Data, encoder: Encoder) -> Signal:
    """Only spiking blocks take events as such. Others see a recording's mean."""
    if data.format.kind == "events" and recipe.network.blocks == "spiking":
        return fit_delays(data.train.images, encoder, recipe.input.delays)
    return Graded(data.shape[1:])


def _circuit(
    network: Network, encoder: Encoder, readout: LinearReadout, data: Data, tested: bool
) -> Circuit:
    """Under the test's noise if it is `tested`, and otherwise under that of training."""
    rounded = readout.quantise(network.steps)
    graph = network.graph(network.recipe.test_noise if tested else None).reading(rounded.outputs)
    return Circuit(encoder, graph, rounded.decoder, data.classes, network.steps)
