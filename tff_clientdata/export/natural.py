"""From a store's columns to the types that other Arrow readers expect."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.store.feature import Feature, Part, numpy_dtype
from tff_clientdata.store.values import offsets_of


class Flat(NamedTuple):
    """One part of some examples: all its values, and how many items each example has."""

    values: pa.Array
    counts: np.ndarray


def flatten(feature: Feature, column: pa.Array) -> dict[str, Flat]:
    """Returns the parts of a column by name, with values that every Arrow reader understands."""
    columns = column.flatten() if len(feature.parts) > 1 else [column]
    return {part.name: _flat(part, own) for part, own in zip(feature.parts, columns, strict=True)}


def _flat(part: Part, values: pa.Array) -> Flat:
    counts = np.ones(len(values), np.int64)
    if part.is_list:
        counts, values = pc.list_value_length(values).to_numpy(), values.flatten()
    if not part.is_scalar:
        values = values.flatten()
    if part.dtype == "bool":
        values = values.cast(pa.bool_())
    elif part.dtype == "bfloat16":
        values = pa.array(values.to_numpy().view(numpy_dtype("bfloat16")).astype(np.float32))
    elif part.dtype.startswith("complex"):
        pairs = values.to_numpy()
        values = pa.StructArray.from_arrays([pairs[::2], pairs[1::2]], ["real", "imag"])
    return Flat(values, counts)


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
