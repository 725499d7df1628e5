"""From NumPy arrays, and Arrow columns of any layout, to the columns that a store holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import arrow, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.store.feature import Feature, Part, numpy_dtype, schema


def to_batch(element: Any, arrays: Any) -> pa.RecordBatch:
    """Returns examples in their NumPy form (see `values`) as a batch, sharing their memory."""
    columns = nested.leaves(nested.map_leaves(to_column, element, arrays))
    return pa.RecordBatch.from_arrays(columns, schema=schema(element))


def to_column(feature: Feature, array: np.ndarray) -> pa.Array:
    """Returns one feature's examples as its column. An image feature takes encoded bytes."""
    if not feature.parts[0].is_list:
        return _items(feature.parts[0], array, feature.text)
    if array.ndim > 1 and len(array):
        return _alike_examples(feature, array)
    examples = [_split(feature, example) for example in array]
    columns = []
    for part in feature.parts:
        runs = [example[part.name] for example in examples]
        joined = (
            np.concatenate(runs) if runs else np.empty((0, *part.inner), numpy_dtype(part.dtype))
        )
        offsets = offsets_of([len(run) for run in runs])
        columns.append(pa.LargeListArray.from_arrays(offsets, _items(part, joined, feature.text)))
    return _join(feature, columns)


def _alike_examples(feature: Feature, array: np.ndarray) -> pa.Array:
    """Does `to_column` for dense examples that have one shape, though the feature's may vary."""
    first, columns = _split(feature, array[0]), []
    for part in feature.parts:
        run = first[part.name]
        shape = (len(array) * len(run), *part.inner)
        joined = array.reshape(shape) if part.name == "values" else np.tile(run, len(array))
        offsets = np.arange(len(array) + 1) * len(run)
        columns.append(pa.LargeListArray.from_arrays(offsets, _items(part, joined, feature.text)))
    return _join(feature, columns)


def _split(feature: Feature, example: Any) -> dict[str, np.ndarray]:
    if feature.kind == "sparse":
        indices = example.indices.reshape(-1)
        return {"values": example.values, "shape": example.dense_shape, "indices": indices}
    runs = {}
    if feature.ragged_rank:
        for level, lengths in enumerate(example.nested_row_lengths):
            runs[f"lengths{level}"] = lengths.astype(np.int64)
        example = example.flat_values
    if len(feature.parts) - feature.ragged_rank > 1:
        runs["shape"] = np.array(example.shape, np.int64)
        example = example.reshape(-1)
    return {"values": example, **runs}


def _items(part: Part, array: np.ndarray, text: bool) -> pa.Array:
    dtype = numpy_dtype(part.dtype)
    same = array.dtype.kind in "OSUT" if dtype.hasobject else array.dtype.name == dtype.name
    if not same or array.shape[1:] != part.inner:
        raise InputError(
            f"Expected {part.dtype} values of shape {part.inner}, not {array.dtype} of shape "
            f"{array.shape[1:]}."
        )
    flat = np.ascontiguousarray(array, dtype).reshape(-1)
    if part.dtype == "string":
        values = pa.array(flat, pa.large_string() if text else pa.large_binary())
    else:
        values = arrow.from_numpy(flat.view(part.stored_dtype))
    if part.is_scalar:
        return values
    kind = pa.list_(values.type, part.width)
    return pa.Array.from_buffers(kind, len(array), [None], children=[values])


def _join(feature: Feature, columns: Sequence[pa.Array]) -> pa.Array:
    if len(columns) == 1:
        return columns[0]
    return pa.StructArray.from_arrays(columns, [part.name for part in feature.parts])


def conform(element: Any, target: pa.Schema, batch: pa.RecordBatch) -> pa.RecordBatch:
    """Returns `batch` in the store's layout, `target`; its columns match the features in order.

    Columns may be of any type that casts without loss. A ragged feature may be nested lists.

    Raises:
        InputError: If a column holds a null, or a value that does not fit.
    """
    columns = []
    for field, feature, column in zip(target, nested.leaves(element), batch.columns, strict=True):
        if _has_nulls(column):
            raise InputError(f"The feature {field.name!r} has missing values; fill or drop them.")
        try:
            if feature.ragged_rank and not pa.types.is_struct(column.type):
                column = _from_nested_lists(feature, column)
            columns.append(column if column.type == field.type else column.cast(field.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise InputError(f"The feature {field.name!r} is not {feature}: {error}") from error
    return pa.RecordBatch.from_arrays(columns, schema=target)


def _has_nulls(column: pa.Array) -> bool:
    if column.null_count:
        return True
    if pa.types.is_struct(column.type):
        return any(_has_nulls(child) for child in column.flatten())
    return pa.types.is_nested(column.type) and _has_nulls(column.flatten())


def _from_nested_lists(feature: Feature, column: pa.Array) -> pa.Array:
    offsets = offsets_of(pc.list_value_length(column).to_numpy())
    column = column.flatten()
    levels = []
    for _ in range(feature.ragged_rank):
        lengths = pc.list_value_length(column).cast(pa.int64())
        levels.append(pa.LargeListArray.from_arrays(offsets, lengths))
        offsets, column = offsets_of(lengths.to_numpy())[offsets], column.flatten()
    return _join(feature, [pa.LargeListArray.from_arrays(offsets, column), *levels])
