"""From a store's Arrow columns to NumPy, as views wherever the bytes allow."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import arrow, nested
from tff_clientdata.base.spans import as_indices, ranges
from tff_clientdata.store import images
from tff_clientdata.store.feature import Feature, Part, numpy_dtype
from tff_clientdata.store.ids import text_buffers
from tff_clientdata.store.values import RaggedValue, SparseValue, objects

_BYTES = pa.large_binary()
_NO_OFFSETS = np.frombuffer(bytes(8), np.int64)


class Run(NamedTuple):
    """One part of some examples: its items and, for a list part, each example's bounds in them."""

    values: Any
    offsets: Any = None


class PartReader(NamedTuple):
    """Views of a part's buffers. `values` has its items or, for strings, all their bytes."""

    part: Part
    list_offsets: np.ndarray | None
    string_offsets: np.ndarray | None
    values: np.ndarray

    @classmethod
    def of_column(cls, part: Part, column: pa.Array, is_private: bool) -> "PartReader":
        lists = None
        if part.is_list:
            lists = arrow.to_numpy(column.offsets) if len(column) else _NO_OFFSETS
            column = column.values
        count = len(column)
        if not part.is_scalar:
            column = column.values.slice(column.offset * part.width, count * part.width)
        if part.dtype == "string":
            strings = text_buffers(column) if len(column) else (_NO_OFFSETS, np.empty(0, np.uint8))
            return cls(part, lists, *strings)
        values = arrow.to_numpy(column, is_private).view(numpy_dtype(part.dtype))
        return cls(part, lists, None, values.reshape(count, *part.inner))

    @classmethod
    def of_shard(cls, part: Part, count: int, shard: Any, starts: Iterator[int]) -> "PartReader":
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

    def measure(self, rows: slice | np.ndarray) -> int:
        """Returns these rows' bytes, after checking their offsets: bad ones would crash Arrow."""
        part, lists, strings, values = self
        if isinstance(rows, slice) and lists is None and strings is not None:
            bounds = strings[rows.start * part.width : rows.stop * part.width + 1]
            if bounds[0] < 0 or bounds[-1] > len(values) or (bounds[1:] < bounds[:-1]).any():
                raise ValueError("an offset is out of range")
            return 8 * (len(bounds) - 1) + bounds.item(-1) - bounds.item(0)
        items, size = as_indices(rows), 0
        counts = np.ones_like(items)
        if lists is not None:
            limit = len(values) if strings is None else (len(strings) - 1) // max(part.width, 1)
            (items, counts), size = _spans(lists, items, limit), 8 * len(items)
        if strings is not None:
            if lists is not None or part.width != 1:
                items = ranges(items * part.width, counts * part.width)
            counts, size = _spans(strings, items, len(values))[1], size + 8 * len(items)
        return size + int(counts.sum()) * values[:1].nbytes

    def arrow(self, count: int) -> pa.Array:
        """Returns the buffers of `count` rows as Arrow, uncopied, with strings as bytes."""
        part, lists, strings, values = self
        kind = part.arrow_type(False)
        item, items = (kind, count) if lists is None else (kind.value_type, lists.item(-1))
        buffers = [values.reshape(-1).view(np.uint8)] if strings is None else [strings, values]
        leaf = item if part.is_scalar else item.value_type
        array = pa.Array.from_buffers(leaf, items * part.width, [None, *map(pa.py_buffer, buffers)])
        if not part.is_scalar:
            array = pa.Array.from_buffers(item, items, [None], children=[array])
        if lists is None:
            return array
        return pa.Array.from_buffers(kind, count, [None, pa.py_buffer(lists)], children=[array])

    def read(self, start: int, stop: int, as_str: bool = False) -> Run:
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
        try:
            found = (array.view(pa.large_string()) if as_str else array).to_numpy(False)
        except pa.ArrowException:
            array.view(pa.large_string()).to_pylist()  # This raises Python's error for bad UTF-8.
            raise
        return Run(found.reshape(stop - start, *part.inner), offsets)


