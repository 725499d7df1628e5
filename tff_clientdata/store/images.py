"""Decoding a store's JPEG and PNG files, on all cores.

Pillow defines the pixels. simplejpeg and imagecodecs give the same ones for the usual kinds of
file, straight into the result and without the GIL, and so decode those where they are installed.
"""

import contextlib
import functools
import importlib.util
import io
import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import buffers, limits, threads
from tff_clientdata.base.lazy import module, require
from tff_clientdata.store.feature import Feature
from tff_clientdata.store.values import objects

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
"""Pillow's name for images with each number of channels."""

_PNG_START = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"
_PNG_KINDS = {1: b"\x08\x00", 3: b"\x08\x02", 4: b"\x08\x06"}  # The bit depth and the colour type.
_JPEG_SPACES = {1: ("Gray",), 3: ("Gray", "YCbCr")}
_TASK_BYTES = 1 << 17  # So many pixels take long enough to be worth handing to a thread.
_SMALLEST_BYTES = 4 << 10  # Starting on a file costs about as much as decoding so many.
_UINT8 = np.dtype(np.uint8)

_simplejpeg, _imagecodecs = module("simplejpeg"), module("imagecodecs")


def decode(feature: Feature, files: Sequence[bytes]) -> np.ndarray:
    """Returns the pixels of an image feature's files: one array, or a vector of arrays.

    Raises:
        ValueError: If a file is damaged, or does not have the feature's shape.
    """
    shape: Any = feature.shape
    if feature.is_fixed:
        out = pixels = buffers.empty((len(files), *shape), _UINT8)
    else:
        shapes = [(*size_of(file), shape[2]) for file in files]
        ends = [*itertools.accumulate(map(math.prod, shapes), initial=0)]
        pixels = buffers.empty((ends[-1],), _UINT8)
        out = objects(pixels[ends[n] : ends[n + 1]].reshape(own) for n, own in enumerate(shapes))
    # Several epochs hold each file several times. Its end tells it apart at less cost than a hash.
    first: dict[tuple[int, bytes], int] = {}
    distinct, repeats = [], []
    for index, file in enumerate(files):
        earlier = first.setdefault((len(file), file[-24:]), index)
        if earlier != index and files[earlier] == file:
            repeats.append((index, earlier))
        else:
            distinct.append(index)

    def decode_some(start: int) -> None:
        for index in distinct[start : start + step]:
            _decode_into(out[index], files[index])

    step = max(1, _TASK_BYTES // max(pixels.size // max(len(files), 1), _SMALLEST_BYTES))
    threads.map(decode_some, range(0, len(distinct), step))
    for index, earlier in repeats:
        out[index][...] = out[earlier]
    return out


def size_of(file: Any) -> tuple[int, int]:
    """Returns the height and width of the file in a buffer, reading only its header."""
    size = None
    if file[:16] == _PNG_START and len(file) >= 24:
        size = struct.unpack_from(">II", file, 16)[::-1]
    elif _is_installed("simplejpeg"):
        with contextlib.suppress(ValueError, KeyError):
            size = _simplejpeg.decode_jpeg_header(file)[:2]
    height, width = size or _opened(file).size[::-1]
    if height * width > limits.MAX_PIXELS:
        raise ValueError(f"an image has over {limits.MAX_PIXELS:,} pixels")
    return height, width


@functools.cache
def _is_installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _decode_into(out: np.ndarray, file: bytes) -> None:
    try:
        if _decode_png(out, file) if file.startswith(_PNG_START) else _decode_jpeg(out, file):
            return
    except (ValueError, KeyError, RuntimeError):
        pass  # These decoders refuse some files that Pillow reads, such as with stray bytes.
    image = _opened(file)
    if image.size[::-1] != out.shape[:2]:
        raise ValueError(f"an image is {image.height} by {image.width}, not {out.shape[:2]}")
    try:
        out[...] = np.atleast_3d(np.asarray(image.convert(MODES[out.shape[2]])))
    except SyntaxError as error:
        raise ValueError(f"an image cannot be decoded: {error}") from error


def _decode_png(out: np.ndarray, file: bytes) -> bool:
    """Decodes a PNG that holds just the wanted channels, and tells whether it was one."""
    height, width, channels = out.shape
    header = struct.pack(">II2s", width, height, _PNG_KINDS[channels])
    if file[16:26] != header or not _is_installed("imagecodecs"):
        return False
    _imagecodecs.spng_decode(file, out=out if channels > 1 else out[..., 0])
    return True


def _decode_jpeg(out: np.ndarray, file: bytes) -> bool:
    """Decodes a grey or colour JPEG of the wanted size, and tells whether it was one."""
    if not _is_installed("simplejpeg"):
        return False
    height, width, space, _ = _simplejpeg.decode_jpeg_header(file)
    channels = out.shape[2]
    if (height, width) != out.shape[:2] or space not in _JPEG_SPACES.get(channels, ()):
        return False
    _simplejpeg.decode_jpeg(file, "RGB" if channels == 3 else "GRAY", False, False, buffer=out)
    return True


def _opened(file: Any) -> Any:
    pillow = require("PIL.Image")
    try:
        return pillow.open(io.BytesIO(file), formats=("JPEG", "PNG"))
    except (SyntaxError, pillow.DecompressionBombError) as error:
        raise ValueError(f"an image cannot be decoded: {error}") from error
