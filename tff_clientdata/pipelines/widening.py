"""The one feature that holds all that a function returned for different batches or clients."""

import dataclasses
import math
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import widening
from tff_clientdata.ingest.tables.chunk import Ready
from tff_clientdata.pipelines.outputs import Column
from tff_clientdata.store import Feature, RaggedValue
from tff_clientdata.store.values import objects


def check_same_names(before: Any, now: Any) -> None:
    """Refuses two results, by path, that do not have the same features."""
    if before.keys() != now.keys():
        names = [list(map(nested.path_name, paths)) for paths in (now, before)]
        raise InputError(
            f"The function returned the features {names[0]}, but before that {names[1]}. It must "
            "always return the same ones."
        )


def join(name: str, before: Column, now: Column) -> Column:
    """Returns a column without rows, of the narrowest feature that holds the rows of both."""
    a, b = before.feature, now.feature
    if (a, a.text) != (b, b.text):
        if before.is_blank:
            a = _blank_like(a, b)
        if now.is_blank:
            b = _blank_like(b, a)
        if (joined := _joined(a, b)) is None:
            shown = [str(own).replace("string", "text" if own.text else "bytes") for own in (b, a)]
            raise InputError(
                f"The feature {name!r} is {shown[0]}, but before that it was {shown[1]}. It must "
                "always have the same kind of values and number of dimensions."
            )
        a = dataclasses.replace(joined, struct_axes=before.feature.struct_axes)
    if (a.class_names, a.struct_axes) != (b.class_names, b.struct_axes):
        a = dataclasses.replace(a, class_names=(), struct_axes=())
    return Column(a, pa.nulls(0), before.is_blank and now.is_blank)


def _blank_like(blank: Feature, other: Feature) -> Feature:
    """Gives a feature without values another's dtype, and any dimensions that it could not show."""
    shape = blank.shape and blank.shape + (other.shape or ())[len(blank.shape) :]
    return dataclasses.replace(blank, dtype=other.dtype, text=other.text, shape=shape)


def _as_dense(feature: Feature) -> Feature:
    return Feature(feature.dtype, feature.shape, text=feature.text)


def _joined(a: Feature, b: Feature) -> Feature | None:
    kinds = {a.kind, b.kind}
    if a.text != b.text or ("sparse" in kinds and len(kinds) > 1):
        return None
    if (dense := widening.join(_as_dense(a), _as_dense(b))) is None:
        return None
    if "ragged" not in kinds:
        return dataclasses.replace(dense, kind="sparse") if "sparse" in kinds else dense
    shape: Any = dense.shape
    rank = max(a.ragged_rank, b.ragged_rank, *(at for at, size in enumerate(shape) if not size))
    shape = (None,) * (rank + 1) + shape[rank + 1 :]
    return Feature(dense.dtype, shape, "ragged", rank, text=dense.text)


def widen(name: str, column: Column, feature: Feature) -> pa.Array:
    """Returns some rows as the column of a feature that `join` found to hold them."""
    old = column.feature
    if old == feature or ({old.kind, feature.kind} == {"dense"} and not column.is_blank):
        return widening.widen(name, Ready(old, column.array), feature)
    rows = store.to_arrays(old, pa.record_batch({"values": column.array}))
    if feature.is_fixed:
        return store.to_column(feature, _cast(name, rows, (None, *(feature.shape or ())), feature))
    return store.to_column(feature, objects(_example(name, row, feature) for row in rows))


def _example(name: str, row: Any, feature: Feature) -> Any:
    if feature.kind == "sparse":
        return dataclasses.replace(row, values=_cast(name, row.values, (), feature))
    lengths = list(getattr(row, "nested_row_lengths", ()))
    shape = (feature.shape or ())[len(lengths) :]
    flat = _cast(name, getattr(row, "flat_values", row), shape, feature)
    while len(lengths) < feature.ragged_rank:
        lengths.append(np.full(len(flat), flat.shape[1]))
        flat = flat.reshape(math.prod(flat.shape[:2]), *flat.shape[2:])
    return RaggedValue(flat, tuple(lengths)) if lengths else flat


def _cast(name: str, values: np.ndarray, shape: tuple[Any, ...], feature: Feature) -> np.ndarray:
    """Returns values in a feature's dtype. An empty array also gains the dimensions it lacks."""
    if values.size:
        return widening.cast(name, values, feature)
    lacking = (size or 0 for size in shape[values.ndim :])
    return np.empty((*values.shape, *lacking), feature.numpy_dtype)


def concatenate(name: str, columns: list[Column]) -> Column:
    """Returns the rows of each column in turn."""
    if len(columns) == 1:
        return columns[0]
    common = columns[0]
    for column in columns[1:]:
        common = join(name, common, column)
    arrays = [widen(name, column, common.feature) for column in columns]
    return common._replace(array=pa.concat_arrays(arrays))
