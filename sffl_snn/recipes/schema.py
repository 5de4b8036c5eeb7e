"""Every setting of a recipe, with its default and its limits."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from sffl_chip.circuit.decoders import Score
from sffl_chip.graph.ranges import MAX_POOL, MAX_STEPS, MAX_TRIALS
from sffl_chip.inputs.format import Kind, TimeUnit

T = TypeVar("T")
READING = (  # the input keys of `load_data`
    *("size", "kind", "label_pattern"),
    *("sensor_size", "time_window", "time_unit", "time_axis", "ordered"),
)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _square(size: Any) -> Any:
    return (size, size) if isinstance(size, int) else size


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("it should be odd")
    return size


def of_block(values: tuple[T, ...], block: int) -> T:
    """A per-block setting for one block. The last value serves all deeper blocks."""
    return values[min(block, len(values) - 1)]


PerBlock = Annotated[tuple[T, ...], BeforeValidator(_listed), Field(min_length=1, max_length=16)]
Share = Annotated[float, Field(ge=0, le=1)]
Level = Annotated[float, Field(ge=0, le=2)]
Amount = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Side = Annotated[int, Field(ge=1, le=15), AfterValidator(_odd)]
Steps = Annotated[int, Field(ge=1, le=MAX_STEPS)]
Trials = Annotated[int, Field(ge=1, le=MAX_TRIALS)]
Gain = Annotated[float, Field(gt=0, le=8)]
Offset = Annotated[float, Field(ge=-8, le=8)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class InputSettings(Table):
    size: Annotated[tuple[Count, Count], BeforeValidator(_square)] | None = (
        None  # resize to (height, width)
    )
    whitening_size: Side = 1  # of the ZCA filter; 1 only centres and scales
    whitening_floor: Annotated[float, Field(gt=0)] = 0.1  # added to the eigenvalues
    levels: Annotated[float, Field(gt=0, le=31)] = 8  # integer levels in a standard deviation
    contrast_control: Annotated[float, Field(ge=0, lt=1)] = 0.0  # how far it is evened out
    camera: Share = 0.0  # augmentation: of the readout's images, with noise, blur or JPEG
    shift: Annotated[int, Field(ge=0, le=64)] = 0  # augmentation: pixels each way
    flip: bool = False  # augmentation: mirror left and right
    label_pattern: str | None = None  # such as "{label}_*", if the names of files hold the labels
    kind: Kind | None = None  # where the data cannot say; the rest are for events
    sensor_size: tuple[Count, Count, Count] | None = None  # (width, height, polarities)
    time_window: Annotated[float, Field(gt=0)] | None = None  # of a frame, as the timestamps are
    time_unit: TimeUnit | None = None  # of the timestamps
    time_axis: Annotated[int, Field(ge=-4, le=4)] | None = None  # in a batch of frames
    ordered: bool | None = None  # whether neighbouring inputs are alike, and may be convolved
    delays: Annotated[int, Field(ge=0, le=63)] = 3  # the first block also sees so many past frames

    def reading(self, kind: Kind | None = None) -> dict[str, Any]:
        """The arguments for `load_data`. A `kind` replaces the recipe's."""
        return {name: getattr(self, name) for name in READING} | {"kind": kind or self.kind}


class NetworkSettings(Table):
    blocks: Literal["spiking", "rate", "relu"] = "spiking"
    channels: PerBlock[Annotated[int, Field(ge=1, le=2**16)]] = (32, 128, 256)
    group_size: PerBlock[Count | Literal["all"]] = ("all",)  # channels that learn together
    fan_in: PerBlock[Count | Literal["all"]] = ("all",)  # input channels that a group sees
    kernel: PerBlock[Side] = (5, 3)
    stride: PerBlock[Annotated[int, Field(ge=1, le=15)]] = (1,)
    padded: PerBlock[bool] = (True,)  # else kernels stay inside their input
    synapses: PerBlock[Count | Literal["all"]] = ("all",)  # that each neuron keeps
    separable: PerBlock[bool] = (False,)
    pool: PerBlock[Annotated[int, Field(ge=1, le=MAX_POOL)]] = (2,)
    steps: Steps = 16
    leak: PerBlock[Share] = (0.0,)
    gain: PerBlock[Gain] = (0.4,)  # RMS drive, in thresholds
    offset: PerBlock[Offset] = (-0.2,)  # mean drive, in thresholds

    def groups(self, block: int) -> int:
        """How many equal groups come nearest to `group_size`."""
        channels = self.channels[block]
        size = of_block(self.group_size, block)
        if size == "all":
            return 1
        divisors = (number for number in range(1, channels + 1) if channels % number == 0)
        return min(divisors, key=lambda groups: abs(math.log(channels / groups / size)))

    @model_validator(mode="after")
    def _check_groups(self) -> "NetworkSettings":
        for block in range(len(self.channels)):
            if of_block(self.separable, block) and self.groups(block) > 1:
                raise ValueError("network.separable needs network.group_size=all")
            if of_block(self.separable, block) and of_block(self.synapses, block) != "all":
                raise ValueError("network.separable needs network.synapses=all")
        return self


