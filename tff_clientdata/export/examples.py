"""Which elements an export can hold as `tf.train.Example` records, and those records."""

from typing import Any

import pyarrow as pa

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.formats import example_records
from tff_clientdata.store.feature import schema

_REMEDY = "Change it with preprocess, leave it out with select, or use to_parquet or save."


def check(element: Any) -> None:
    """Raises `InputError` for a feature that could not be read back from an `Example`."""
    for name, feature in zip(schema(element).names, nested.leaves(element), strict=True):
        dims = feature.shape
        if feature.kind == "image":
            continue
        if feature.kind == "sparse" or feature.dtype.startswith("complex") or dims is None:
            readable = False
        elif rank := feature.ragged_rank:
            readable = all(dims[rank + 1 :])
        else:
            readable = dims.count(None) + (0 in dims and None in dims) <= 1
        if not readable:
            raise InputError(
                f"The feature {name!r} is {feature}, but a tf.train.Example holds only flat lists "
                f"of real numbers or strings, with no shapes or indices. {_REMEDY}"
            )


def serialize(element: Any, batch: pa.RecordBatch) -> pa.Array:
    """Returns a record for each row, or raises `InputError` if a value would change."""
    try:
        return example_records.serialize(element, batch, schema(element).names)
    except example_records.ChangedValueError as error:
        raise InputError(f"{error} {_REMEDY}") from None
