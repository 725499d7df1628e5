"""Arrays of one column whose dtypes or shapes differ between chunks, as one feature."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables.chunk import Ready
from tff_clientdata.store.values import objects


def join(a: store.Feature, b: store.Feature) -> store.Feature | None:
    """Returns the narrowest feature that holds the values of both, or `None` if there is none."""
    if a == b:
        return b if a.text else a
    if a.kind != b.kind or a.kind not in ("dense", "image") or None in (a.shape, b.shape):
        return None
    shapes, dtype = (a.shape or (), b.shape or ()), a.dtype
    if len(shapes[0]) != len(shapes[1]) or (a.kind == "image" and shapes[0][2] != shapes[1][2]):
        return None
    if b.dtype != dtype:
        if not all(name.startswith(("int", "uint", "float")) for name in (a.dtype, b.dtype)):
            return None
        dtype = np.promote_types(a.dtype, b.dtype).name
    shape = tuple(m if m == n else None for m, n in zip(*shapes, strict=True))
    return store.Feature(dtype, shape, a.kind, text=a.text and b.text)


def widen(name: str, ready: Ready, feature: store.Feature) -> pa.Array:
    """Returns some rows as the column of a feature that `join` found to hold them."""
    if ready.feature == feature or feature.kind == "image":
        is_same = ready.feature.text == feature.text
        return ready.array if is_same else ready.array.cast(feature.arrow_type)
    rows = store.to_arrays(ready.feature, pa.record_batch({"values": ready.array}))
    if ready.feature.is_fixed:
        return store.to_column(feature, cast(name, rows, feature))
    return store.to_column(feature, objects([cast(name, row, feature) for row in rows]))


def cast(name: str, values: Any, feature: store.Feature) -> Any:
    """Returns values in the dtype of a feature that `join` found, unless they would round."""
    if not isinstance(values, np.ndarray):
        field = "flat_values" if isinstance(values, store.RaggedValue) else "values"
        return dataclasses.replace(values, **{field: cast(name, getattr(values, field), feature)})
    if values.dtype.name in ("int64", "uint64") and feature.dtype == "float64":
        try:
            pa.array(values.reshape(-1)).cast(pa.float64())
        except pa.ArrowInvalid as error:
            raise InputError(
                f"The feature {name!r} mixes floats with integers that would round: {error}. Give "
                "it one dtype."
            ) from None
    try:
        with np.errstate(over="raise", under="ignore"):
            return values.astype(feature.numpy_dtype, copy=False)
    except FloatingPointError:
        raise InputError(
            f"The feature {name!r} has a value too large for {feature.dtype}. Give it a wider "
            "dtype with dtypes= or float_dtype=."
        ) from None
