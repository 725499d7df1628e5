"""The NumPy forms of examples.

A client's values of one feature are one array whose first axis is examples. Where the feature's
shape is fixed that is a plain array. Otherwise it is a vector of objects, one per example: an
array, a `RaggedValue` or a `SparseValue`. Strings are `bytes` objects, or `str` where text
was asked for as that.
"""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tff_clientdata.base.spans import offsets_of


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
        dense = np.full(self.dense_shape, blank_like(self.values), self.values.dtype)
        dense[tuple(self.indices.T)] = self.values
        return dense


def blank_like(values: np.ndarray) -> Any:
    """Returns what pads these values: zero, or the empty one of their kind of string."""
    if not values.dtype.hasobject:
        return np.zeros((), values.dtype)
    return "" if values.size and isinstance(values.flat[0], str) else b""


def objects(items: Iterable[Any]) -> np.ndarray:
    """Returns a vector of objects, even where the items are arrays of one shape."""
    return np.fromiter(items, object)
