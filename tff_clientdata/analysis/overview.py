"""What a summary and the notebook view say of missing values and of attributes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata import store
from tff_clientdata.analysis import features, text
from tff_clientdata.base import arrow
from tff_clientdata.sources.source import source_of
from tff_clientdata.store.flat import flatten

if TYPE_CHECKING:
    from tff_clientdata import ClientData

_SHOWN_VALUES = 3


def missing_values(data: ClientData, num_examples: int, max_bytes: float) -> dict[str, int] | None:
    """Counts the NaN, empty text and missing categories of the features that have any.

    It reads only features of those kinds, and returns `None` if they are over about `max_bytes`, or
    if there is such a limit and they would have to be downloaded.
    """
    named = features.by_name(data).items()
    readable = {
        name: own
        for name, own in named
        if "float" in own.dtype or own.dtype == "string" or own.class_names
    }
    if not readable:
        return {}
    row_bytes = source_of(data).row_bytes
    if all(own.is_plain for own in readable.values()):
        row_bytes = sum(own.plain_bytes for own in readable.values())
    is_far = source_of(data).is_remote and max_bytes < np.inf
    if is_far or num_examples * row_bytes > max_bytes:
        return None
    source, counts = features.only(data, list(readable)), dict.fromkeys(readable, 0)
    gatherer = store.Gatherer(source.gatherer.as_bytes)
    for chunk in source.chunks():
        columns = gatherer.batch(chunk.columns).columns
        for (name, feature), column in zip(readable.items(), columns, strict=True):
            values = flatten(feature, column)["values"].values
            if feature.class_names:
                counts[name] += int(feature.is_missing(values.to_numpy()).sum())
            else:
                counts[name] += int(arrow.is_missing(values).sum())
    return {name: count for name, count in counts.items() if count}


def describe_attribute(column: pa.Array) -> str:
    """Returns an attribute's range or its commonest values, and how many clients lack it."""
    if pa.types.is_nested(column.type):
        return f"arrays of shape {np.shape(column[0].as_py())}"
    is_missing = arrow.is_missing(column)
    known, described = column.filter(~is_missing), []
    if len(known) and (pa.types.is_temporal(column.type) or _is_number(column.type)):
        values = known.to_numpy(zero_copy_only=False)
        shown = "{:.6g}" if values.dtype.kind == "f" else "{}"
        described = [f"{shown} to {shown}".format(values.min(), values.max())]
    elif len(known):
        values, counts = pc.value_counts(known).flatten()
        top = np.argsort(-counts.to_numpy(), kind="stable")[:_SHOWN_VALUES].tolist()
        described = [
            f"{text.printable(values[i].as_py(), 20)} ({counts[i].as_py():,})" for i in top
        ]
        described += [f"and {len(values) - len(top):,} more"] * (len(values) > len(top))
    return ", ".join(described + [f"{is_missing.sum():,} missing"] * bool(is_missing.any()))


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)
