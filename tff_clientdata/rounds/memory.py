"""How much memory examples take in their NumPy form: at a guess, and as measured."""

import math
from typing import Any

import numpy as np

from tff_clientdata.base.spans import as_indices
from tff_clientdata.sources.source import Source
from tff_clientdata.store import Columns, Feature, images
from tff_clientdata.store.block import reporting_damage
from tff_clientdata.store.decode import ColumnReader

_OBJECT_BYTES = 128  # A string's or an array's own, beside its contents.
_IMAGE_BYTES = 1 << 19  # A guess at an image whose size varies.


def feature_bytes(feature: Feature) -> int:
    """Returns the size of one example of a feature, apart from contents whose length varies."""
    shape: Any = feature.shape
    count = math.prod(shape) if feature.is_fixed else 0
    if feature.is_plain:
        return feature.plain_bytes
    return (count or _IMAGE_BYTES) if feature.kind == "image" else _OBJECT_BYTES * max(count, 1)


def decoded_bytes(source: Source) -> int:
    """Returns about how much memory a typical example takes."""
    gatherer = source.gatherer
    if gatherer.is_plain:
        return gatherer.plain_bytes
    own = sum(map(feature_bytes, gatherer.features))
    return own + max(source.row_bytes - gatherer.plain_bytes, 0)


class Meter:
    """Tells the sizes of a source's examples once they are read.

    Args:
        source: The source.
        made: What each feature is by then, after any augmentation.
        extra: Bytes to add for each example.

    Attributes:
        typical: The size of an example, judged by the mean.
        is_exact: Whether every example has that size.
    """

    def __init__(self, source: Source, made: list[Feature], extra: int) -> None:
        self._features, self._made = source.gatherer.features, made
        self._growth = {
            number: own.numpy_dtype.itemsize / self._features[number].numpy_dtype.itemsize
            for number, own in enumerate(made)
            if not own.is_plain and not (own.kind == "image" and own.is_fixed)
        }
        self._fixed = extra + sum(
            _OBJECT_BYTES if own.kind == "image" and not own.is_fixed else feature_bytes(own)
            for own in made
        )
        self.is_exact = not self._growth
        self.typical = self._fixed if self.is_exact else max(self._fixed, decoded_bytes(source))

    @reporting_damage
    def rows(self, found: Columns, /) -> np.ndarray:
        """Returns the size of each row, reading only offsets and images' headers."""
        sizes = np.full(found.num_rows, self._fixed)
        for number, reader, rows, places in self._varying(found):
            own = _lengths(self._features[number], reader, as_indices(rows))
            sizes[places] += (own * self._growth[number]).astype(np.int64)
        return sizes

    @reporting_damage
    def total(self, found: Columns, /) -> int:
        """Returns the sum of `rows`, at less cost."""
        size: float = found.num_rows * self._fixed
        for number, reader, rows, _ in self._varying(found):
            feature = self._features[number]
            is_image = feature.kind == "image"
            own = (
                _lengths(feature, reader, as_indices(rows)).sum()
                if is_image
                else reader.measure(rows)
            )
            size += own * self._growth[number]
        return int(size)

    def _varying(self, found: Columns) -> list[tuple[int, ColumnReader, Any, Any]]:
        return [
            (number, block.reader(wanted[number]), rows, places)
            for block, wanted, rows, places in found.pieces
            for number in self._growth
            # Strings that a block keeps decoded are shared with it, unless they become `str`.
            if number in wanted
            and (self._made[number].text or block.values(wanted[number]) is None)
        ]


def _lengths(feature: Feature, reader: ColumnReader, rows: np.ndarray) -> np.ndarray:
    """Returns the bytes of the contents of these rows."""
    reader.measure(rows)  # Which checks their offsets.
    extents = [own for part in reader.parts for own in part.extents(rows, rows + 1)]
    if feature.kind != "image":
        return np.sum([stops - starts for starts, stops in extents], 0)
    files, (starts, stops) = reader.parts[0].values.data, extents[-1]
    shape: Any = feature.shape
    sizes = [
        images.size_of(files[a:b]) for a, b in zip(starts.tolist(), stops.tolist(), strict=True)
    ]
    return np.fromiter(map(math.prod, sizes), np.int64) * shape[2]
