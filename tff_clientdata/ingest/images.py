"""Image files as a store's feature, in a form that Pillow and TensorFlow decode to the same pixels.

Most JPEG and PNG files are kept byte for byte. The rest are decoded by Pillow and stored as PNG:
other formats, CMYK, photos with an EXIF orientation (which is applied), progressive JPEGs that
lack scans, colour read as grey, JPEGs or PNGs of under 8 bits read with an alpha channel, and
masks, whose palette indices or bits become grey levels.
"""

import contextlib
import io
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import limits, threads
from tff_clientdata.base.errors import InputError, MissingFileError
from tff_clientdata.base.lazy import require
from tff_clientdata.store.images import MODES

# Pillow reads more, some of them by running another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_EXIF_ORIENTATION, _TIFF_BITS = 274, 258
_THREADED_FROM_BYTES = 8 << 10  # Smaller files spend their time in Python, not in the codec.


ImageFile = tuple[bytes, str]
"""An image file's bytes, and what an error calls it."""


class ImageFormat(NamedTuple):
    """How all the images of one source are stored.

    Attributes:
        feature: What holds them. A height or width that varies is `None`.
        masks: Whether a pixel is its index in the palette, or its bit, and not its colour.
    """

    feature: store.Feature
    masks: bool

    def column(self, files: Iterable[ImageFile]) -> pa.Array:
        """Returns the column of some of the images, after checking that each decodes to its end.

        Raises:
            InputError: If a file is corrupt or cut short, or does not have the feature's shape.
        """
        named = list(files)

        def storable(pair: ImageFile) -> bytes:
            return _storable(*pair, self.feature.shape, self.masks)

        if sum(len(file) for file, _ in named) <= _THREADED_FROM_BYTES * len(named):
            return pa.array(map(storable, named), pa.large_binary())
        return pa.array(threads.map(storable, named), pa.large_binary())


def format_of(
    files: Iterable[ImageFile], channels: int | None, may_be_masks: bool = False
) -> ImageFormat:
    """Returns the format that holds all these images, from one pass over their headers.

    Args:
        files: The images.
        channels: 1, 3 or 4. By default 1 if all images are grey, 4 if some pixel of one is
            transparent, and otherwise 3.
        may_be_masks: Whether images that all have one number a pixel are read as those numbers,
            as Hugging Face does, unless `channels` is given.

    Raises:
        InputError: If a file is no image, is too large, or has more than uint8 pixels can hold.
    """
    if channels not in (None, *MODES):
        raise InputError(f"channels must be 1 (grey), 3 (RGB) or 4 (RGBA), not {channels!r}.")
    sizes, modes, needed = set(), set(), 1
    for file, name in files:
        with _opened(file, name) as image:
            sizes.add(image.size if _orientation(image) < 5 else _upright(image).size)
            modes.add(image.mode)
            if channels is None and needed < 4:
                needed = max(needed, _channels(image))
    widths, heights = ({size[axis] for size in sizes} for axis in (0, 1))
    shape = [found.pop() if len(found) == 1 else None for found in (heights, widths)]
    masks = may_be_masks and channels is None and modes <= {"1", "L", "P"} and modes != {"L"}
    channels = 1 if masks else channels or needed
    return ImageFormat(store.Feature("uint8", (*shape, channels), kind="image"), masks)


@contextlib.contextmanager
def _opened(file: bytes, name: str) -> Iterator[Any]:
    """Opens an image without decoding it. Any failure in the context names the file."""
    pillow = require("PIL.Image")
    try:
        image = pillow.open(io.BytesIO(file), formats=_FORMATS)
        if image.width * image.height > limits.MAX_PIXELS:
            raise pillow.DecompressionBombError
        if (bits := _bits(image, file)) > 8:
            raise InputError(
                f"{name} has {bits} bits a channel, and images are read as uint8. Convert it to "
                "8 bits, or give the pixels to from_table as arrays."
            )
        if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO: a camera's JPEG.
            raise InputError(f"{name} has several frames. Save each one you need as its own file.")
        yield image
    except InputError:
        raise
    except pillow.DecompressionBombError:
        raise InputError(
            f"{name} has over {limits.MAX_PIXELS:,} pixels. Shrink or remove it."
        ) from None
    except pillow.UnidentifiedImageError:
        raise InputError(
            f"{name} is not an image in one of the formats {', '.join(_FORMATS)}, or its header "
            "is damaged. Convert or remove it."
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError, LookupError, TypeError, struct.error) as e:
        raise InputError(f"{name} is corrupt or cut short ({e}). Replace or remove it.") from e


