"""The NumPy forms of examples.

A client's values of one feature are one array whose first axis is examples. Where the feature's
shape is fixed that is a plain array. Otherwise it is a vector of objects, one per example: an
array, a `RaggedValue` or a `SparseValue`. Strings are `bytes` objects.
"""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class RaggedValue:
    """One example of a ragged feature, as `tf.RaggedTensor.from_nested_row_lengths` takes it."""

    flat_values: np.ndarray
    nested_row_lengths: tuple[np.ndarray, ...]

    def to_list(self) -> list[Any]:
        """Returns the values as nested lists."""
        rows = self.flat_values.tolist()
        for lengths in reversed(self.nested_row_lengths):
            rows = [rows[a:b] for a, b in itertools.pairwise(offsets_of(lengths))]
        return rows


@dataclasses.dataclass(frozen=True, eq=False)
class SparseValue:
    """One example of a sparse feature, as `tf.SparseTensor` takes it."""

    indices: np.ndarray
    values: np.ndarray
    dense_shape: np.ndarray

    def to_dense(self) -> np.ndarray:
        """Returns the values as a plain array, with zeros or empty strings elsewhere."""
        fill = b"" if self.values.dtype == object else 0
        dense = np.full(self.dense_shape, fill, self.values.dtype)
        dense[tuple(self.indices.T)] = self.values
        return dense


def objects(items: Iterable[Any]) -> np.ndarray:
    """Returns a vector of objects, even where the items are arrays of one shape."""
    return np.fromiter(items, object)


def offsets_of(lengths: Any) -> np.ndarray:
    """Returns where runs of these lengths start, and last where they end."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """Returns the concatenation of `arange(start, start + length)` for each pair."""
    offsets = offsets_of(lengths)
    indices = (starts - offsets[:-1]).repeat(lengths)
    indices += np.arange(offsets[-1])
    return indices


def within(lengths: np.ndarray) -> np.ndarray:
    """Returns the concatenation of `arange(length)` for each length."""
    return ranges(0, lengths)


def inverse(order: np.ndarray) -> np.ndarray:
    """Returns the permutation that undoes `order`."""
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return back


def cuts(weights: np.ndarray, budget: int) -> list[tuple[int, int]]:
    """Cuts `range(len(weights))` into spans that each weigh at most `budget` or hold one item."""
    offsets = offsets_of(weights)
    bounds = [0]
    while (start := bounds[-1]) < len(weights):
        stop = int(offsets.searchsorted(offsets[start] + budget, "right")) - 1
        bounds.append(max(stop, start + 1))
    return list(itertools.pairwise(bounds))
