"""The features of batches: their arrays, and their size in memory."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import nested
from tff_clientdata.store import Feature, RaggedValue, SparseValue


def to_columns(structure: Any, batches: Sequence[Any]) -> list[Sequence[Any]]:
    """Returns, for each leaf of `structure`, its value in every batch."""
    pairs = nested.children(structure)
    if pairs is None:
        return [batches]
    return [
        column
        for key, child in pairs
        for column in to_columns(child, list(map(operator.itemgetter(key), batches)))
    ]


def lock(examples: Iterable[Any]) -> None:
    """Makes examples of varying shape read-only: every epoch's batches hold the same objects."""
    for example in examples:
        if isinstance(example, np.ndarray):
            example.setflags(write=False)
        elif isinstance(example, RaggedValue | SparseValue):
            lock(nested.leaves(vars(example)))


def example_bytes(feature: Feature) -> int:
    """Returns the memory that one example takes, or a guess where that varies."""
    if not feature.is_fixed:
        return 1 << 19 if feature.kind == "image" else 1 << 10
    item = 128 if feature.dtype == "string" else feature.numpy_dtype.itemsize
    shape: Any = feature.shape
    return math.prod(shape) * item
