"""Reading a store with TensorFlow ops only."""

import collections
import functools
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tff_clientdata.store import Store
from tff_clientdata.store.decode import Run
from tff_clientdata.store.feature import Part, numpy_dtype
from tff_clientdata.tfdata import convert, mapped
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.gate import engine
from tff_clientdata.tfdata.specs import SpecLayout

# A temporary store this small goes into the graph, which then needs no file.
_MAX_EMBEDDED_BYTES = 64 << 10
_variant = tf.data.experimental.to_variant


class StoreGraph:
    """Some columns of a store, as datasets in a graph whose size is that of its shard count.

    Attributes:
        store: The store.
        decoder: What makes examples of the columns' parts.
        first_buffers: For each of those parts, the number of its first buffer in a block.
    """

    def __init__(self, store: Store, columns: tuple[int, ...], layout: SpecLayout) -> None:
        store.make_all_ready()
        self.store, self._layout = store, layout
        self._features = tuple(store.features[column] for column in columns)
        self.decoder = convert.decoder(self._features, layout)
        owner = store.temporary
        self._starts, self._sizes = (
            mapped.GraphArray(array, store.clients_file, owner)
            for array in (store.starts, store.sizes)
        )
        # A copy, because searching a part of a mapped file would copy that part each time.
        self._bounds = mapped.GraphArray(np.array(store.bounds, np.int64))
        self._shards, self._buffers = (
            mapped.GraphArray(array, store.blocks_file, owner)
            for array in (store.block_shards, store.block_buffers.reshape(-1))
        )
        self.first_buffers = [
            first
            for column, feature in zip(columns, self._features, strict=True)
            for first in itertools.accumulate(
                (part.num_buffers for part in feature.parts[:-1]),
                initial=store.columns.first_buffers[column],
            )
        ]

    def dataset(self, position: tf.Tensor) -> ClientDataset:
        """Returns the dataset of the client at a position."""
        with tf.device("/CPU:0"):
            start, size = self.rows_of(position)
            if not self.store.has_large_clients:
                return convert.from_runs(self._features, self._layout, self.runs(start, size))
            return self._in_pieces(start, size)

    def rows_of(self, positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns clients' first rows and sizes, and fails if the index has impossible ones."""
        starts, sizes = self._starts.take(positions), self._sizes.take(positions)
        fit = (starts >= 0) & (sizes >= 0) & (sizes <= self.store.manifest.num_examples - starts)
        message = f"{self.store.folder} is damaged (a client's rows are out of range)."
        check = tf.raw_ops.Assert(condition=tf.reduce_all(fit), data=[message])
        with tf.control_dependencies([check]):
            return tf.identity(starts), tf.identity(sizes)

    def spans(self, starts: tf.Tensor, sizes: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Cuts ranges of rows into pieces that each lie in one block, and returns as `cut` does."""
        if not self.store.manifest.splits_clients:
            return tf.range(tf.size(starts, tf.int64)), starts, sizes
        stops = starts + sizes
        owners, blocks = mapped.ranges(self._block_of(starts), self._block_of(stops) + 1)
        starts = tf.maximum(tf.gather(starts, owners), self._bounds.take(blocks))
        stops = tf.minimum(tf.gather(stops, owners), self._bounds.take(blocks + 1))
        return owners, starts, stops - starts

    def locate(self, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Returns each row's shard, its number in its block, and where that block's buffers are."""
        if len(self.store.block_ends) == 1:
            buffers = tf.tile(tf.constant(self.store.block_buffers), [tf.size(rows), 1])
            return tf.zeros_like(rows), rows, buffers
        blocks, width = self._block_of(rows), self.store.block_buffers.shape[1]
        buffers = self._buffers.take(blocks[:, None] * width + tf.range(width, dtype=tf.int64))
        return self._shards.take(blocks), rows - self._bounds.take(blocks), buffers

    def shard(self, number: Any) -> tf.Tensor:
        """Returns the bytes of a shard."""
        if len(self.store.manifest.shards) == 1:
            return self._map_shard(0)
        mapped.keep_alive(tf.compat.v1.get_default_graph(), self.store.temporary)
        # `tf.switch_case` would add all the branches to the graph again for each use.
        (data,) = tf.raw_ops.StatelessCase(
            branch_index=tf.cast(number, tf.int32),
            input=[],
            Tout=[tf.uint8],
            branches=self._branches,
            output_shapes=[[None]],
        )
        return data

    @functools.cached_property
    def _branches(self) -> list[Any]:
        return [
            tf.function(
                functools.partial(self._map_shard, number), autograph=False
            ).get_concrete_function()
            for number in range(len(self.store.manifest.shards))
        ]

    def _in_pieces(self, start: tf.Tensor, size: tf.Tensor) -> ClientDataset:
        """Reads a piece at a time, so that memory stays bounded."""
        _, starts, sizes = self.spans(start[None], size[None])
        _, starts, sizes = cut(starts, sizes, tf.ones_like(sizes) * self.store.piece_rows)
        pieces = _variant(tf.data.Dataset.from_tensor_slices((starts, sizes)))
        sliced = self.decoder.sliced
        mapped.keep_alive(pieces.graph, self.store.temporary)
        variant = tf.raw_ops.FlatMapDataset(
            input_dataset=pieces, other_arguments=[], f=self._read_piece, **sliced.attributes
        )
        parts = engine().datasets.of_variant(variant, sliced)
        return self.decoder.decode(parts.apply(tf.data.experimental.assert_cardinality(size)))

    @functools.cached_property
    def _read_piece(self) -> Any:
        def read(start: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
            components = self.decoder.components(self.runs(start, size))
            return _variant(engine().slices(components, self.decoder.sliced, 0))

        return engine().function(read, *[tf.TensorSpec([], tf.int64)] * 2, is_light=True)

    def _block_of(self, rows: tf.Tensor) -> tf.Tensor:
        after = tf.searchsorted(self._bounds.whole(), rows, "right", tf.int64)
        return tf.minimum(after, len(self.store.block_ends)) - 1

    def runs(self, start: tf.Tensor, size: tf.Tensor) -> list[Run]:
        """Reads rows that lie in one block."""
        shard, start, buffers = (tf.squeeze(found, 0) for found in self.locate(start[None]))
        data, firsts = self.shard(shard), self.first_buffers
        together: dict[int, tf.Tensor] = {}
        for dtype, indices in self._tables.items():
            offsets = tf.gather(buffers, [firsts[index] for index in indices])
            table = _read_table(data, offsets, tf.as_dtype(dtype), start, size)
            together.update(zip(indices, tf.unstack(table, len(indices)), strict=True))
        offsets = tf.unstack(buffers, self.store.block_buffers.shape[1])
        return [
            Run(together[index])
            if index in together
            else _read_part(part, data, iter(offsets[firsts[index] :]), start, size)
            for index, part in enumerate(self.decoder.parts)
        ]

    @functools.cached_property
    def _tables(self) -> dict[str, list[int]]:
        """By dtype, the parts that are scalar numbers, if many enough to read with one op."""
        found = collections.defaultdict(list)
        for index, part in enumerate(self.decoder.parts):
            if not part.is_list and not part.inner and numpy_dtype(part.dtype).kind in "biuf":
                found[part.dtype].append(index)
        return {dtype: indices for dtype, indices in found.items() if len(indices) > 2}

    def _map_shard(self, number: int) -> tf.Tensor:
        store = self.store
        file = store.manifest.shards[number]
        path = os.path.join(store.folder, file.name)
        size = file.size // mapped.LINE * mapped.LINE  # The rest is Arrow's footer.
        if store.temporary and len(store.manifest.shards) == 1 and file.size <= _MAX_EMBEDDED_BYTES:
            return tf.constant(np.fromfile(path, np.uint8, size))
        return mapped.map_file(path, size, tf.uint8, store.temporary)


def cut(starts: tf.Tensor, sizes: tf.Tensor, most: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Cuts each range into pieces of 1 to its `most`. Returns their ranges, starts and sizes."""
    owners, numbers = mapped.ranges(tf.zeros_like(starts), (sizes + most - 1) // most)
    starts, sizes, most = (tf.gather(vector, owners) for vector in (starts, sizes, most))
    return owners, starts + numbers * most, tf.minimum(sizes - numbers * most, most)


def _read_values(data: tf.Tensor, buffer: Any, dtype: tf.DType, start: Any, count: Any) -> Any:
    return typed(mapped.window(data, start * dtype.size + buffer, count * dtype.size), dtype)


def _read_table(data: tf.Tensor, buffers: Any, dtype: tf.DType, start: Any, count: Any) -> Any:
    """Returns the same rows of several buffers of scalars, as `[buffers, count]`."""
    indices = buffers[:, None] // dtype.size + tf.range(start, start + count)
    if dtype.is_bool:
        return typed(tf.gather(data, indices), dtype)
    return tf.gather(typed(data, dtype), indices)


def typed(raw: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns a vector of bytes as one of the numbers that they store."""
    if dtype.is_bool:
        return tf.cast(raw, dtype)
    return tf.bitcast(tf.reshape(raw, [-1, dtype.size]) if dtype.size > 1 else raw, dtype)


def _read_part(part: Part, data: tf.Tensor, buffers: Iterator[Any], start: Any, count: Any) -> Run:
    splits = None
    if part.is_list:
        splits = _read_values(data, next(buffers), tf.int64, start, count + 1)
        start, count = splits[0], splits[-1] - splits[0]
        splits -= start
    width = math.prod(part.inner)
    first, total = (start, count) if width == 1 else (start * width, count * width)
    if part.dtype == "string":
        offsets = _read_values(data, next(buffers), tf.int64, first, total + 1)
        text = _read_values(data, next(buffers), tf.uint8, offsets[0], offsets[-1] - offsets[0])
        values = mapped.to_string(text, offsets)
    else:
        values = _read_values(data, next(buffers), tf.as_dtype(part.dtype), first, total)
    if part.inner:
        values = tf.reshape(values, [count, *part.inner])
    return Run(values, splits)
