"""From a store's columns to the types that other Arrow readers expect."""

from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base.spans import offsets_of
from tff_clientdata.store.feature import Feature
from tff_clientdata.store.flat import Flat, flatten


def natural(feature: Feature, column: pa.Array) -> pa.Array:
    """Returns a column with a list for each dimension, of fixed size where the feature's is."""
    if feature.kind == "image":  # As Hugging Face holds images.
        fields = [column.cast(pa.binary()), pa.nulls(len(column), pa.string())]
        return pa.StructArray.from_arrays(fields, ["bytes", "path"])
    parts = flatten(feature, column)
    if feature.kind == "sparse":
        values, ranks = parts["values"], parts["shape"].counts
        indices = _lists(
            _lists(parts["indices"].values, ranks.repeat(values.counts)), values.counts
        )
        fields = [indices, _lists(*values), _lists(*parts["shape"])]
        return pa.StructArray.from_arrays(fields, ["indices", "values", "dense_shape"])
    if feature.shape is None:
        return pa.StructArray.from_arrays([_lists(*part) for part in parts.values()], list(parts))
    array = parts["values"].values
    for size, lengths in reversed(list(zip(feature.shape, _lengths(feature, parts), strict=True))):
        array = pa.FixedSizeListArray.from_arrays(array, size) if size else _lists(array, lengths)
    return array


def _lengths(feature: Feature, parts: dict[str, Flat]) -> list[Any]:
    """For each dimension, from the outside in, the length of each of its rows."""
    shape: Any = feature.shape
    counts, rank = parts["values"].counts, feature.ragged_rank
    if feature.is_fixed:
        rows = len(counts) * np.cumprod([1, *shape])
        return [np.broadcast_to(size, count) for size, count in zip(shape, rows, strict=False)]
    inner: list[Any] = [None] * (len(shape) - rank - 1)  # Of fixed size, unless there is a shape.
    if "shape" in parts:
        shapes = parts["shape"].values.to_numpy().reshape(len(counts), len(shape) - rank)
        counts, rows = shapes[:, 0], shapes.cumprod(axis=1)
        inner = [shapes[:, axis + 1].repeat(rows[:, axis]) for axis in range(len(inner))]
    ragged = [parts[f"lengths{level}"] for level in range(rank)]
    return [ragged[0].counts if rank else counts, *(r.values.to_numpy() for r in ragged), *inner]


def _lists(values: pa.Array, lengths: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(offsets_of(lengths), values)
