"""Serializes a batch as `tf.train.Example` records, a column at a time and without TensorFlow.

Each step works on an Arrow array of byte strings. The pieces of one example are neighbours in the
array's buffer, so joining them only drops offsets. The protobuf library builds one message at a
time, which takes up to five times as long.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.store.feature import Feature
from tff_clientdata.store.flat import flatten
from tff_clientdata.store.ids import text_buffers

BYTES_LIST, FLOAT_LIST, INT64_LIST = 1, 2, 3


class ChangedValueError(InputError):
    """A value that a record would not keep, and the `row` of the batch that has it."""

    row: int


def serialize(element: Any, batch: pa.RecordBatch, names: Iterable[str]) -> pa.Array:
    """Returns a record for each row, keyed by `names`, as `protos.example_decoder` reads it.

    Raises:
        ChangedValueError: If float32 or int64 would change a value.
    """
    entries = []
    features = zip(names, nested.leaves(element), batch.columns, strict=True)
    for name, feature, column in features:
        for key, (values, counts) in _lists(name, feature, column).items():
            encoded = _field(2, _feature(name, values, offsets_of(counts)))
            entries.append(_field(1, _concat(_field(1, _binary(key.encode()))[0], encoded)))
    return _field(1, _concat(*entries))


def _lists(name: str, feature: Feature, column: pa.Array) -> dict[str, tuple[pa.Array, Any]]:
    parts = flatten(feature, column)
    values, counts = parts["values"]
    lists = {
        f"{name}/ragged_row_lengths_{level}": tuple(parts[f"lengths{level}"])
        for level in range(feature.ragged_rank)
    }
    key = f"{name}/ragged_flat_values" if lists else name
    return {**lists, key: (values, counts * math.prod(feature.parts[0].inner))}


def _feature(name: str, values: pa.Array, bounds: np.ndarray) -> pa.Array:
    if values.type in (pa.large_string(), pa.large_binary()):
        return _field(BYTES_LIST, _joined(_field(1, values.cast(pa.large_binary())), bounds))
    numbers = values.to_numpy(zero_copy_only=False)
    is_float = numbers.dtype.kind == "f"
    with np.errstate(over="ignore"):
        stored = numbers.astype("<f4" if is_float else "<i8", copy=False)
    changed = (stored != numbers) & ~np.isnan(numbers) if is_float else (stored < 0) & (numbers > 0)
    if changed.any():
        error = ChangedValueError(
            f"The feature {name!r} has the {numbers.dtype} value {numbers[changed][0]}, which a "
            f"tf.train.Example would change to the {stored.dtype} {stored[changed][0]}."
        )
        error.row = int(bounds.searchsorted(changed.argmax(), "right")) - 1
        raise error
    if is_float:
        return _field(FLOAT_LIST, _field(1, from_buffers(4 * bounds, stored)))
    return _field(INT64_LIST, _field(1, _joined(_varints(stored), bounds)))


def _field(number: int, contents: pa.Array) -> pa.Array:
    """Returns each string as a length-delimited field."""
    tag = _binary(bytes([number << 3 | 2]))[0]
    return _concat(tag, _varints(pc.binary_length(contents).to_numpy()), contents)


def _varints(numbers: np.ndarray) -> pa.Array:
    rest = numbers.view(np.uint64)
    width = max(1, math.ceil(int(rest.max(initial=0)).bit_length() / 7))
    digits, used = np.empty((len(rest), width), np.uint8), np.ones((len(rest), width), bool)
    sizes = np.ones(len(rest), np.uint8)
    for place in range(width - 1):
        digits[:, place], rest = rest, rest >> np.uint64(7)
        used[:, place + 1] = more = rest > 0
        digits[:, place] |= more.view(np.uint8) << 7
        sizes += more
    digits[:, -1] = rest
    return from_buffers(offsets_of(sizes), digits[used])


def _joined(strings: pa.Array, bounds: np.ndarray) -> pa.Array:
    offsets, data = text_buffers(strings)
    return from_buffers(offsets[bounds], data)


def from_buffers(offsets: np.ndarray, data: np.ndarray) -> pa.Array:
    """Returns the strings between these offsets into some bytes, without copying them."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _binary(value: bytes) -> pa.Array:
    return pa.array([value], pa.large_binary())


def _concat(*pieces: Any) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, _binary(b"")[0])
