"""One block of a mapped shard. Only the columns that are read cost anything."""

import functools
import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base import nested
from tff_clientdata.store import feature, files
from tff_clientdata.store.decode import ColumnReader


class Columns:
    """What all the blocks of a store share.

    Attributes:
        features: The feature in each column.
        first_buffers: How many of a block's buffers come before each column, and last all of them.
    """

    def __init__(self, element: Any) -> None:
        self._element = element
        self.features: list[feature.Feature] = nested.leaves(element)
        counts = (sum(part.num_buffers for part in own.parts) for own in self.features)
        self.first_buffers = [0, *itertools.accumulate(counts)]

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The schema of every shard."""
        return feature.schema(self._element)


class Block:
    """A shard's record batch of that `number`, which has `count` rows and these buffer offsets.

    Its members raise what Arrow and NumPy do if the files are damaged.
    """

    def __init__(
        self, columns: Columns, shard: files.MappedFile, number: int, count: int, starts: np.ndarray
    ) -> None:
        self._columns, self._shard, self._number = columns, shard, number
        self._count, self._starts = count, starts
        self._readers: dict[int, ColumnReader] = {}
        self._sources: dict[tuple[int, ...], list[Any]] = {}
        self._scalars: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}
        self._batch: pa.RecordBatch | None = None

    def reader(self, column: int) -> ColumnReader:
        """Returns the reader of a column."""
        reader = self._readers.get(column)
        if reader is None:
            first, last = self._columns.first_buffers[column : column + 2]
            own, starts = self._columns.features[column], self._starts[first:last].tolist()
            reader = ColumnReader.of_shard(own, self._count, self._shard.buffer, starts)
            self._readers[column] = reader
        return reader

    def sources(self, columns: tuple[int, ...]) -> list[Any]:
        """Returns `ColumnReader.source` of each of these columns."""
        sources = self._sources.get(columns)
        if sources is None:
            sources = self._sources[columns] = [self.reader(c).source for c in columns]
        return sources

    def take_scalars(self, columns: tuple[int, ...], rows: np.ndarray) -> np.ndarray:
        """Returns `[columns, rows]` of scalar numbers that share a dtype, in one copy."""
        if (found := self._scalars.get(columns)) is None:
            dtype = self._columns.features[columns[0]].numpy_dtype
            buffer = self._shard.buffer
            starts = self._starts[[self._columns.first_buffers[column] for column in columns]]
            items = np.frombuffer(buffer, dtype, buffer.size // dtype.itemsize)
            found = self._scalars[columns] = items, starts[:, None] // dtype.itemsize
        return found[0].take(found[1] + rows)

    @property
    def batch(self) -> pa.RecordBatch:
        """All of it, as Arrow."""
        if self._batch is None:
            batch = self._shard.batches().get_batch(self._number)
            if batch.schema != self._columns.schema:
                raise ValueError("its columns are not the manifest's")
            self._batch = checked(batch, self._count)
        return self._batch


def checked(batch: pa.RecordBatch, rows: int | None = None) -> pa.RecordBatch:
    """Returns a batch read from a file, after checking its structure and its length."""
    batch.validate()
    if rows is not None and len(batch) != rows:
        raise ValueError(f"it has {len(batch)} rows instead of {rows}")
    return batch
