"""From a store's Arrow columns to NumPy, as views wherever the bytes allow."""

import io
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata.base import nested
from tff_clientdata.base.lazy import require
from tff_clientdata.store.feature import Feature, Part, numpy_dtype
from tff_clientdata.store.ids import text_buffers
from tff_clientdata.store.values import RaggedValue, SparseValue, objects

_BYTES = pa.large_binary()
_NO_OFFSETS = np.frombuffer(bytes(8), np.int64)


class Run(NamedTuple):
    """One part of some examples: its items and, for a list part, each example's bounds in them."""

    values: Any
    offsets: Any = None


class _PartReader(NamedTuple):
    """Views of a part's buffers. `values` has its items or, for strings, all their bytes."""

    part: Part
    list_offsets: np.ndarray | None
    string_offsets: np.ndarray | None
    values: np.ndarray

    @classmethod
    def of_column(cls, part: Part, column: pa.Array) -> "_PartReader":
        lists = None
        if part.is_list:
            lists = column.offsets.to_numpy() if len(column) else _NO_OFFSETS
            column = column.values
        count = len(column)
        if not part.is_scalar:
            column = column.values.slice(column.offset * part.width, count * part.width)
        if part.dtype == "string":
            strings = text_buffers(column) if len(column) else (_NO_OFFSETS, np.empty(0, np.uint8))
            return cls(part, lists, *strings)
        values = column.to_numpy().view(numpy_dtype(part.dtype))
        return cls(part, lists, None, values.reshape(count, *part.inner))

    @classmethod
    def of_shard(cls, part: Part, count: int, shard: Any, starts: Iterator[int]) -> "_PartReader":
        def offsets(count: int) -> np.ndarray:
            start = next(starts)
            return np.frombuffer(shard, np.int64, count + 1, start) if count else _NO_OFFSETS

        lists = None
        if part.is_list:
            lists = offsets(count)
            count = lists.item(-1)
        if part.dtype == "string":
            strings = offsets(count * part.width)
            return cls(part, lists, strings, np.frombuffer(shard, np.uint8, offset=next(starts)))
        items = count * math.prod(part.inner)
        values = np.frombuffer(shard, numpy_dtype(part.dtype), items, next(starts))
        return cls(part, lists, None, values.reshape(count, *part.inner) if part.inner else values)

    def extents(self, starts: np.ndarray, stops: np.ndarray) -> Iterator[tuple[Any, Any]]:
        """Yields the ranges of bytes that hold these rows in each buffer, offsets first."""
        for offsets, width in (self.list_offsets, 1), (self.string_offsets, self.part.width):
            if offsets is not None:
                yield 8 * starts * width, 8 * (stops * width + 1)
                starts, stops = (offsets.take(own * width, mode="clip") for own in (starts, stops))
        item_bytes = self.values[:1].nbytes
        yield starts * item_bytes, stops * item_bytes

    def views(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for offsets, width in (self.list_offsets, 1), (self.string_offsets, self.part.width):
            if offsets is not None:
                yield offsets[start * width : stop * width + 1]
                start, stop = offsets.item(start * width), offsets.item(stop * width)
        yield self.values[start:stop]

    def read(self, start: int, stop: int) -> Run:
        part, offsets, strings, values = self
        if offsets is not None:
            offsets = offsets[start : stop + 1]
            start, stop = int(offsets[0]), int(offsets[-1])
            offsets = offsets - start
        if strings is None:
            return Run(values[start:stop], offsets)
        strings = strings[start * part.width : stop * part.width + 1]
        buffers = [None, pa.py_buffer(strings), pa.py_buffer(values)]
        array = pa.Array.from_buffers(_BYTES, (stop - start) * part.width, buffers)
        array.validate(full=True)  # Damaged offsets would crash the conversion.
        return Run(array.to_numpy(False).reshape(stop - start, *part.inner), offsets)


class ColumnReader:
    """Reads ranges of examples from one feature's column."""

    def __init__(self, feature: Feature, count: int, parts: list[_PartReader]) -> None:
        self._feature, self._count, self._parts = feature, count, parts
        self._whole: np.ndarray | None = None

    @classmethod
    def of_column(cls, feature: Feature, column: pa.Array) -> "ColumnReader":
        """Reads an Arrow column."""
        columns = column.flatten() if len(feature.parts) > 1 else [column]
        return cls(feature, len(column), [*map(_PartReader.of_column, feature.parts, columns)])

    @classmethod
    def of_shard(cls, feature: Feature, count: int, shard: Any, starts: Any) -> "ColumnReader":
        """Reads `count` rows whose buffers begin at `starts` in a mapped shard, parsing nothing."""
        starts = iter(starts)
        parts = [_PartReader.of_shard(part, count, shard, starts) for part in feature.parts]
        return cls(feature, count, parts)

    @property
    def source(self) -> Any:
        """What a `slice` can index to get the NumPy form: at best, a plain view."""
        _, _, strings, values = self._parts[0]
        return values if strings is None and self._feature.is_fixed else self

    @property
    def whole(self) -> np.ndarray:
        """Every example in its NumPy form, which then stays in memory. Nothing may change it."""
        if self._whole is None:  # Before Python 3.12, a fork can leave `cached_property` locked.
            self._whole = self[0 : self._count]
        return self._whole

    def runs(self, start: int, stop: int) -> list[Run]:
        """Returns the stored parts of the examples from `start` to `stop`."""
        return [part.read(start, stop) for part in self._parts]

    def views(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yields the memory that holds these examples. Each is read only to find the next."""
        for part in self._parts:
            yield from part.views(start, stop)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return _assemble(self._feature, self.runs(rows.start, rows.stop))


def _assemble(feature: Feature, runs: Sequence[Run]) -> np.ndarray:
    if feature.kind == "image":
        return _decode_images(feature, runs[0].values)
    if feature.is_fixed:
        return runs[0].values
    values, *others = (
        [run.values[a:b] for a, b in itertools.pairwise(run.offsets.tolist())] for run in runs
    )
    if feature.kind == "sparse":
        return objects(
            SparseValue(indices.reshape(len(value), len(shape)), value, shape)
            for value, shape, indices in zip(values, *others, strict=True)
        )
    if len(others) > feature.ragged_rank:
        values = [value.reshape(shape) for value, shape in zip(values, others.pop(0), strict=True)]
    if others:
        return objects(map(RaggedValue, values, zip(*others, strict=True)))
    return objects(values)


def _decode_images(feature: Feature, files: np.ndarray) -> np.ndarray:
    pillow = require("PIL.Image")
    shape: Any = feature.shape
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[shape[2]]
    opened = (pillow.open(io.BytesIO(file), formats=("JPEG", "PNG")) for file in files)
    try:
        images = [np.atleast_3d(np.asarray(image.convert(mode))) for image in opened]
    except (SyntaxError, pillow.DecompressionBombError) as error:
        raise ValueError(f"an image cannot be decoded: {error}") from error
    if not feature.is_fixed:
        return objects(images)
    out = np.empty((len(images), *shape), np.uint8)
    return np.stack(images, out=out) if images else out


def to_arrays(element: Any, batch: pa.RecordBatch) -> Any:
    """Returns a batch in the store's layout as NumPy arrays, in the element's structure."""
    pairs = zip(nested.leaves(element), batch.columns, strict=True)
    return nested.pack(element, [ColumnReader.of_column(*p)[0 : len(batch)] for p in pairs])
