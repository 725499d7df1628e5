"""Copying rows from blocks' arrays into a result, with as few calls and copies as possible."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base.spans import as_indices
from tff_clientdata.store.columns import Piece

CALL_BYTES = 16 << 10
"""Copying this much costs about as much as one more call to NumPy."""

WIDE_BYTES = 256
"""Narrower rows cost less to copy twice than to copy by `ScatteredRows`."""

_CACHED_BYTES = 128 << 10  # So much stays in a core's own cache.


class ScatteredRows:
    """Rows of several arrays, in any order. Slicing copies them once, while other threads run.

    NumPy gathers from one array only. But an Arrow array of binary views can point into any number
    of buffers, and casting it copies what it points at.

    Args:
        arrays: One for each piece, of which `can_hold` is true.
        pieces: Which rows of each array go where.
        count: The number of rows.
    """

    def __init__(self, arrays: list[Any], pieces: list[Piece], count: int) -> None:
        self._like = arrays[0][:1]
        owners, rows = np.zeros((2, count), np.int64)
        for number, piece in enumerate(pieces):
            owners[piece.places], rows[piece.places] = number, as_indices(piece.rows)
        if ((rows < 0) | (rows >= np.array([*map(len, arrays)]).take(owners))).any():
            raise IndexError("a row is out of range")
        views = np.zeros((count, 4), np.int32)  # A length, an unused prefix, a buffer, an offset.
        views[:, 0], views[:, 2], views[:, 3] = self._like.nbytes, owners, rows * self._like.nbytes
        buffers = [pa.py_buffer(own.reshape(-1).view(np.uint8)) for own in (views, *arrays)]
        self._views = pa.Array.from_buffers(pa.binary_view(), count, [None, *buffers])

    @staticmethod
    def can_hold(array: np.ndarray) -> bool:
        """Tells whether views can point at the rows of an array of numbers."""
        return array.flags.c_contiguous and array.nbytes < 1 << 31

    def __getitem__(self, rows: slice) -> np.ndarray:
        copied = self._views[rows].cast(pa.large_binary())
        values = np.frombuffer(copied.buffers()[2], self._like.dtype, len(copied) * self._like.size)
        return values.reshape(-1, *self._like.shape[1:])


def copy(values: Any, rows: slice | np.ndarray, out: np.ndarray, places: Any) -> None:
    """Does `out[places] = values[rows]`, in the way that costs least."""
    if isinstance(rows, slice):
        out[places] = values[rows]
    elif isinstance(places, slice):
        if values.nbytes <= _CACHED_BYTES and len(values) <= 2 * len(rows):
            values = values.copy()  # Reading it in order first spares a cache miss for each line.
        values.take(rows, 0, out[places], "clip")  # Any other mode copies through a buffer.
    elif runs := list(_long_runs(places, out[:1].nbytes)):
        for start, stop in runs:
            first = places.item(start)
            values.take(rows[start:stop], 0, out[first : first + stop - start], "clip")
    elif out.ndim == 1 or out.dtype.hasobject or not out.size:
        out[places] = values.take(rows, 0)
    else:  # NumPy assigns items several times faster than it assigns rows.
        item = np.dtype((np.void, out[0].nbytes))
        taken = values.take(rows, 0)
        out.reshape(-1).view(item).put(places, taken.reshape(-1).view(item))


def _long_runs(places: np.ndarray, row_bytes: int) -> Iterator[tuple[int, int]]:
    """Yields the runs of consecutive places, if a call for each costs less than a second copy."""
    if row_bytes * 256 >= CALL_BYTES:
        breaks = (places[1:] - places[:-1] != 1).nonzero()[0] + 1
        if len(breaks) * CALL_BYTES < len(places) * row_bytes:
            yield from itertools.pairwise([0, *breaks.tolist(), len(places)])