def _bits(image: Any, file: bytes) -> int:
    """Bits a channel in the file. Pillow's mode hides that it cuts 16-bit colour down to 8."""
    if image.format == "PNG":
        return file[24]
    if image.format == "TIFF":
        return max(image.tag_v2.get(_TIFF_BITS, (1,)))
    if image.format == "PPM" and image.mode == "RGB" and image.tile[0][0] != "raw":
        return image.tile[0][3][-1].bit_length()
    return 16 if image.mode[0] == "I" else 32 if image.mode == "F" else 8


def _orientation(image: Any) -> int:
    if image.format == "TIFF" or "exif" not in image.info:  # Pillow turns a TIFF upright itself.
        return 1
    value = image.getexif().get(_EXIF_ORIENTATION)
    return value if value in range(2, 9) else 1


def _upright(image: Any) -> Any:
    return image if _orientation(image) == 1 else require("PIL.ImageOps").exif_transpose(image)


def _channels(image: Any) -> int:
    if image.has_transparency_data and image.convert("RGBA").getextrema()[3][0] < 255:
        return 4
    return 1 if _is_grey(image) else 3


def _is_grey(image: Any) -> bool:
    return image.mode in ("1", "L", "LA")


def _storable(file: bytes, name: str, shape: Any, masks: bool) -> bytes:
    with _opened(file, name) as image:
        is_mask = masks and image.mode != "L"
        if _decoders_agree(image, file, shape[2]) and not is_mask:
            width, height = image.size
            image.draft(None, (1, 1))  # A JPEG is still read to its end, at a fraction of the cost.
            image.load()
        else:
            image = _upright(image)
            if is_mask:
                image = require("PIL.Image").fromarray(np.asarray(image).astype(np.uint8))
            else:
                image = image.convert("RGBA" if image.has_transparency_data else None)
                image = image.convert(MODES[shape[2]])
            image.info.clear()
            image.save(encoded := io.BytesIO(), "PNG", compress_level=1)
            (width, height), file = image.size, encoded.getvalue()
    if shape[0] not in (None, height) or shape[1] not in (None, width):
        raise InputError(f"{name} is {height} by {width} pixels, which is not the shape {shape}.")
    return file


def _decoders_agree(image: Any, file: bytes, channels: int) -> bool:
    if image.format == "PNG":
        _check_png_chunks(file)
        agree = channels != 4 or _bits(image, file) == 8
    else:
        agree = image.format in ("JPEG", "MPO") and image.mode != "CMYK" and channels != 4
        agree = agree and ("progressive" not in image.info or _has_all_scans(file, image.layers))
    return agree and (channels > 1 or _is_grey(image)) and _orientation(image) == 1


def _check_png_chunks(file: bytes) -> None:
    """Raises for damage that Pillow reads past and TensorFlow stops at."""
    view, at, kind = memoryview(file), 8, b""
    while kind != b"IEND":
        size, kind = struct.unpack_from(">I4s", file, at)
        end = at + 8 + size
        known = kind[:1].islower() or kind in (b"IHDR", b"PLTE", b"IDAT", b"IEND")
        if not known or file[end : end + 4] != zlib.crc32(view[at + 4 : end]).to_bytes(4, "big"):
            raise ValueError(f"the chunk {kind!r} is damaged")
        at = end + 4


def _has_all_scans(file: bytes, components: int) -> bool:
    """Whether a progressive JPEG refines every coefficient fully. Decoders guess the rest."""
    refined = 0
    for scan in re.finditer(rb"\xff\xda\x00[\x08\x0a\x0c]([\x01-\x03])", file):
        count = scan[1][0]
        first, last, precision = struct.unpack_from("3B", file, scan.end() + 2 * count)
        if precision & 15 == 0 and (first, last) != (0, 63):  # A scan of 0 to 63 is a thumbnail's.
            refined += count * (last - first + 1)
    return refined == 64 * components


def read_file(path: str) -> ImageFile:
    """Returns the image at a path, or raises `MissingFileError`."""
    if not os.path.isfile(path):
        raise MissingFileError(f"{path} is a broken link, or no regular file. Remove it.")
    with open(path, "rb") as file:
        return file.read(), path
