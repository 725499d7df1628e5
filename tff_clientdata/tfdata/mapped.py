"""Arrays in a graph that stays small: constants when they are tiny, mapped files otherwise."""

import os
from typing import Any

import numpy as np
import tensorflow as tf

from tff_clientdata.files.temporary import TemporaryFolder
from tff_clientdata.store.files import MappedFile
from tff_clientdata.tfdata.gate import engine

MAX_CONSTANT_BYTES = 8 << 10
LINE = 64
"""The bytes that `windows` copies at a time."""
_NOT_SAVEABLE = (
    "This function reads temporary files of tff_clientdata, which go when this process ends. Call "
    "save(path) on the ClientData, and trace the store that it returns."
)


def map_file(path: str, size: int, dtype: tf.DType, owner: Any) -> tf.Tensor:
    """Returns a file of `size` bytes as a vector, mapped each time the graph runs.

    Callers keep it and its slices on the CPU, or a GPU would get a copy of the whole file. The
    functions being traced keep `owner`, the file's temporary folder if it has one, alive.
    """
    vector = engine().map_file(path, size // dtype.size, dtype)
    keep_alive(vector.graph, owner)
    return vector


def keep_alive(graph: Any, owner: Any) -> None:
    """Makes a function being traced, and those that call it, keep a temporary folder alive.

    Such a function is refused by `tf.saved_model.save`, since the folder will be gone.
    """
    while owner is not None and graph.building_function:
        graph._tff_clientdata_files = {owner, *getattr(graph, "_tff_clientdata_files", ())}
        graph.mark_as_unsaveable(_NOT_SAVEABLE)
        graph = graph.outer_graph


def folders_of(function: Any) -> set[Any]:
    """Returns the temporary folders that a concrete function reads."""
    return getattr(function.graph, "_tff_clientdata_files", set())


def window(vector: tf.Tensor, start: Any, count: Any) -> tf.Tensor:
    """Returns a copy of `vector[start : start + count]`, and fails if that is out of range."""
    # An aligned slice of a vector would share the read-only mapping, and an op that then worked in
    # place would crash the process. A slice of a row is always copied.
    begin, size = (
        tf.stack([tf.constant(row, tf.int64), at]) for row, at in ((0, start), (1, count))
    )
    return tf.reshape(tf.slice(tf.reshape(vector, [1, -1]), begin, size), [-1])


def ranges(starts: tf.Tensor, stops: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns, for every number in some ranges, which range it is in, and the number."""
    splits, numbers = _ragged_range(starts, stops)
    indices = tf.range(tf.size(numbers, tf.int64))
    return tf.searchsorted(splits[1:], indices, "right", tf.int64), numbers


def _ragged_range(starts: tf.Tensor, stops: tf.Tensor) -> Any:
    return tf.raw_ops.RaggedRange(starts=starts, limits=stops, deltas=tf.constant(1, tf.int64))


def windows(data: tf.Tensor, starts: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    """Returns each `data[start : start + count]` as a string, and fails if one is out of range."""
    shape, lines = tf.shape(starts), tf.reshape(data, [-1, LINE])
    starts, counts = tf.reshape(starts, [-1]), tf.reshape(counts, [-1])
    firsts, stops = starts // LINE, (starts + counts + (LINE - 1)) // LINE
    # A range from damaged offsets gets the line -1, which is refused, and allocates nothing.
    fits = (starts >= 0) & (counts >= 0) & (counts <= tf.size(data, tf.int64) - starts)
    splits, numbers = _ragged_range(tf.where(fits, firsts, -1), tf.where(fits, stops, 0))
    copied = tf.gather(lines, numbers)
    found = _substrings(copied, splits[:-1] * LINE + starts % LINE, counts)
    return tf.reshape(found, shape)


def to_string(data: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """Returns the strings that lie between consecutive `offsets`, given the bytes they span."""
    return _substrings(data, offsets[:-1] - offsets[0], offsets[1:] - offsets[:-1])


def _substrings(data: tf.Tensor, starts: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
    # No op turns bytes into a string, but they are the tail of their serialized tensor.
    serialized = tf.io.serialize_tensor(data)
    header = tf.cast(tf.strings.length(serialized), tf.int64) - tf.size(data, tf.int64)
    return tf.strings.substr(serialized, starts + header, counts)


class GraphArray:
    """A NumPy vector that graphs can read parts of. `folder` may keep its file alive."""

    def __init__(
        self, array: np.ndarray, file: MappedFile | None = None, owner: Any = None
    ) -> None:
        """Wraps `array`, which is written to a temporary file if it is large and not in `file`."""
        self._array, self._dtype, self.folder = array, tf.as_dtype(array.dtype), owner
        self._path, self._start = None, 0
        if array.nbytes <= MAX_CONSTANT_BYTES:
            return
        offset = file.offset_of(array) if file else None
        if file and offset is not None:
            self._path, self._size = file.path, file.buffer.size
            self._start = offset // array.itemsize
        else:
            self.folder = TemporaryFolder()
            self._path, self._size = os.path.join(self.folder.path, "index"), array.nbytes
            array.tofile(self._path)

    def whole(self) -> tf.Tensor:
        """Returns the vector, or all of the `file` that it was found in."""
        if self._path is None:
            return tf.constant(self._array)
        return map_file(self._path, self._size, self._dtype, self.folder)

    def window(self, start: Any, count: Any) -> tf.Tensor:
        """Returns `count` values from `start` on."""
        with tf.device("/CPU:0"):
            return window(self.whole(), start + self._start if self._start else start, count)

    def take(self, indices: tf.Tensor) -> tf.Tensor:
        """Returns the values at some indices."""
        with tf.device("/CPU:0"):
            return tf.gather(self.whole(), indices + self._start if self._start else indices)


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