def _spans(offsets: np.ndarray, items: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns where some items start and their lengths, checked to lie within `limit`."""
    starts, stops = offsets.take(items), offsets[1:].take(items)
    lengths = stops - starts
    if len(items) and (starts | stops | lengths | (limit - stops)).min() < 0:
        raise ValueError("an offset is out of range")
    return starts, lengths


class ColumnReader:
    """Reads examples from one feature's column."""

    def __init__(
        self, feature: Feature, count: int, parts: list[PartReader], is_private: bool = False
    ) -> None:
        self._feature, self._count, self.parts, self._is_private = feature, count, parts, is_private
        self._arrow: pa.Array | None = None

    @classmethod
    def of_column(
        cls, feature: Feature, column: pa.Array, is_private: bool = False
    ) -> "ColumnReader":
        """Reads an Arrow column. One that `is_private` is a new copy, which need not be copied."""
        columns = column.flatten() if len(feature.parts) > 1 else [column]
        pairs = zip(feature.parts, columns, strict=True)
        parts = [PartReader.of_column(*pair, is_private) for pair in pairs]
        return cls(feature, len(column), parts, is_private)

    @classmethod
    def of_shard(cls, feature: Feature, count: int, shard: Any, starts: Any) -> "ColumnReader":
        """Reads `count` rows whose buffers begin at `starts` in a mapped shard, parsing nothing."""
        starts = iter(starts)
        parts = [PartReader.of_shard(part, count, shard, starts) for part in feature.parts]
        return cls(feature, count, parts)

    @classmethod
    def of_values(cls, feature: Feature, values: np.ndarray) -> "ColumnReader":
        """Reads a contiguous array of a plain feature."""
        return cls(feature, len(values), [PartReader(feature.parts[0], None, None, values)])

    @property
    def arrow(self) -> pa.Array:
        """The whole column, with strings as bytes, and with its offsets not yet checked."""
        if self._arrow is None:  # Before Python 3.12, a fork can leave `cached_property` locked.
            parts, names = zip(*((own.arrow(self._count), own.part.name) for own in self.parts))  # noqa: B905
            self._arrow = parts[0] if len(parts) == 1 else pa.StructArray.from_arrays(parts, names)
        return self._arrow

    def measure(self, rows: slice | np.ndarray) -> int:
        """Returns the size of these examples in bytes, after checking their offsets."""
        return sum(part.measure(rows) for part in self.parts)

    def take(self, rows: slice | np.ndarray) -> pa.Array:
        """Returns these examples as an Arrow column, with strings as bytes."""
        if not self._feature.is_plain:
            self.measure(rows)
        if isinstance(rows, slice):
            return self.arrow.slice(rows.start, rows.stop - rows.start)
        return pc.take(self.arrow, arrow.from_indices(rows))

    def runs(self, start: int, stop: int) -> list[Run]:
        """Returns the stored parts of the examples from `start` to `stop`."""
        return [part.read(start, stop) for part in self.parts]

    def arrays(self, start: int, stop: int, as_str: bool = False) -> np.ndarray:
        """Returns these examples in their NumPy form: a view of a plain feature, or else a copy.

        Raises:
            UnicodeError: If strings are asked for `as_str`, and are not UTF-8.
        """
        runs = [part.read(start, stop, as_str) for part in self.parts]
        return _assemble(self._feature, runs, self._is_private)


def _assemble(feature: Feature, runs: Sequence[Run], is_private: bool) -> np.ndarray:
    if feature.kind == "image":
        return images.decode(feature, runs[0].values.tolist())
    if feature.is_fixed:
        return runs[0].values
    values, *others = (_examples(run, is_private) for run in runs)
    if feature.kind == "sparse":
        return objects(
            SparseValue(indices.reshape(len(value), len(shape)), value, shape)
            for value, shape, indices in zip(values, *others, strict=True)
        )
    if len(others) > feature.ragged_rank:
        values = map(np.ndarray.reshape, values, others.pop(0))
    if others:
        return objects(map(RaggedValue, values, zip(*others, strict=True)))
    return objects(values)


def _examples(run: Run, is_private: bool) -> Iterable[np.ndarray]:
    """Returns each example's items, as views of one writable copy."""
    items, bounds = run.values, run.offsets.tolist()
    items = items if is_private and items.flags.writeable else items.copy()
    return [items[start:stop] for start, stop in itertools.pairwise(bounds)]


def to_arrays(element: Any, batch: pa.RecordBatch) -> Any:
    """Returns a batch in the store's layout as NumPy arrays, in the element's structure."""
    pairs = zip(nested.leaves(element), batch.columns, strict=True)
    return nested.pack(element, [ColumnReader.of_column(*p).arrays(0, len(batch)) for p in pairs])
