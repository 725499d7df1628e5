"""The steps. Each works on many images at once, in calls that release the GIL."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tff_clientdata.augment import resizing
from tff_clientdata.augment.compose import Size, Step
from tff_clientdata.base import arguments, buffers
from tff_clientdata.base.errors import InputError
from tff_clientdata.store import Feature

_MAX_SIDE = 1 << 15
_NARROW_PIXEL_BYTES = 16  # OpenCV mirrors such pixels many times faster than NumPy.
_TRIES = 10  # At a box that fits the image, as in torchvision.


def _pair(name: str, value: Any, wanted: str) -> tuple[Any, Any]:
    if not isinstance(value, Sequence | np.ndarray) or len(value) != 2:
        raise arguments.refusal(name, wanted, value)
    return value[0], value[1]


@dataclasses.dataclass(frozen=True)
class _Crop(Step):
    """A step whose results all have one size."""

    size: Size

    def __post_init__(self) -> None:
        super().__post_init__()
        sides = (self.size,) * 2 if isinstance(self.size, int | np.integer) else self.size
        sides = _pair("size", sides, "a side, or (height, width)")
        size = tuple(arguments.integer("size", side, maximum=_MAX_SIDE) for side in sides)
        object.__setattr__(self, "size", size)

    @property
    def _sides(self) -> tuple[int, int]:
        return self.size  # type: ignore[return-value]

    def result(self, like: Feature) -> Feature:
        return Feature(like.dtype, (*self._sides, *(like.shape or ())[2:]))


def _padded(images: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    """Returns images at this place on a contiguous canvas of zeros."""
    count, own_height, own_width, channels = images.shape
    if (height, width) == (own_height, own_width):
        return np.ascontiguousarray(images)
    canvas = buffers.empty((count, height, width, channels), images.dtype)
    canvas.fill(0)
    canvas[:, top : top + own_height, left : left + own_width] = images
    return canvas


@dataclasses.dataclass(frozen=True)
class RandomCrop(_Crop):
    """Cuts out a part of each image, equally likely at every place.

    Attributes:
        feature: The images.
        size: A side, or `(height, width)`.
        padding: How many pixels of zeros go around the image first.
    """

    padding: int = 0
    num_draws = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.integer("padding", self.padding, 0, _MAX_SIDE)

    def result(self, like: Feature) -> Feature:
        self._check(like.shape or ())
        return super().result(like)

    def _check(self, shape: Sequence[int | None]) -> None:
        pairs = zip(shape[:2], self._sides, strict=True)
        if any(side is not None and side + 2 * self.padding < size for side, size in pairs):
            raise InputError(
                f"{self} does not fit an image of {shape[0]} by {shape[1]} pixels. Lower the size, "
                "raise the padding, or use RandomResizedCrop."
            )

    def apply(self, images: np.ndarray, draws: np.ndarray) -> np.ndarray:
        count, height, width, _ = images.shape
        self._check((height, width))
        pad = self.padding
        canvas = _padded(images, pad, pad, height + 2 * pad, width + 2 * pad)
        choices = np.subtract(canvas.shape[1:3], self._sides) + 1
        tops, lefts = (draws[:, :2] * choices).astype(np.int64).T
        # With a row of the crop as one item, NumPy copies each in one step.
        rows, columns, channels = *self._sides, canvas.shape[3]
        row = np.dtype((np.void, columns * channels * canvas.itemsize))
        line = canvas.shape[2] * channels
        strides = np.array([canvas.shape[1] * line, line, channels, line])
        windows = np.ndarray((count, *choices, rows), row, canvas, 0, strides * canvas.itemsize)
        crops = np.ascontiguousarray(windows[np.arange(count), tops, lefts])
        return crops.view(canvas.dtype).reshape(count, rows, columns, channels)


@dataclasses.dataclass(frozen=True)
class CenterCrop(_Crop):
    """Cuts out the middle of each image. A smaller image gets zeros around it.

    Attributes:
        feature: The images.
        size: A side, or `(height, width)`.
    """

    def apply(self, images: np.ndarray, draws: np.ndarray) -> np.ndarray:
        height, width = self._sides
        rows, columns = images.shape[1] - height, images.shape[2] - width  # Those to spare.
        top, left = max(round(rows / 2), 0), max(round(columns / 2), 0)
        middle = images[:, top : top + height, left : left + width]
        if min(rows, columns) >= 0:
            return middle
        return _padded(middle, max(-rows, 0) // 2, max(-columns, 0) // 2, height, width)


@dataclasses.dataclass(frozen=True)
class RandomResizedCrop(_Crop):
    """Cuts out a box of random area and shape, and resizes it (Szegedy and others, 2015).

    Resizing is bilinear, with antialiasing, and needs OpenCV.

    Attributes:
        feature: The images.
        size: A side, or `(height, width)`, of the result.
        scale: The least and the most of the image's area that the box has.
        ratio: The least and the most of the box's width over its height.
    """

    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    num_draws = 2 + 2 * _TRIES

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in ("scale", 1), ("ratio", 1e6):
            low, high = _pair(name, getattr(self, name), "a pair, (least, most)")
            low = arguments.number(f"{name}[0]", low, 1e-6, most)
            object.__setattr__(self, name, (low, arguments.number(f"{name}[1]", high, low, most)))

    def result(self, like: Feature) -> Feature:
        if like.dtype not in resizing.DTYPES:
            raise InputError(
                f"{self} cannot resize {like.dtype}. Cast the feature to one of {resizing.DTYPES}."
            )
        resizing.opencv()
        return super().result(like)

    def apply(self, images: np.ndarray, draws: np.ndarray) -> np.ndarray:
        if 0 in images.shape[1:]:
            raise InputError(f"{self} got an image with no pixels. Remove it from the data.")
        out = buffers.empty((len(images), *self._sides, images.shape[3]), images.dtype)
        for image, own, made in zip(images, draws.tolist(), out, strict=True):
            height, width = image.shape[:2]
            box = self._box(height, width, own[2:])
            rows, columns = box or self._largest_box(height, width)
            if box:
                top, left = int(own[0] * (height - rows + 1)), int(own[1] * (width - columns + 1))
            else:
                top, left = (height - rows) // 2, (width - columns) // 2
            resizing.resize(image[top : top + rows, left : left + columns], made)
        return out

    def _box(self, height: int, width: int, draws: list[float]) -> tuple[int, int] | None:
        """Returns the sides of the first random box that fits, if one does."""
        (least, most), (narrowest, widest) = self.scale, self.ratio
        for at in range(0, 2 * _TRIES, 2):
            area = height * width * (least + (most - least) * draws[at])
            ratio = narrowest * (widest / narrowest) ** draws[at + 1]
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return rows, columns
        return None

    def _largest_box(self, height: int, width: int) -> tuple[int, int]:
        rows, columns = round(width / self.ratio[0]), round(height * self.ratio[1])
        return max(min(rows, height), 1), max(min(columns, width), 1)


@dataclasses.dataclass(frozen=True)
class RandomFlip(Step):
    """Mirrors each image, left to right, with a chance of one half.

    Attributes:
        feature: The images.
    """

    num_draws = 1

    def apply(self, images: np.ndarray, draws: np.ndarray) -> np.ndarray:
        chosen = (draws[:, 0] < 0.5).nonzero()[0]
        shape = len(chosen), *images.shape[1:]
        taken = images.take(chosen, 0, buffers.empty(shape, images.dtype), "clip")
        pixel_bytes = taken.shape[3] * taken.itemsize
        if taken.size and pixel_bytes <= _NARROW_PIXEL_BYTES and resizing.has_opencv():
            rows = taken.view(np.uint8).reshape(-1, taken.shape[2], pixel_bytes)
            resizing.opencv().flip(rows, 1, rows)
            images[chosen] = taken
        else:
            images[chosen] = taken[:, :, ::-1]
        return images


@dataclasses.dataclass(frozen=True)
class Normalize(Step):
    """Gives `(pixel - mean) / std`, as float32.

    For uint8 images, constants of at most 1, such as ImageNet's, are on the scale from 0 to 1, and
    the pixels are first divided by 255. If any is above 1, they are on the scale from 0 to 255.

    Attributes:
        feature: The images.
        mean: A number, or one for each channel.
        std: Likewise.
    """

    mean: float | Sequence[float]
    std: float | Sequence[float]
    makes_floats = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in ("mean", -1e30), ("std", 1e-30):
            given = getattr(self, name)
            values = np.ravel(np.array(given, object)).tolist() or [given]
            checked = tuple(arguments.number(name, value, least, 1e30) for value in values)
            object.__setattr__(self, name, checked)

    def result(self, like: Feature) -> Feature:
        if (channels := (like.shape or ())[2]) is not None:
            self._constants(like.numpy_dtype, channels)
        return Feature("float32", like.shape)

    def _constants(self, dtype: np.dtype, channels: int) -> np.ndarray:
        """Returns the mean and the deviation of each channel, on the scale of the pixels."""
        if not {np.size(self.mean), np.size(self.std)} <= {1, channels}:
            raise InputError(
                f"{self} needs one mean and std, or one for each of {channels} channels."
            )
        both = np.empty((2, channels))
        both[0], both[1] = self.mean, self.std
        return (both * 255 if dtype == np.uint8 and both.max() <= 1 else both).astype(np.float32)

    def apply(self, images: np.ndarray, draws: np.ndarray) -> np.ndarray:
        constants = self._constants(images.dtype, images.shape[3])
        if (
            images.strides[3] < images.strides[2]
        ):  # With a whole row of them, NumPy's loops are long.
            constants = constants[:, None].repeat(images.shape[2], 1)
        floats = images.astype(np.float32, copy=False)
        floats -= constants[0]
        floats /= constants[1]
        return floats


@dataclasses.dataclass(frozen=True)
class ChannelsFirst(Step):
    """Makes each image `[channels, height, width]`, as PyTorch wants, after all other steps.

    Attributes:
        feature: The images.
    """

    is_layout = True

    def apply(self, images: np.ndarray, draws: np.ndarray) -> np.ndarray:
        return images
