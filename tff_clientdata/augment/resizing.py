"""Bilinear resizing with antialiasing, through OpenCV."""

import functools
import importlib.util
import math
from typing import Any

import numpy as np

from tff_clientdata.base.lazy import require

DTYPES = ("uint8", "uint16", "int16", "float32", "float64")

_MAX_CHANNELS = 4  # Which every path of OpenCV takes.
_SHARP_FACTOR = 1.2  # Shrinking by no more needs no smoothing.
_LARGE_FACTOR = 4


@functools.cache
def opencv() -> Any:
    """Imports OpenCV, or says how to install it."""
    return require("cv2")


@functools.cache
def has_opencv() -> bool:
    """Tells whether OpenCV is installed."""
    return importlib.util.find_spec("cv2") is not None


def resize(image: np.ndarray, out: np.ndarray) -> None:
    """Fills a contiguous `[height, width, channels]` with an image of another size."""
    cv2, (height, width, channels) = opencv(), out.shape
    if channels > _MAX_CHANNELS:
        for first in range(0, channels, _MAX_CHANNELS):
            some = np.s_[..., first : first + _MAX_CHANNELS]
            resize(image[some], part := np.empty(out[some].shape, out.dtype))
            out[some] = part
        return
    rows, columns = image.shape[:2]
    if max(rows / height, columns / width) > _LARGE_FACTOR:  # Averaging first keeps filters short.
        rows, columns = min(rows, 2 * height), min(columns, 2 * width)
        image = cv2.resize(image, (columns, rows), interpolation=cv2.INTER_AREA)
    if max(rows / height, columns / width) > _SHARP_FACTOR:
        across, down = _smoothing(columns / width), _smoothing(rows / height)
        image = cv2.sepFilter2D(image, -1, across, down, borderType=cv2.BORDER_REFLECT)
    cv2.resize(image, (width, height), out, interpolation=cv2.INTER_LINEAR)


def _smoothing(factor: float) -> np.ndarray:
    """Returns the filter that goes before bilinear interpolation, to shrink by a factor.

    Pillow and torchvision widen the bilinear filter by that factor, which raises its variance from
    1/6 to factor**2 / 6. Passes of a filter with three taps add the difference.
    """
    variance = max(factor**2 - 1, 0) / 6
    passes = max(1, math.ceil(variance / 0.6))
    side = variance / passes / 2
    return functools.reduce(np.convolve, [np.array([side, 1 - 2 * side, side])] * passes)
