"""What all augmentations share: finding their features, drawing, and running steps in turn."""

from __future__ import annotations

import abc
import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from tff_clientdata.base import arguments, buffers, nested, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.store import Feature
from tff_clientdata.store.values import objects

Size = int | Sequence[int]
"""A side, or `(height, width)`."""


class Augmentation:
    """A `transform` for `cohorts`. It may also be called on a batch, with a generator."""

    steps: Sequence[Step]

    @property
    def is_pure(self) -> bool:
        """Whether only this library's code runs, so that it may run early and in any thread."""
        return all(type(step).__module__.startswith("tff_clientdata.") for step in self.steps)

    def __call__(self, batch: Any, rng: np.random.Generator) -> Any:
        """Returns a batch with its images augmented. The batch that is given does not change."""
        leaves = nested.leaves(batch)
        found = self._by_feature(batch)
        keys = rng.integers(1 << 64, size=len(leaves[min(found)]), dtype=np.uint64)
        for number, steps in found.items():
            images = np.array(leaves[number])
            if images.dtype.hasobject:
                images = objects(map(np.array, images))
            chain = Chain(steps, _feature_of(images))
            leaves[number] = out = chain.empty(len(images))
            chain.run(images, chain.draws(keys), out, slice(None))
        return nested.pack(batch, leaves)

    def chains(self, element: Any) -> dict[int, Chain]:
        """Returns what is done to each feature of an element that is changed, by its number."""
        features = nested.leaves(element)
        return {n: Chain(steps, features[n]) for n, steps in self._by_feature(element).items()}

    def _by_feature(self, structure: Any) -> dict[int, dict[int, Step]]:
        names = [nested.path_name(path) for path, _ in nested.items(structure)]
        found: dict[int, dict[int, Step]] = collections.defaultdict(dict)
        for place, step in enumerate(self.steps):
            if str(step.feature) not in names:
                raise InputError(f"{step} names no feature. The features are {names}.")
            found[names.index(str(step.feature))][place] = step
        return found


@dataclasses.dataclass(frozen=True)
class Step(Augmentation, abc.ABC):
    """One change to one feature."""

    feature: str | int
    num_draws: ClassVar[int] = 0
    makes_floats: ClassVar[bool] = False
    is_layout: ClassVar[bool] = False  # Whether it moves the channels first, which `Chain` does.

    def __post_init__(self) -> None:
        if not isinstance(self.feature, str | int):
            raise arguments.refusal("feature", "a feature's name, such as 'image'", self.feature)

    @property
    def steps(self) -> Sequence[Step]:  # type: ignore[override]
        """Just this one."""
        return (self,)

    def result(self, like: Feature) -> Feature:
        """Returns what this step makes of images with the shape `(height, width, channels)`."""
        return like

    @abc.abstractmethod
    def apply(self, images: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Changes `[n, height, width, channels]`, perhaps in place, given draws for each."""


class Compose(Augmentation):
    """Steps that are applied in order.

    An example's draws depend only on the seed, the round, its client and its place among that
    client's batches.

    Args:
        steps: Those of this module, or other `Compose`s.
    """

    def __init__(self, steps: Iterable[Augmentation]) -> None:
        listed = list(steps) if isinstance(steps, Iterable) else []
        if not listed or not all(isinstance(step, Augmentation) for step in listed):
            wanted = (
                "a list of steps from `augment` (to add a function of yours, call the Compose "
                "in your own transform)"
            )
            raise arguments.refusal("steps", wanted, listed or steps)
        self.steps = tuple(step for own in listed for step in own.steps)

    def __repr__(self) -> str:
        return f"Compose({list(self.steps)})"


class Chain:
    """The steps on one feature, given by their places among all steps.

    Attributes:
        result: The feature that they make.
    """

    def __init__(self, steps: dict[int, Step], feature: Feature) -> None:
        first, shape = next(iter(steps.values())), feature.shape or ()
        is_numbers = feature.kind in ("dense", "image") and feature.numpy_dtype.kind in "biuf"
        is_turned = len(shape) == 3 and shape[0] in (1, 3) and (shape[2] or 0) > 4
        if not is_numbers or len(shape) not in (2, 3) or is_turned:
            raise InputError(
                f"{first} needs images of the shape [height, width, channels] or [height, width], "
                f"but the feature is {feature}. Reshape it first, such as with with_features."
            )
        self._steps = list(steps.values())
        self._is_planar = any(step.is_layout for step in self._steps)
        counters = [(p << 32) + n for p, step in steps.items() for n in range(step.num_draws)]
        self._counters = np.array(counters, np.int64)
        like = Feature(feature.dtype, (*shape, 1)[:3])
        for step in self._steps:
            like = step.result(like)
        height, width, channels = like.shape or ()
        made = (channels, height, width) if self._is_planar else (height, width, channels)
        self.result = Feature(like.dtype, made if self._is_planar else made[: len(shape)])

    def empty(self, count: int) -> np.ndarray:
        """Returns an array for so many results."""
        if not self.result.is_fixed:
            return np.empty(count, object)
        shape: Any = self.result.shape
        return buffers.empty((count, *shape), self.result.numpy_dtype)

    def draws(self, keys: np.ndarray) -> np.ndarray:
        """Returns, for each example's key, the uniform numbers in [0, 1) that the steps need."""
        return (seeds.noise(keys[:, None], self._counters) >> np.uint64(11)) * 2.0**-53

    def run(
        self, images: np.ndarray, draws: np.ndarray, out: np.ndarray, places: slice | np.ndarray
    ) -> None:
        """Puts the results in `out[places]`. The images may be overwritten."""
        if not images.dtype.hasobject:
            out[places] = self._applied(images, draws)
            return
        made = [self._applied(own[None], draws[n : n + 1])[0] for n, own in enumerate(images)]
        if made:
            out[places] = objects(map(np.ascontiguousarray, made)) if out.dtype.hasobject else made

    def _applied(self, images: np.ndarray, draws: np.ndarray) -> np.ndarray:
        is_flat = images.ndim == 3
        images = images[..., None] if is_flat else images
        for step in self._steps:
            if self._is_planar and images.itemsize < 4 and step.makes_floats:
                # Moving bytes costs less than moving the floats that they are about to become.
                images = np.ascontiguousarray(images.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
            images, draws = step.apply(images, draws), draws[:, step.num_draws :]
        if self._is_planar:
            return images.transpose(0, 3, 1, 2)
        return images[..., 0] if is_flat else images


def _feature_of(images: np.ndarray) -> Feature:
    """Describes a batch of images: one array, or a vector of arrays."""
    if images.dtype.hasobject and len(images):
        first = images[0]
        shape = (None, None, *first.shape[2:])[: first.ndim]
    else:
        first, shape = images, images.shape[1:]
    return Feature("string" if first.dtype.kind in "OSU" else first.dtype.name, shape)
