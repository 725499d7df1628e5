"""Between batches and their features' arrays, without walking the structure for each batch."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tff_clientdata import nested
from tff_clientdata.store import Feature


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


def to_batches(structure: Any, arrays: Iterable[np.ndarray], bounds: Sequence[int]) -> list[Any]:
    """Cuts an array for each leaf at `bounds`, and returns the batches, which hold views."""
    slices, remaining = list(map(slice, bounds, bounds[1:])), iter(arrays)

    def build(node: Any) -> Iterable[Any]:
        pairs = nested.children(node)
        if pairs is None:
            return map(next(remaining).__getitem__, slices)
        children = [build(child) for _, child in pairs]
        rows = zip(*children, strict=True) if children else [()] * len(slices)
        if isinstance(node, tuple):
            return map(type(node)._make, rows) if nested.is_namedtuple(node) else rows  # type: ignore[attr-defined]
        return map(type(nested.rebuild(node, children)), map(zip, itertools.repeat([*node]), rows))

    return list(build(structure))


def example_bytes(feature: Feature) -> int:
    """Returns the memory that one example takes, or a guess where that varies."""
    if not feature.is_fixed:
        return 1 << 19 if feature.kind == "image" else 1 << 10
    item = 128 if feature.dtype == "string" else feature.numpy_dtype.itemsize
    return math.prod(feature.shape or ()) * item
