"""Parses `tf.train.Example` records of fixed shapes, many at a time and without TensorFlow.

It reads what protobuf's own serializers write: keys before values, and numbers packed.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base.errors import InputError
from tff_clientdata.formats.example_records import BYTES_LIST, FLOAT_LIST, INT64_LIST, from_buffers
from tff_clientdata.store import Columns, Feature, Gatherer, to_column
from tff_clientdata.store.ids import text_buffers


class _Spans(NamedTuple):
    """A range of the bytes `data` for each record."""

    data: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def first(self, number: int) -> "_Spans":
        """Returns the contents of the length-delimited field that each range must start with."""
        data, starts, stops = self
        sizes, at = np.zeros_like(starts), starts + 1
        is_unfinished = np.ones(len(starts), bool)
        for shift in range(0, 35, 7):
            digits = data.take(at, mode="clip") * is_unfinished
            sizes |= (digits & 127).astype(np.int64) << shift
            at += is_unfinished
            if not (is_unfinished := digits > 127).any():
                break
        if (at + sizes > stops).any() or (data.take(starts) != number << 3 | 2).any():
            raise InputError("A record is not a tf.train.Example with the expected features.")
        return _Spans(data, at, at + sizes)

    def only(self, number: int) -> "_Spans":
        """Does `first`, for a field that must fill its range."""
        if ((inner := self.first(number)).stops != self.stops).any():
            raise InputError("A record has more values than expected.")
        return inner

    def after(self, inner: "_Spans") -> "_Spans":
        """Returns what follows a field of each range."""
        return _Spans(self.data, inner.stops, self.stops)

    def strings(self) -> pa.Array:
        """Returns a copy of each range. The ranges must be in order."""
        with_gaps = from_buffers(np.stack([self.starts, self.stops], 1).reshape(-1), self.data)
        return with_gaps.take(np.arange(0, len(with_gaps), 2))


def parse(element: Mapping[str, Feature], records: pa.Array) -> pa.RecordBatch:
    """Returns one or more records in the store's layout. A feature is numbers, or one string.

    Raises:
        InputError: If a record is damaged, lacks a feature, or has values that do not fit it.
        NotTextError: If a text feature holds other bytes.
    """
    offsets, data = text_buffers(records)
    data = data if len(data) else np.zeros(1, np.uint8)  # Empty records too must fail to parse.
    rest, rows = _Spans(data, offsets[:-1], offsets[1:]).only(1), np.arange(len(records))
    names = pa.array([name.encode() for name in element], pa.large_binary())
    # A last row takes the keys that were not asked for. An empty range fails to parse.
    starts, stops = np.zeros((2, len(element) + 1, len(records)), np.int64)
    while len(rows):
        entry = rest.first(1)
        key = entry.first(1)
        value = entry.after(key).only(2)
        numbers = pc.index_in(key.strings(), names).fill_null(-1).to_numpy()
        starts[numbers, rows], stops[numbers, rows] = value.starts, value.stops
        has_more = entry.stops < rest.stops
        rest, rows = _Spans(data, entry.stops[has_more], rest.stops[has_more]), rows[has_more]
    columns = [
        _column(name, feature, _Spans(data, starts[number], stops[number]))
        for number, (name, feature) in enumerate(element.items())
    ]
    gatherer, batch = Gatherer(element), pa.record_batch(columns, list(element))
    return gatherer.batch(Columns.of_batch(gatherer.features, batch, gatherer.everything))


def _column(name: str, feature: Feature, lists: _Spans) -> pa.Array:
    if feature.dtype == "string":
        return lists.only(BYTES_LIST).only(1).strings()
    is_float, shape = feature.numpy_dtype.kind == "f", feature.parts[0].inner
    bounds, packed = text_buffers(
        lists.only(FLOAT_LIST if is_float else INT64_LIST).only(1).strings()
    )
    width = math.prod(shape)
    if is_float:
        is_whole = (np.diff(bounds) == 4 * width).all()
    else:  # A varint ends with its first byte below 128.
        ends = np.flatnonzero(packed < 128)
        is_whole = np.array_equal(ends[width - 1 :: width] + 1, bounds[1:])
    if not is_whole:
        raise InputError(f"A record's feature {name!r} does not have {width} values.")
    stored = packed.view("<f4") if is_float else _integers(packed, ends)
    values = stored.astype(feature.numpy_dtype, copy=False)
    if not is_float and (values != stored).any():
        raise InputError(f"A record's feature {name!r} has a value that is not {feature.dtype}.")
    return to_column(feature, values.reshape(-1, *shape))


def _integers(packed: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Returns the varints that end at these places, reading each from its highest digit down."""
    sizes = np.diff(ends, prepend=-1)
    longest = min(int(sizes.max()), 10)
    values: np.ndarray = packed.take(ends).astype(np.int16 if longest <= 2 else np.int64)
    for place in range(1, longest):
        digits = packed.take(ends - place, mode="clip") & 127
        values += (sizes > place) * (values * 127 + digits)
    return values
