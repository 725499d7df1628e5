"""Between batches and their features' arrays, without walking the structure for each batch."""

import collections
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tff_clientdata import nested
from tff_clientdata.store import Feature

Cutter = Callable[[Sequence[np.ndarray], Sequence[int]], list[Any]]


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


def cutter(structure: Any) -> Cutter:
    """Returns a function that cuts an array for each leaf at some bounds, into batches of views."""
    pack = nested.packer(structure)
    kind: Any = type(structure)
    keys = list(structure) if kind in (dict, collections.OrderedDict) else []
    is_flat = [path for path, _ in nested.items(structure)] == [(key,) for key in keys]

    def cut(arrays: Sequence[np.ndarray], bounds: Sequence[int]) -> list[Any]:
        spans = itertools.pairwise(bounds)
        return [pack(iter([array[start:stop] for array in arrays])) for start, stop in spans]

    def cut_flat(arrays: Sequence[np.ndarray], bounds: Sequence[int]) -> list[Any]:
        pairs, batches = [*zip(keys, arrays)], []  # noqa: B905  `strict` would double a call's cost.
        for span in map(slice, bounds, bounds[1:]):
            batches.append(batch := kind())
            for key, array in pairs:
                batch[key] = array[span]
        return batches

    return cut_flat if is_flat else cut


def example_bytes(feature: Feature) -> int:
    """Returns the memory that one example takes, or a guess where that varies."""
    if not feature.is_fixed:
        return 1 << 19 if feature.kind == "image" else 1 << 10
    item = 128 if feature.dtype == "string" else feature.numpy_dtype.itemsize
    shape: Any = feature.shape
    return math.prod(shape) * item
