"""Arrays in a graph that stays small: constants when they are tiny, mapped files otherwise."""

import os
from typing import Any

import numpy as np
import tensorflow as tf

from tff_clientdata.store.files import MappedFile
from tff_clientdata.store.temporary import TemporaryFolder

MAX_CONSTANT_BYTES = 8 << 10


def map_file(path: str, size: int, dtype: tf.DType, owner: Any) -> tf.Tensor:
    """Returns a file of `size` bytes as a vector, mapped each time the graph runs.

    Callers keep it and its slices on the CPU, or a GPU would get a copy of the whole file. The
    functions being traced keep `owner`, the file's temporary folder if it has one, alive.
    """
    tensor = tf.raw_ops.ImmutableConst(
        dtype=dtype, shape=[size // dtype.size], memory_region_name=path
    )
    # Constant folding would copy the whole file into private memory. It leaves alone any op that
    # has this private attribute, and an empty list has no other effect.
    empty_list = tf.compat.v1.AttrValue(list=tf.compat.v1.AttrValue.ListValue())
    tensor.op._set_attr("_scoped_allocator", empty_list)
    keep_alive(tensor.graph, owner)
    return tensor


def keep_alive(graph: Any, owner: Any) -> None:
    """Makes a function being traced, and those that call it, keep a temporary folder alive."""
    while owner is not None and graph.building_function:
        graph._tff_clientdata_files = {owner, *getattr(graph, "_tff_clientdata_files", ())}
        graph = graph.outer_graph


def window(vector: tf.Tensor, start: Any, count: Any) -> tf.Tensor:
    """Returns a copy of `vector[start : start + count]`, and fails if that is out of range."""
    # An aligned slice of a vector would share the read-only mapping, and an op that then worked in
    # place would crash the process. A slice of a row is always copied.
    begin, size = (
        tf.stack([tf.constant(row, tf.int64), at]) for row, at in ((0, start), (1, count))
    )
    return tf.reshape(tf.slice(tf.reshape(vector, [1, -1]), begin, size), [-1])


def to_string(data: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """Returns the strings that lie between consecutive `offsets`, given the bytes they span."""
    # No op turns bytes into a string, but they are the tail of their serialized tensor.
    serialized = tf.io.serialize_tensor(data)
    starts = offsets[:-1] + (tf.cast(tf.strings.length(serialized), tf.int64) - offsets[-1])
    return tf.strings.substr(serialized, starts, offsets[1:] - offsets[:-1])


class GraphArray:
    """A NumPy vector that graphs can read parts of."""

    def __init__(
        self, array: np.ndarray, file: MappedFile | None = None, owner: Any = None
    ) -> None:
        """Wraps `array`, which is written to a temporary file if it is large and not in `file`."""
        self._array, self._dtype, self._owner = array, tf.as_dtype(array.dtype), owner
        self._path, self._start = None, 0
        if array.nbytes <= MAX_CONSTANT_BYTES:
            return
        offset = file.offset_of(array) if file else None
        if file and offset is not None:
            self._path, self._size = file.path, file.buffer.size
            self._start = offset // array.itemsize
        else:
            self._owner = TemporaryFolder()
            self._path, self._size = os.path.join(self._owner.path, "index"), array.nbytes
            array.tofile(self._path)

    def whole(self) -> tf.Tensor:
        """Returns the vector, or all of the `file` that it was found in."""
        if self._path is None:
            return tf.constant(self._array)
        return map_file(self._path, self._size, self._dtype, self._owner)

    def window(self, start: Any, count: Any) -> tf.Tensor:
        """Returns `count` values from `start` on."""
        with tf.device("/CPU:0"):
            return window(self.whole(), start + self._start if self._start else start, count)

    def __getitem__(self, index: tf.Tensor) -> tf.Tensor:
        return tf.reshape(self.window(index, 1), [])


class GraphStrings:
    """Strings that graphs can read one of, given as Arrow's offsets and bytes."""

    def __init__(
        self,
        offsets: np.ndarray,
        data: np.ndarray,
        file: MappedFile | None = None,
        owner: Any = None,
    ) -> None:
        self._offsets, self._data = GraphArray(offsets, file, owner), GraphArray(data, file, owner)

    def __getitem__(self, index: tf.Tensor) -> tf.Tensor:
        offsets = self._offsets.window(index, 2)
        data = self._data.window(offsets[0], offsets[1] - offsets[0])
        return tf.reshape(to_string(data, offsets), [])
