"""Between NumPy and Arrow, through their buffers.

Where pandas is installed, pyarrow imports it at the first `pa.array`, `to_numpy` or Python value
given to a compute function. That takes longer than making and reading a small store, so the code
that does those uses these functions.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tff_clientdata.base import lazy
from tff_clientdata.base.spans import offsets_of

pc = lazy.module("pyarrow.compute")


def from_numpy(values: np.ndarray) -> pa.Array:
    """Returns a vector as Arrow. Contiguous numbers are not copied."""
    if values.dtype == bool:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not values.dtype.isnative:
        return pa.array(values)
    kind, buffer = pa.from_numpy_dtype(values.dtype), pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(kind, len(values), [None, buffer])


def from_indices(indices: np.ndarray) -> pa.Array:
    """Returns integers as Arrow's int64."""
    return from_numpy(np.asarray(indices, np.int64))


def from_texts(texts: Sequence[str]) -> pa.Array:
    """Returns text as Arrow's large strings."""
    data = "".join(texts).encode()
    offsets = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))
    if offsets[-1] < len(data):  # Some characters take several bytes.
        offsets = offsets_of([len(text.encode()) for text in texts])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers)


def to_numpy(array: pa.Array, is_private: bool = False) -> np.ndarray:
    """Returns an array as NumPy. Numbers with no nulls are a view, read-only by default."""
    kind = array.type
    if array.null_count or not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return array.to_numpy(zero_copy_only=False)
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    dtype = np.dtype(f"{letter}{kind.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    if not is_private:
        values.flags.writeable = False
    return values


def is_missing(values: pa.Array) -> np.ndarray:
    """Tells which of a store's flat values stand for a missing one: NaN, or an empty string."""
    if pa.types.is_floating(values.type):
        return np.isnan(to_numpy(values))
    if values.type in (pa.large_string(), pa.large_binary()):
        return to_numpy(pc.binary_length(values)) == 0
    return np.zeros(len(values), bool)
