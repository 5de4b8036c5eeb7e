"""The training examples, and the batches that a network is shown of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sffl_chip.circuit import Encoder
from sffl_snn.learning.encoding import pixel_spread
from sffl_snn.learning.event_sensor import with_event_changes, with_event_noise, with_voice_changes
from sffl_snn.learning.sensor import with_camera_changes, with_pixel_noise
from sffl_snn.recipes.schema import InputSettings, Recipe
from sffl_snn.seeds import generator


class Batch(NamedTuple):
    inputs: np.ndarray  # int8 [image, frame, channel, y, x]; [trial, image, ...] if trials differ
    indices: np.ndarray  # [image]: of the examples


@dataclass(frozen=True, eq=False)
class Examples:
    """Batches of them are a function of the recipe's seed, their `purpose` and their `number`."""

    images: np.ndarray  # uint8 [image, frame, channel, y, x]
    labels: np.ndarray  # [image]
    classes: int
    encoder: Encoder
    recipe: Recipe

    def __len__(self) -> int:
        return len(self.images)

    def plain(self, purpose: str, number: int, size: int) -> Batch:
        """The examples as they are."""
        indices, _ = draw_batch(len(self), size, number, self.recipe.seed, purpose)
        return Batch(self.encoder(self.images[indices]), indices)

    def view(self, purpose: str, number: int, size: int) -> Batch:
        """As the readout learns them: with a sensor's ordinary changes, shifted and mirrored."""
        indices, flips = draw_batch(len(self), size, number, self.recipe.seed, purpose)
        images = self.images[indices]
        share = self.recipe.input.camera
        rng = generator(self.recipe.seed, purpose, "sensor", number)
        if share and self._are_pictures:
            images = with_camera_changes(images, share, self._spread, rng)
        elif share and self.encoder.format.cochlea:
            images = with_voice_changes(images, share, rng)
        elif share:
            images = with_event_changes(images, share, rng)
        return Batch(self._augmented(images, flips, purpose, number), indices)

    def trials(self, purpose: str, number: int, size: int, trials: int) -> Batch:
        """As the blocks learn from them: shifted and mirrored, with each trial's sensor noise."""
        indices, flips = draw_batch(len(self), size, number, self.recipe.seed, purpose)
        noise = self.recipe.noise
        level = noise.scale * noise.sensor
        rng = generator(self.recipe.seed, purpose, "sensor", number)
        readings = [
            self._augmented(self._sensed(self.images[indices], level, rng), flips, purpose, number)
            for _ in range(trials if level and not noise.sensor_shared else 1)
        ]
        return Batch(readings[0] if len(readings) == 1 else np.stack(readings), indices)

    def _sensed(self, images: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
        if not level:
            return images
        if self._are_pictures:
            return with_pixel_noise(images, level * self._spread, rng)
        return with_event_noise(images, level, rng)

    def _augmented(
        self, images: np.ndarray, flips: np.ndarray, purpose: str, number: int
    ) -> np.ndarray:
        rng = generator(self.recipe.seed, purpose, "augment", number)  # the same for all trials
        return augment(self.encoder(images), self.recipe.input, rng, flips)

    @property
    def _are_pictures(self) -> bool:
        return self.encoder.format.kind == "images"

    @cached_property
    def _spread(self) -> float:
        return pixel_spread(self.images)


def augment(
    inputs: np.ndarray, settings: InputSettings, rng: np.random.Generator, flips: np.ndarray
) -> np.ndarray:
    """Random shifts of [image, frame, channel, y, x] over mirrored borders, and chosen flips."""
    if settings.shift:
        reach = settings.shift
        padded = np.pad(inputs, [(0, 0)] * 3 + [(reach, reach)] * 2, mode="symmetric")
        y, x = rng.integers(2 * reach + 1, size=(2, len(inputs)))
        crops = sliding_window_view(padded, inputs.shape[3:], axis=(3, 4))
        inputs = crops[np.arange(len(inputs)), :, :, y, x]
    if settings.flip:
        inputs = np.where(flips[:, None, None, None, None], inputs[..., ::-1], inputs)
    return inputs


def draw_batch(
    images: int, size: int, number: int, seed: int, purpose: str
) -> tuple[np.ndarray, np.ndarray]:
    """Batch `number` of an endless walk through the images, shuffled anew for each pass.

    Returns indices, and which of them to flip. An image's flip alternates between passes, so
    that any two in a row show it both ways.
    """
    epoch, place = divmod(number, -(-images // size))
    order = generator(seed, purpose, epoch).permutation(images)
    chosen = order.take(np.arange(min(size, images)) + place * size, mode="wrap")
    return chosen, generator(seed, purpose, "flips").integers(2, size=images)[chosen] == epoch % 2
