"""Finding a client in a graph, without a lookup table: one could not be checkpointed."""

import abc
import weakref

import tensorflow as tf

from tff_clientdata.sources.ids import NOT_A_CLIENT, Ids, IndexedIds, SubsetIds
from tff_clientdata.store import Store
from tff_clientdata.store.ids import HASH_MASK
from tff_clientdata.tfdata.checks import guarded
from tff_clientdata.tfdata.mapped import GraphArray, GraphStrings

_made: weakref.WeakKeyDictionary[Ids, "GraphIds"] = weakref.WeakKeyDictionary()


def graph_ids(ids: Ids) -> "GraphIds":
    """Returns some ids in TensorFlow ops. Views with the same clients share the result."""
    if ids not in _made:
        made = _GraphSubset(ids) if isinstance(ids, SubsetIds) else _GraphIndex(ids)  # type: ignore[arg-type]
        made.dtype = tf.string
        if ids.kind is int:
            is_narrow = all(-(2**31) <= own < 2**31 for own in ids.as_list())
            made.dtype = tf.int32 if is_narrow else tf.int64
        _made[ids] = made
    return _made[ids]


def _int64(value: int) -> tf.Tensor:
    return tf.constant(value, tf.int64)


class GraphIds(abc.ABC):
    """`Ids` in TensorFlow ops. `dtype` is the one that `tf.constant` gives the ids."""

    dtype: tf.DType

    @abc.abstractmethod
    def find(self, text: tf.Tensor) -> tf.Tensor:
        """Returns the position of the id with this text, or -1."""

    @abc.abstractmethod
    def text(self, position: tf.Tensor) -> tf.Tensor:
        """Returns the text of the id at a position."""

    def position(self, client_id: tf.Tensor) -> tf.Tensor:
        """Returns the position of an id, making the graph fail if it is no client's."""
        text = tf.strings.as_string(client_id) if client_id.dtype.is_integer else client_id
        position = self.find(text := tf.reshape(text, []))
        message = tf.strings.join(["ID '", text, f"' {NOT_A_CLIENT}"])
        return guarded(position, position >= 0, message)

    def id_at(self, position: tf.Tensor) -> tf.Tensor:
        """Returns the id at a position."""
        text = self.text(position)
        return tf.strings.to_number(text, self.dtype) if self.dtype.is_integer else text


class _GraphIndex(GraphIds):
    def __init__(self, ids: IndexedIds) -> None:
        home, file, owner = ids.home, None, None
        if isinstance(home, Store):
            local = home.local()
            home, file, owner = local.ids, local.clients_file, local.temporary
        self._index = index = home
        self._texts = GraphStrings(index.offsets, index.data, file, owner)
        self._hashes, self._positions, self._bucket_ends = (
            GraphArray(array, file, owner)
            for array in (index.hashes, index.positions, index.bucket_ends)
        )

    def text(self, position: tf.Tensor) -> tf.Tensor:
        return self._texts[position]

    def find(self, text: tf.Tensor) -> tf.Tensor:
        """Does `IdIndex.find`: hashes the text, and looks for that hash in its bucket."""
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
        return tf.where(tf.equal(self._texts[candidate], text), candidate, _int64(-1))


class _GraphSubset(GraphIds):
    def __init__(self, ids: SubsetIds) -> None:
        positions, order = ids.parent_positions, ids.order
        self._parent, self._count = graph_ids(ids.parent), len(positions)
        self._positions = GraphArray(positions)
        self._sorted = self._positions if order is None else GraphArray(positions[order])
        self._order = None if order is None else GraphArray(order)

    def text(self, position: tf.Tensor) -> tf.Tensor:
        return self._parent.text(self._positions.take(position))

    def find(self, text: tf.Tensor) -> tf.Tensor:
        there = self._parent.find(text)
        with tf.device("/CPU:0"):
            rank = tf.searchsorted(self._sorted.whole(), there[None], out_type=tf.int64)
        rank = tf.minimum(rank[0], self._count - 1)
        position = rank if self._order is None else self._order.take(rank)
        return tf.where(tf.equal(self._sorted.take(rank), there), position, _int64(-1))
