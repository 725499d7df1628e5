"""Python values as Arrow arrays, without the casts that Arrow's own inference makes silently."""

import collections
import datetime
import decimal
import itertools
import numbers
import os
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base import arrow, limits
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.ingest.tables.chunk import CELLS, check_depth, is_too_sparse, needed

_SINGLE = (
    *(str, bytes, numbers.Real, np.bool_, decimal.Decimal, uuid.UUID, os.PathLike),
    *(datetime.date, datetime.time, datetime.timedelta, np.datetime64),
)
_NANOSECONDS = ("nanosecond", "nanoseconds")
_ABSENT = ("NoneType", "NAType", "NaTType")


def to_arrow(name: str, values: Sequence[Any], depth: int = 0) -> pa.Array:
    """Returns a column's values: single values, lists or dicts. A mix of types becomes cells."""
    check_depth(name, depth)
    types = set(map(type, values))
    if len(types) > 1 or any(kind.__name__ in _ABSENT[1:] for kind in types):
        values = [None if _is_absent(value) else value for value in values]
        types = set(map(type, values))
    types.discard(type(None))
    if not types:
        return pa.nulls(len(values))
    if all(issubclass(kind, Mapping) for kind in types):
        fields = by_key(name, values, depth + 1)
        if not fields:
            return pa.nulls(len(values), pa.struct([]))
        return pa.StructArray.from_arrays(list(fields.values()), list(fields))
    if all(issubclass(kind, list | tuple | np.ndarray) for kind in types):
        lists = [() if value is None else value for value in values]
        items = to_arrow(name, list(itertools.chain.from_iterable(lists)), depth + 1)
        return pa.LargeListArray.from_arrays(offsets_of(list(map(len, lists))), items)
    if not all(issubclass(kind, _SINGLE) for kind in types):
        raise InputError(
            f"The column {name!r} holds values of the types {sorted(t.__name__ for t in types)}, "
            "which make no tensor. Convert them to all numbers, all text, all lists or all "
            f"dicts; pass dtypes={{{name!r}: 'json'}} to keep them as JSON text; or leave the "
            "column out with columns=."
        )
    try:
        return _single_values(values, types)
    except UnicodeError as error:
        raise InputError(f"The column {name!r} holds text that is not Unicode: {error}") from error


def by_key(name: str, records: Sequence[Any], depth: int = 0, keep: Any = None) -> dict[str, Any]:
    """Returns a column for each key of some dicts, any of which may be `None`."""
    records = [record or {} for record in records]
    keys = keys_of(name, records, keep)
    return {
        str(key): to_arrow(f"{name}/{key}" if name else key, [r.get(key) for r in records], depth)
        for key in keys
    }


def keys_of(name: str, records: Sequence[Any], keep: Any = None) -> list[Any]:
    """Returns the needed keys of some dicts, unless they are too many to be columns."""
    counts = collections.Counter(itertools.chain.from_iterable(records))
    keys = [key for key in counts if keep is None or keep(str(key))]
    needed(repr(name) if name else "the table", list(map(str, keys[: limits.MAX_FEATURES])), bool)
    filled = sum(counts[key] for key in keys)
    if len(keys) > limits.MAX_FEATURES or is_too_sparse(len(records), len(keys), filled):
        raise InputError(
            f"{f'The column {name!r}' if name else 'The table'} has {len(keys):,} different keys "
            f"in {len(records):,} rows, such as {keys[-1]!r}, and each would be a column. The "
            f"limits are {limits.MAX_FEATURES:,} columns and {limits.MAX_EMPTY_CELLS:,} empty "
            "cells. Save such keys as values, in a list, or choose columns with columns=."
        )
    return keys


def _is_absent(value: Any) -> bool:
    return type(value).__name__ in _ABSENT or (isinstance(value, float) and value != value)


def _single_values(values: Sequence[Any], types: set[type]) -> pa.Array:
    if all(issubclass(kind, str | bytes) for kind in types):
        is_text = all(issubclass(kind, str) for kind in types)
        if is_text and None not in values:
            return arrow.from_texts(values)
        return pa.array(values, pa.large_string() if is_text else pa.large_binary())
    kind = next(iter(types))
    if issubclass(kind, datetime.datetime | datetime.timedelta):
        # Arrow would cut pandas' nanoseconds, and take a time without a zone for UTC.
        zones = {getattr(value, "tzinfo", None) is None for value in values if value is not None}
        if len(zones) > 1 or any(getattr(v, n, 0) for v in values for n in _NANOSECONDS):
            types = set()
    if len(types) == 1 or types == {int, float}:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):  # Such as integers too large to be floats.
            pass
    return CELLS.wrap_array(pa.array([None if v is None else to_cell(v) for v in values], "string"))


def to_cell(value: Any) -> str:
    """Returns a value as a file would spell it. A whole float is spelled as an integer."""
    if isinstance(value, float | np.floating):
        number = float(value)
        return str(int(number)) if number.is_integer() and abs(number) < 2**53 else repr(number)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return value.decode() if isinstance(value, bytes) else str(value)