class NoiseSettings(Table):
    scale: Annotated[float, Field(ge=0, le=100)] = 1.0  # multiplies every source
    phase: PerBlock[Share] = (1.0,)  # range of the first potential, in thresholds
    membrane: PerBlock[Level] = (0.2,)  # standard deviation, in thresholds a step
    gaussian: PerBlock[Level] = (0.0,)  # the same, with a bell-shaped draw
    shared: PerBlock[Level] = (0.0,)  # as `membrane`, with one draw for the whole block
    threshold: PerBlock[Level] = (0.0,)  # standard deviation, in thresholds
    delay: PerBlock[Share] = (0.0,)  # chance that a spike arrives one step late
    failure: PerBlock[Share] = (0.0,)  # chance that a spike releases nothing
    input: Amount = 0.0  # size of one stochastic input spike, in standard deviations
    dropout: Share = 0.0  # chance that an input is zero for a whole trial


class TrainingNoiseSettings(NoiseSettings):
    """The sensor's noise is added only while the blocks learn: a test image has its own."""

    sensor: Level = 0.0  # standard deviation, in those of the training pixels
    sensor_shared: bool = False  # all trials get the same, which makes it mere augmentation


class MismatchSettings(Table):
    chip_seed: Seed = 0
    thresholds: PerBlock[Share] = (0.0,)  # relative standard deviation
    weights: PerBlock[Share] = (0.0,)  # relative standard deviation
    dead: PerBlock[Share] = (0.0,)  # share of the neurons
    weight_bits: Annotated[int, Field(ge=2, le=8)] = 8


class LearningSettings(Table):
    rule: Literal["trial_ed", "ed", "plastic", "backprop", "custom"] = "trial_ed"
    updates: Annotated[int, Field(ge=0)] = 200  # of each block, in each round
    rounds: Count = 1
    batch: Annotated[int, Field(ge=2, le=4096)] = 16
    trials: Trials = 2
    steps: Steps | None = None  # of a window while a block learns; by default the rule's
    rate: PerBlock[Share] = (0.02,)
    pointwise_share: Share = 1.0  # of the rate, for a separable block's 1×1 weights
    weight_decay: Share = 0.01
    gain: PerBlock[Gain] | None = None  # while a block learns; by default the network's
    offset: PerBlock[Offset] | None = None
    gain_gradient: PerBlock[bool] = (True,)  # the gradient passes through gain control
    alpha: PerBlock[Share] = (0.5,)
    projection: PerBlock[Count | Literal["covering", "full", "random", "none"]] = ("covering",)
    centred: bool = False
    group_by_label: bool = False
    lateral: bool = True  # the plastic rule's lateral weights

    @model_validator(mode="after")
    def _check_rule(self) -> "LearningSettings":
        if self.group_by_label and self.per_trial:
            raise ValueError("learning.group_by_label needs the paper's loss, learning.rule=ed")
        if not self.lateral and self.rule != "plastic":
            raise ValueError("only learning.rule=plastic has lateral weights to turn off")
        return self

    @property
    def per_trial(self) -> bool:
        """Whether each trial's gradient goes through its own input, and not through their mean."""
        return self.rule in ("trial_ed", "plastic", "custom")


class TuningSettings(Table):
    """Backpropagation from the labels, after the blocks have learnt without them."""

    updates: Annotated[int, Field(ge=0)] = 0
    batch: Annotated[int, Field(ge=2, le=4096)] = 64


