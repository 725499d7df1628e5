"""Finding a client in a graph, without a lookup table: one could not be checkpointed."""

from typing import Any

import numpy as np
import tensorflow as tf

from tff_clientdata.store.files import MappedFile
from tff_clientdata.store.ids import HASH_MASK, IdIndex
from tff_clientdata.tfdata.mapped import GraphArray, GraphStrings


def _int64(value: int) -> tf.Tensor:
    return tf.constant(value, tf.int64)


class GraphIds:
    """An `IdIndex` in TensorFlow ops."""

    def __init__(self, index: IdIndex, file: MappedFile | None, owner: Any) -> None:
        self._index = index
        self.texts = GraphStrings(index.offsets, index.data, file, owner)
        self._hashes, self._positions, self._bucket_ends = (
            GraphArray(array, file, owner)
            for array in (index.hashes, index.positions, index.bucket_ends)
        )

    def find(self, text: tf.Tensor) -> tf.Tensor:
        """Returns the position of an id, or -1."""
        codes = tf.cast(tf.io.decode_raw(text, tf.uint8)[: self._index.max_bytes], tf.int64) + 1
        factors = tf.constant(self._index.coefficients, tf.int64)[: tf.size(codes)]
        wanted = tf.bitwise.bitwise_and(tf.reduce_sum(codes * factors), _int64(HASH_MASK))
        bucket = wanted // _int64(self._index.bucket_width)
        has_previous = tf.minimum(bucket, 1)
        ends = self._bucket_ends.window(bucket - has_previous, has_previous + 1)
        start = ends[0] * has_previous
        hashes, positions = (
            a.window(start, ends[-1] - start) for a in (self._hashes, self._positions)
        )
        candidate = tf.reduce_sum(positions * tf.cast(tf.equal(hashes, wanted), tf.int64))
        return tf.where(tf.equal(self.texts[candidate], text), candidate, _int64(-1))


class GraphSubset:
    """Some positions of a parent, in any order, and the way back from the parent's."""

    def __init__(self, positions: np.ndarray, order: np.ndarray | None) -> None:
        """Takes the positions, and the order that sorts them unless they are sorted."""
        self.positions, self._count = GraphArray(positions), len(positions)
        self._sorted = self.positions if order is None else GraphArray(positions[order])
        self._order = None if order is None else GraphArray(order)

    def find(self, parent_position: tf.Tensor) -> tf.Tensor:
        """Returns where a position of the parent is in the subset, or -1."""
        with tf.device("/CPU:0"):
            rank = tf.searchsorted(self._sorted.whole(), parent_position[None], out_type=tf.int64)
        rank = tf.minimum(rank[0], self._count - 1)
        position = rank if self._order is None else self._order[rank]
        return tf.where(tf.equal(self._sorted[rank], parent_position), position, _int64(-1))


def check_found(position: tf.Tensor, text: tf.Tensor, message: str) -> tf.Tensor:
    """Returns the position of the id `text`, making the graph fail with `message` if it is -1."""
    data = [tf.strings.join(["ID '", text, f"' {message}"])]
    with tf.control_dependencies([tf.raw_ops.Assert(condition=position >= 0, data=data)]):
        return tf.identity(position)
