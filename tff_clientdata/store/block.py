"""A block: rows of a mapped shard, or of a batch in memory. Unread columns cost nothing."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError, StoreError
from tff_clientdata.base.spans import as_indices
from tff_clientdata.store import files
from tff_clientdata.store.decode import ColumnReader
from tff_clientdata.store.feature import Feature

SIGNS_OF_DAMAGE = (
    pa.ArrowException,
    OSError,
    ValueError,
    LookupError,
    AttributeError,
    OverflowError,
)
_MAPPED_BYTES = 16 << 20  # From this size, a private mapping costs less than a copy.
_Method = TypeVar("_Method", bound=Callable[..., Any])


class ShardLayout:
    """What all the blocks of a store share.

    Attributes:
        features: The feature in each column.
        first_buffers: How many of a block's buffers come before each column, and last all of them.
    """

    def __init__(self, element: Any) -> None:
        self.features: list[Feature] = nested.leaves(element)
        counts = (sum(part.num_buffers for part in own.parts) for own in self.features)
        self.first_buffers = [0, *itertools.accumulate(counts)]


class Block:
    """Rows with these `features`, whose columns `open_column` opens when they are first read."""

    path: str | None = None
    """The file that holds it, if one does."""

    def __init__(
        self, features: Sequence[Feature], num_rows: int, open_column: Callable[[int], ColumnReader]
    ) -> None:
        self.features, self.num_rows, self._open_column = features, num_rows, open_column
        self._readers: dict[int, ColumnReader] = {}
        self._values: dict[int, np.ndarray | None] = {}

    @classmethod
    def of_batch(cls, features: Sequence[Feature], batch: pa.RecordBatch) -> Block:
        """Returns a batch in the store's layout as a block."""
        return cls(features, len(batch), lambda c: ColumnReader.of_column(features[c], batch[c]))

    def reader(self, column: int) -> ColumnReader:
        """Returns the reader of a column."""
        reader = self._readers.get(column)
        if reader is None:
            reader = self._readers[column] = self._open_column(column)
        return reader

    def values(self, column: int) -> np.ndarray | None:
        """Returns a whole column in its NumPy form, if that is at hand. Nothing may change it."""
        try:
            return self._values[column]
        except KeyError:
            values = self._values[column] = self._at_hand(column)
            return values

    def _at_hand(self, column: int) -> np.ndarray | None:
        is_plain = self.features[column].is_plain
        return self.reader(column).arrays(0, self.num_rows) if is_plain else None

    def private_copy(self, column: int, rows: slice) -> np.ndarray:
        """Returns a range of rows in their NumPy form, in memory that is the caller's own."""
        if not self.features[column].is_plain:
            return self.reader(column).arrays(rows.start, rows.stop)
        view = cast(np.ndarray, self.values(column))[rows]
        return view.copy() if view.nbytes < _MAPPED_BYTES else self._large_copy(view)

    def _large_copy(self, view: np.ndarray) -> np.ndarray:
        return view.copy()

    def take_scalars(self, columns: tuple[int, ...], rows: slice | np.ndarray) -> np.ndarray:
        """Returns `[columns, rows]` of scalar numbers that share a dtype."""
        return np.stack([cast(np.ndarray, self.values(column))[rows] for column in columns])


class MappedBlock(Block):
    """A block of a shard, whose buffers begin at `starts`. Reading it parses no Arrow metadata.

    With `keeps_strings`, a column of strings that is read at random is decoded once, and kept.
    """

    def __init__(
        self,
        layout: ShardLayout,
        shard: files.MappedFile,
        num_rows: int,
        starts: np.ndarray,
        keeps_strings: bool,
    ) -> None:
        def open_column(column: int) -> ColumnReader:
            first, last = layout.first_buffers[column : column + 2]
            own = starts[first:last].tolist()
            return ColumnReader.of_shard(layout.features[column], num_rows, shard.buffer, own)

        super().__init__(layout.features, num_rows, open_column)
        self.path, self._shard, self._keeps_strings = shard.path, shard, keeps_strings
        self._first_buffers, self._starts = layout.first_buffers, starts
        self._scalars: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}

    def _at_hand(self, column: int) -> np.ndarray | None:
        feature = self.features[column]
        if self._keeps_strings and feature.is_fixed and feature.dtype == "string":
            return self.reader(column).arrays(0, self.num_rows)
        return super()._at_hand(column)

    def _large_copy(self, view: np.ndarray) -> np.ndarray:
        with contextlib.suppress(OSError):  # The store may have been overwritten since it opened.
            start = self._shard.offset_of(view) or 0
            return np.asarray(np.memmap(self._shard.path, view.dtype, "c", start, view.shape))
        return view.copy()

    def take_scalars(self, columns: tuple[int, ...], rows: slice | np.ndarray) -> np.ndarray:
        if (found := self._scalars.get(columns)) is None:  # One call then reads all the columns.
            dtype, buffer = self.features[columns[0]].numpy_dtype, self._shard.buffer
            starts = self._starts[[self._first_buffers[column] for column in columns]]
            items = np.frombuffer(buffer, dtype, buffer.size // dtype.itemsize)
            found = self._scalars[columns] = items, starts[:, None] // dtype.itemsize
        return found[0].take(found[1] + as_indices(rows))


def damaged(path: str, cause: object) -> StoreError:
    """Returns the error for a damaged store, or for one of its files."""
    return StoreError(
        f"{path} is damaged ({cause}). `tff-clientdata verify` tells which clients are "
        "affected; restore the store from a copy."
    )


def reporting_damage(method: _Method) -> _Method:
    """Makes a method of `Columns` raise `StoreError` where a shard holds impossible values."""

    @functools.wraps(method)
    def reporting(self: Any, columns: Any, *args: Any) -> Any:
        try:
            return method(self, columns, *args)
        except SIGNS_OF_DAMAGE as error:
            paths = sorted({piece.block.path for piece in columns.pieces} - {None})
            if not paths or isinstance(error, InputError | MemoryError):
                raise
            raise damaged(" or ".join(paths[:3]), error) from error

    return cast(_Method, reporting)


def checked(batch: pa.RecordBatch, rows: int | None = None) -> pa.RecordBatch:
    """Returns a batch read from a file, after checking its structure and its length."""
    batch.validate()
    if rows is not None and len(batch) != rows:
        raise ValueError(f"it has {len(batch)} rows instead of {rows}")
    return batch
