"""Copies chosen rows out of a store's blocks, in as few calls to NumPy as their places allow."""

import collections
import itertools
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base.spans import inverse
from tff_clientdata.rounds import buffers
from tff_clientdata.rounds.cutting import Place
from tff_clientdata.store.block import Block
from tff_clientdata.store.reader import SIGNS_OF_DAMAGE

CALL_BYTES = 16 << 10
"""Copying this much costs about as much as slicing arrays for a call to NumPy."""

_REORDER_BYTES = 200  # Grouping a row by block and back costs as much as copying so many bytes.
_MANY_COLUMNS = 8  # So many scalar columns of one dtype are read together, as one table.
_NOT_ONE_NUMBER = ("string", "complex64", "complex128")


class BlockGatherer:
    """Reads features of numbers in a fixed shape, or of objects that may be kept decoded.

    Args:
        source: The store.
        columns: The store's column of each of those features, by the feature's index.

    Attributes:
        places: What each of the arrays that it returns holds.
    """

    def __init__(self, source: store.Store, columns: dict[int, int]) -> None:
        alike = collections.defaultdict(list)
        for index, column in columns.items():
            own = source.features[column]
            if own.shape == () and own.kind == "dense" and own.dtype not in _NOT_ONE_NUMBER:
                alike[own.dtype].append(index)
        tables = [tuple(own) for own in alike.values() if len(own) >= _MANY_COLUMNS]
        single = sorted(columns.keys() - itertools.chain(*tables))
        self._source, self._single = source, tuple(map(columns.__getitem__, single))
        self._tables = [tuple(map(columns.__getitem__, table)) for table in tables]
        self.places: list[Place] = [*single, *tables]

    def take(
        self, positions: np.ndarray, sizes: np.ndarray, counts: np.ndarray, rows: np.ndarray
    ) -> list[np.ndarray]:
        """Returns a new array for each of `places`. The arguments are those of `gather.Wanted`."""
        starts = self._source.starts.take(positions)
        low, high = min(starts.tolist()), max((starts + sizes).tolist())
        return self.take_rows(rows + starts.repeat(counts), low, high)

    def take_rows(self, rows: np.ndarray, low: int, high: int) -> list[np.ndarray]:
        """Does `take` for rows of the store, which are all in `range(low, high)`."""
        source, bounds = self._source, self._source.bounds
        if low < 0 or high > bounds[-1]:
            raise source.out_of_range()
        number = source.block_at(low)
        try:
            if high > bounds[number + 1]:
                return self._from_many(rows)
            block, rows = source.block(number), rows - bounds[number] if number else rows
            arrays = [_take(own, rows) for own in block.sources(self._single)]
            for columns in self._tables:
                arrays.append(block.take_scalars(columns, rows))
            return arrays
        except SIGNS_OF_DAMAGE as error:
            raise source.damaged(error) from error

    def _from_many(self, rows: np.ndarray) -> list[np.ndarray]:
        numbers = self._source.block_ends.searchsorted(rows, "right")
        in_order = _Runs(self._source, numbers, rows)
        by_block = None
        arrays = []
        wanted: list[Place] = [*self._single, *self._tables]
        for columns in wanted:
            out, axis = self._empty(columns, len(rows)), int(isinstance(columns, tuple))
            if (len(in_order) - 2) * CALL_BYTES <= out.nbytes + len(rows) * _REORDER_BYTES:
                arrays.append(in_order.fill(out, columns))
                continue
            if by_block is None:  # Fewer calls, for a second copy that restores the order.
                order = numbers.astype(np.uint16).argsort(kind="stable")  # A radix sort.
                by_block = _Runs(self._source, numbers.take(order), rows.take(order))
                back = inverse(order)
            grouped = by_block.fill(self._empty(columns, len(rows)), columns)
            arrays.append(grouped.take(back, axis, out, "clip"))
        return arrays

    def _empty(self, columns: Place, count: int) -> np.ndarray:
        if isinstance(columns, tuple):
            dtype = self._source.features[columns[0]].numpy_dtype
            return buffers.empty((len(columns), count), dtype)
        feature: Any = self._source.features[columns]
        if not feature.is_fixed:
            return np.empty(count, object)
        return buffers.empty((count, *feature.shape), feature.numpy_dtype)


class _Runs:
    """Rows of a store, with the block of each, cut wherever the block changes."""

    def __init__(self, source: store.Store, numbers: np.ndarray, rows: np.ndarray) -> None:
        self._source, self._numbers, self._rows = source, numbers, rows
        self._changes = (numbers[1:] != numbers[:-1]).nonzero()[0] + 1
        self._runs: list[tuple[Block, np.ndarray, slice]] = []

    def __len__(self) -> int:
        return len(self._changes) + 1

    def fill(self, out: np.ndarray, columns: Place) -> np.ndarray:
        if len(self._rows) and not self._runs:
            for start, stop in itertools.pairwise([0, *self._changes.tolist(), len(self._rows)]):
                number, span = self._numbers.item(start), slice(start, stop)
                rows = self._rows[span] - self._source.bounds[number]
                self._runs.append((self._source.block(number), rows, span))
        for block, rows, span in self._runs:
            if isinstance(columns, tuple):
                out[:, span] = block.take_scalars(columns, rows)
            else:
                _whole(block.reader(columns).source).take(rows, 0, out[span], "clip")
        return out


def _whole(source: Any) -> np.ndarray:
    return source if type(source) is np.ndarray else source.whole


def _take(source: Any, rows: np.ndarray) -> np.ndarray:
    values = _whole(source)
    if len(rows) * values.strides[0] < buffers.SMALL_BYTES:
        return values.take(rows, 0)
    # The rows are in range, and `take` buffers its output unless told to clip them.
    return values.take(rows, 0, buffers.empty((len(rows), *values.shape[1:]), values.dtype), "clip")
