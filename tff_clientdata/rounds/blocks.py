"""Copies chosen rows out of a store's blocks, in as few calls to NumPy as their places allow."""

import collections
import itertools
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.rounds import buffers
from tff_clientdata.rounds.cutting import Place
from tff_clientdata.store.block import Block
from tff_clientdata.store.reader import SIGNS_OF_DAMAGE

CALL_BYTES = 4 << 10
"""Copying this much costs about as much as a call to NumPy."""

_MANY_COLUMNS = 8  # So many scalar columns of one dtype are read together, as one table.
_NOT_ONE_NUMBER = ("string", "complex64", "complex128")

_Run = tuple[Block, np.ndarray, slice]
"""A block, rows of it, and their place in the result."""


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
        source = self._source
        starts = source.starts.take(positions)
        low, high = min(starts.tolist()), max((starts + sizes).tolist())
        if low < 0 or high > source.bounds[-1]:
            for position in positions.tolist():
                source.spans(position)  # Reports the damage.
        number = source.block_at(low)
        try:
            if high > source.bounds[number + 1]:
                return self._from_many(rows + starts.repeat(counts), starts, counts)
            rows = rows + (starts - source.bounds[number] if number else starts).repeat(counts)
            block = source.block(number)
            arrays = [_take(own, rows) for own in block.sources(self._single)]
            for columns in self._tables:
                arrays.append(block.take_scalars(columns, rows))
            return arrays
        except SIGNS_OF_DAMAGE as error:
            raise source.damaged(error) from error

    def _from_many(
        self, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray
    ) -> list[np.ndarray]:
        source, ends = self._source, self._source.block_ends
        if source.manifest.splits_clients:
            numbers = ends.searchsorted(rows, "right")
        else:
            numbers = ends.searchsorted(starts, "right").repeat(counts)
        rows -= np.where(numbers > 0, ends.take(numbers - 1), 0)
        runs = self._runs(numbers, rows)
        arrays, by_block = [], None
        for column in self._single:
            out = self._empty(column, len(rows))
            if len(runs) <= 2 or out.nbytes > CALL_BYTES * len(runs):
                arrays.append(_fill(out, column, runs))
                continue
            if by_block is None:  # Fewer calls, for a second copy that restores the order.
                order = numbers.argsort(kind="stable")
                by_block, back = self._runs(numbers[order], rows[order]), np.empty_like(order)
                back[order] = np.arange(len(order))
            arrays.append(_fill(out, column, by_block).take(back, 0))
        for columns in self._tables:
            dtype = source.features[columns[0]].numpy_dtype
            arrays.append(table := buffers.empty((len(columns), len(rows)), dtype))
            for block, own, span in runs:
                table[:, span] = block.take_scalars(columns, own)
        return arrays

    def _runs(self, numbers: np.ndarray, rows: np.ndarray) -> list[_Run]:
        """Cuts rows, given by block and row in it, wherever the block changes."""
        changes = (numbers[1:] != numbers[:-1]).nonzero()[0] + 1
        spans = itertools.pairwise([0, *changes.tolist(), len(rows)] if len(rows) else [])
        return [(self._source.block(numbers.item(a)), rows[a:b], slice(a, b)) for a, b in spans]

    def _empty(self, column: int, count: int) -> np.ndarray:
        feature: Any = self._source.features[column]
        if not feature.is_fixed:
            return np.empty(count, object)
        return buffers.empty((count, *feature.shape), feature.numpy_dtype)


def _whole(source: Any) -> np.ndarray:
    return source if type(source) is np.ndarray else source.whole


# The rows are in range, and `take` buffers its output unless told to clip them.


def _take(source: Any, rows: np.ndarray) -> np.ndarray:
    values = _whole(source)
    if len(rows) * values.strides[0] < buffers.SMALL_BYTES:
        return values.take(rows, 0)
    return values.take(rows, 0, buffers.empty((len(rows), *values.shape[1:]), values.dtype), "clip")


def _fill(out: np.ndarray, column: int, runs: list[_Run]) -> np.ndarray:
    for block, rows, span in runs:
        _whole(block.reader(column).source).take(rows, 0, out[span], "clip")
    return out