class ReadoutSettings(Table):
    blocks: Literal["every", "last"] = "every"
    grid: PerBlock[Count] = (8,)  # at most this many cells a side
    score: Score = "square"
    labels: Count | None = None  # use only this many labelled images
    epochs: Count = 10
    views: Count = 1  # noisy, augmented copies of the training set that the epochs cycle through
    trials: Trials = 1
    batch: Annotated[int, Field(ge=2, le=4096)] = 128
    rate: Share = 0.15
    weight_decay: Amount = 1.0  # for each epoch
    smoothing: Share = 0.09  # of the weights over space, as a share of the image's side
    time_bins: Count = 12  # for events: at most this many, each with about as many events
    time_smoothing: Share = 0.25  # of the weights over those, as a share of them all
    whitening: Annotated[float, Field(ge=0, lt=1)] = 0.0  # of each block's channels, as a share
    density: Annotated[float, Field(gt=0, le=1)] = 1.0  # the share of its weights that it keeps
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0
    calibrated: bool = True  # scale the scores, so that their softmax is a true confidence
    familiarity: bool = True  # inputs that are unlike the training inputs get a low confidence


class TestSettings(Table):
    trials: Trials = 1  # the most that an input gets
    on_demand: bool = True  # an input gets another trial only while its class is in doubt
    doubt: Amount = 1.0  # multiplies the lead at which the trials stop
    steps: Steps | None = None  # by default the network's
    looks: bool = True  # trials are shifted and mirrored, if the training images were
    noise: NoiseSettings = NoiseSettings()  # only the keys that are set replace the training noise
    mismatch: MismatchSettings = MismatchSettings()


class BudgetSettings(Table):
    """What one input may cost, by `inspect`'s estimate."""

    microjoules: Annotated[float, Field(gt=0)] | None = None  # on Loihi 1
    cores: Count | None = None  # of Loihi 2

    @property
    def is_set(self) -> bool:
        return self.microjoules is not None or self.cores is not None


class QuietSettings(Table):
    """Tuned for `noise.scale=0`, where the keys that are set replace the recipe's."""

    network: NetworkSettings = NetworkSettings()
    learning: LearningSettings = LearningSettings()


class Recipe(Table):
    seed: Seed = 0
    images: Count | None = None  # use only this many training images
    input: InputSettings = InputSettings()
    network: NetworkSettings = NetworkSettings()
    noise: TrainingNoiseSettings = TrainingNoiseSettings()
    learning: LearningSettings = LearningSettings()
    tuning: TuningSettings = TuningSettings()
    readout: ReadoutSettings = ReadoutSettings()
    test: TestSettings = TestSettings()
    budget: BudgetSettings = BudgetSettings()
    quiet: QuietSettings = QuietSettings()
    noisy: QuietSettings = QuietSettings()  # what the quiet settings replaced, while they apply

    @model_validator(mode="after")
    def _check_blocks(self) -> "Recipe":
        if self.network.blocks == "spiking":
            return self
        for source in ("gaussian", "shared", "threshold", "delay", "failure"):
            if any(getattr(self.noise, source) + getattr(self.test_noise, source)):
                raise ValueError(f"noise.{source} needs spiking blocks")
        if self.test.mismatch != MismatchSettings():
            raise ValueError("test.mismatch needs spiking blocks")
        if self.budget.is_set:
            raise ValueError("a budget needs spiking blocks")
        return self

    @model_validator(mode="after")
    def _check_plastic(self) -> "Recipe":
        network = self.network
        learning = self.learning
        needs = {
            "network.blocks=spiking": network.blocks == "spiking",
            "network.separable=false": not any(network.separable),
            "network.group_size=all": max(map(network.groups, range(len(network.channels)))) == 1,
            "learning.trials=2": learning.trials == 2,
            "network.synapses=all": set(network.synapses) == {"all"},
            "learning.projection=none": set(learning.projection) <= {"covering", "full", "none"},
            "learning.steps of at most network.steps": (learning.steps or 1) <= network.steps,
        }
        unmet = [need for need, met in needs.items() if not met]
        if learning.rule == "plastic" and learning.updates and unmet:
            raise ValueError(f"learning.rule=plastic needs {' and '.join(unmet)}")
        return self

    @property
    def test_noise(self) -> NoiseSettings:
        inherited = self.noise.model_dump(include=set(NoiseSettings.model_fields))
        return NoiseSettings(**inherited | self.test.noise.model_dump(exclude_unset=True))

    def to_dict(self) -> dict[str, Any]:
        """Every setting, so that it means the same when defaults change."""
        tables = self.model_dump(mode="json", exclude_none=True)
        tables["test"]["noise"] = self.test.noise.model_dump(mode="json", exclude_unset=True)
        tables["quiet"] = self.quiet.model_dump(mode="json", exclude_unset=True)
        tables["noisy"] = self.noisy.model_dump(mode="json", exclude_unset=True)
        return tables

    def to_settings(self) -> dict[str, Any]:
        return dict(flatten(self.to_dict()))


def flatten(tables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested tables as dotted keys."""
    for name, value in tables.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
