"""Datasets of a table, read in steps of bounded size with a few vectorised ops for each.

A *step* is the ranges of examples that are read at once: many small clients, or a piece of a large
one.
"""

import functools

import tensorflow as tf

from tff_clientdata.tfdata import checks, convert, mapped
from tff_clientdata.tfdata.dataset import OTHER_POOL, ClientDataset
from tff_clientdata.tfdata.gate import engine
from tff_clientdata.tfdata.specs import SpecLayout
from tff_clientdata.tfdata.table import Table, offsets_of

PIECE_BYTES = 16 << 20
"""A larger client's own dataset is read a piece at a time."""

STEP_BYTES = 256 << 10
"""A step of the pooled dataset has at most about three times this, or one example."""

WORTH_A_CALL = 24 << 10
"""Gathering ranges copies them several times. For clients above this, a step each costs less."""

_MAX_CLIENTS = 512  # In a plan, so that the first example waits for few reads of a cold disk.
_variant = tf.data.experimental.to_variant


class Steps:
    """Reads a table of `num_clients` as datasets whose elements have this layout.

    Attributes:
        decoder: What makes examples of the table's parts.
        clients_per_plan: How many positions `plan` should be given at a time.
        are_many: Whether there are enough steps for a thread that reads ahead to pay.
        can_unbatch: Whether steps are safe to unbatch. TensorFlow 2.14 crashes on empty rows.
    """

    def __init__(self, table: Table, layout: SpecLayout, num_clients: int) -> None:
        self._table, self.decoder = table, convert.decoder(tuple(table.features), layout)
        client_bytes = int(table.row_bytes * table.mean_size) + 1
        self._is_one = client_bytes > WORTH_A_CALL
        self.clients_per_plan = min(_MAX_CLIENTS, 16 * STEP_BYTES // client_bytes + 1)
        self.are_many = client_bytes * num_clients > 4 * STEP_BYTES
        self.can_unbatch = all(part.width for part in table.parts)

    def client(self, position: tf.Tensor) -> ClientDataset:
        """Returns the dataset of the client at a position."""
        table, sliced = self._table, self.decoder.sliced
        with tf.device("/CPU:0"):
            sizes, _, addresses = table.locate(position[None], False)
            if table.max_size * table.row_bytes <= PIECE_BYTES:
                runs = table.read(addresses, tf.zeros_like(sizes), sizes, True)
                return convert.from_runs(tuple(table.features), self.decoder.layout, runs)
            most = tf.ones_like(sizes) * (PIECE_BYTES // table.row_bytes + 1)
            pieces = _variant(tf.data.Dataset.from_tensor_slices(_cut(addresses, sizes, most)[1]))
            for folder in table.folders:
                mapped.keep_alive(pieces.graph, folder)
            variant = tf.raw_ops.FlatMapDataset(
                input_dataset=pieces, other_arguments=[], f=self._read_piece, **sliced.attributes
            )
            parts = engine().datasets.of_variant(variant, sliced)
            parts = parts.apply(tf.data.experimental.assert_cardinality(sizes[0]))
            return self.decoder.decode(parts)

    @functools.cached_property
    def _read_piece(self) -> tf.types.experimental.ConcreteFunction:
        def read(piece: tf.Tensor) -> tf.Tensor:
            return _variant(engine().slices(self._read(piece, True), self.decoder.sliced, 0))

        spec = tf.TensorSpec([2 + self._table.width], tf.int64)
        return engine().function(read, spec, is_light=True)

    def plan(self, positions: tf.Tensor, tag: tf.Tensor) -> tf.Tensor:
        """Returns the steps that read these clients in order, as a vector of variants.

        A checkpoint holds planned steps, so each carries the tag of the data that it is for.
        """
        sizes, row_bytes, addresses = self._table.locate(positions, True)
        owners, ranges = _cut(addresses, sizes, 2 * STEP_BYTES // row_bytes + 1)
        if self._is_one:
            lengths = tf.ones_like(owners)
        else:
            numbers = tf.cumsum(ranges[:, 1] * tf.gather(row_bytes, owners)) // STEP_BYTES
            lengths = tf.unique_with_counts(numbers, tf.int64).count
        ranges = tf.pad(ranges, [[0, 0], [0, 1]], constant_values=tag)
        return tf.raw_ops.RaggedTensorToVariant(
            rt_nested_splits=[offsets_of(lengths)], rt_dense_values=ranges, batched_input=True
        )

    def read(self, step: tf.Tensor, tag: tf.Tensor) -> list[tf.Tensor]:
        """Returns the tensors whose rows are the parts of a step's examples."""
        ranges = tf.raw_ops.RaggedTensorFromVariant(
            encoded_ragged=step, input_ragged_rank=0, output_ragged_rank=0, Tvalues=tf.int64
        ).output_dense_values
        width = 2 + self._table.width
        ranges, tags = tf.split(tf.reshape(ranges, [-1, width + 1]), [width, 1], 1)
        is_own = tf.reduce_all(tf.equal(tags, tag), [0, 1])
        return self._read(checks.guarded(ranges, is_own, OTHER_POOL), self._is_one)

    def _read(self, ranges: tf.Tensor, is_one: bool) -> list[tf.Tensor]:
        width = self._table.width
        firsts, counts, addresses = tf.split(tf.reshape(ranges, [-1, 2 + width]), [1, 1, width], 1)
        firsts, counts = tf.reshape(firsts, [-1]), tf.reshape(counts, [-1])
        return self.decoder.components(self._table.read(addresses, firsts, counts, is_one))


def _cut(addresses: tf.Tensor, sizes: tf.Tensor, most: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Cuts each client into ranges of 1 to its `most` examples.

    Returns each range's client, and a row for each with its first example, count and address.
    """
    owners, numbers = mapped.ranges(tf.zeros_like(sizes), (sizes + most - 1) // most)
    addresses, sizes, most = (tf.gather(own, owners) for own in (addresses, sizes, most))
    bounds = tf.stack([numbers * most, tf.minimum(sizes - numbers * most, most)], 1)
    return owners, tf.concat([bounds, addresses], 1)
