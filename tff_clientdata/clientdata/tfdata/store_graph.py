"""Reading a store with TensorFlow ops only."""

import collections
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tff_clientdata.clientdata.tfdata import convert, mapped
from tff_clientdata.clientdata.tfdata.fast import FastDataset, wrap
from tff_clientdata.clientdata.tfdata.specs import Layout
from tff_clientdata.store import Feature, Store
from tff_clientdata.store.decode import Run
from tff_clientdata.store.feature import Part

# A temporary store this small goes into the graph, which then needs no file.
_MAX_EMBEDDED_BYTES = 64 << 10


class Slices(NamedTuple):
    """A way to read each client whole, as tensors.

    Attributes:
        components: From a position to the tensors whose rows are the parts of its examples.
        decoder: What makes examples of those.
        client_bytes: The mean size of a client.
    """

    components: Callable[[tf.Tensor], list[tf.Tensor]]
    decoder: convert.Decoder
    client_bytes: int


class StoreGraph:
    """Some columns of a store, as datasets in a graph whose size is that of its shard count."""

    def __init__(self, store: Store, columns: list[int], layout: Layout) -> None:
        self._store, self._columns, self._layout = store, columns, layout
        self._features = tuple(store.features[column] for column in columns)
        self.decoder = convert.decoder(self._features, layout)
        owner = store.temporary
        self._starts, self._sizes = (
            mapped.GraphArray(array, store.clients_file, owner)
            for array in (store.starts, store.sizes)
        )
        # A copy, because searching a part of a mapped file would copy that part each time.
        self._bounds = mapped.GraphArray(np.concatenate([[0], store.block_ends]))
        self._shards, self._buffers = (
            mapped.GraphArray(array, store.blocks_file, owner)
            for array in (store.block_shards, store.block_buffers.reshape(-1))
        )
        counts = [sum(map(_buffer_count, feature.parts)) for feature in store.features]
        self._first_buffer = [0, *itertools.accumulate(counts)]

    def dataset(self, position: tf.Tensor) -> FastDataset:
        """Returns the dataset of the client at a position."""
        with tf.device("/CPU:0"):
            start, size = self._starts[position], self._sizes[position]
            if not self._store.has_large_clients:
                return convert.from_runs(self._features, self._layout, self._runs(start, size))
            return self._in_pieces(start, size)

    def slices(self) -> Slices | None:
        """Returns a way to read each client whole, where that is safe."""
        store = self._store

        def components(position: tf.Tensor) -> list[tf.Tensor]:
            with tf.device("/CPU:0"):
                runs = self._runs(self._starts[position], self._sizes[position])
                return self.decoder.components(runs)

        size = store.row_bytes * store.manifest.num_examples // store.manifest.num_clients
        # TensorFlow 2.14 crashes when it unbatches a tensor whose rows hold nothing.
        if store.has_large_clients or not all(part.width for part in self.decoder.parts):
            return None
        return Slices(components, self.decoder, size)

    def _in_pieces(self, start: tf.Tensor, size: tf.Tensor) -> FastDataset:
        """Reads a piece at a time, within one block each, so that memory stays bounded."""
        decoder = self.decoder
        stop = start + size
        first, last = self._block_of(start), self._block_of(tf.maximum(stop - 1, start))
        edges = [
            tf.range(start, stop, self._store.piece_rows),
            self._bounds.window(first + 1, last - first),
            stop[None],
        ]
        edges = tf.sort(tf.concat(edges, 0))

        def read(piece_start: tf.Tensor, piece_size: tf.Tensor) -> Any:
            with tf.device("/CPU:0"):
                components = decoder.components(self._runs(piece_start, piece_size))
            return convert.from_components(components, decoder.sliced, math.inf)

        read.autograph_info__ = None  # type: ignore[attr-defined]
        pieces = tf.data.Dataset.from_tensor_slices((edges[:-1], edges[1:] - edges[:-1]))
        parts = pieces.flat_map(read).apply(tf.data.experimental.assert_cardinality(size))
        return decoder.decode(wrap(parts, decoder.sliced))

    def _block_of(self, row: tf.Tensor) -> tf.Tensor:
        after = tf.searchsorted(self._bounds.whole(), row[None], "right", tf.int64)[0]
        return tf.minimum(after, len(self._store.block_ends)) - 1

    def _runs(self, start: tf.Tensor, size: tf.Tensor) -> list[Run]:
        """Reads rows that lie in one block."""
        width = self._first_buffer[-1]
        if len(self._store.block_ends) == 1:
            data, buffers = self._shard(0), tf.constant(self._store.block_buffers[0])
        else:
            block = self._block_of(start)
            start -= self._bounds[block]
            buffers = self._buffers.window(block * width, width)
            count = len(self._store.manifest.shards)
            branches: list[Any] = [functools.partial(self._shard, n) for n in range(count)]
            shard = tf.cast(self._shards[block], tf.int32)
            data = branches[0]() if count == 1 else tf.switch_case(shard, branches)
        firsts = [self._first_buffer[column] for column in self._columns]
        together: dict[int, tf.Tensor] = {}
        for dtype, indices in self._tables.items():
            offsets = tf.gather(buffers, [firsts[index] for index in indices])
            table = _read_table(data, offsets, tf.as_dtype(dtype), start, size)
            together.update(zip(indices, tf.unstack(table, len(indices)), strict=True))
        runs, offsets = [], tf.unstack(buffers, width)
        for index, feature in enumerate(self._features):
            if index in together:
                runs.append(Run(together[index]))
            else:
                own = iter(offsets[firsts[index] :])
                runs += [_read_part(part, data, own, start, size) for part in feature.parts]
        return runs

    @functools.cached_property
    def _tables(self) -> dict[str, list[int]]:
        """By dtype, the scalar numbers that are many enough to read with one op."""
        found = collections.defaultdict(list)
        for index, feature in enumerate(self._features):
            if feature == Feature(feature.dtype) and feature.numpy_dtype.kind in "biuf":
                found[feature.dtype].append(index)
        return {dtype: indices for dtype, indices in found.items() if len(indices) > 2}

    def _shard(self, number: int) -> tf.Tensor:
        store = self._store
        file = store.manifest.shards[number]
        path = os.path.join(store.folder, file.name)
        size = file.size // 8 * 8  # So that it divides into any number; the rest is Arrow's footer.
        if store.temporary and len(store.manifest.shards) == 1 and file.size <= _MAX_EMBEDDED_BYTES:
            return tf.constant(np.fromfile(path, np.uint8, size))
        return mapped.map_file(path, size, tf.uint8, store.temporary)


def _buffer_count(part: Part) -> int:
    return 1 + part.is_list + (part.dtype == "string")


def _read_values(data: tf.Tensor, buffer: Any, dtype: tf.DType, start: Any, count: Any) -> Any:
    return _typed(mapped.window(data, start * dtype.size + buffer, count * dtype.size), dtype)


def _read_table(data: tf.Tensor, buffers: Any, dtype: tf.DType, start: Any, count: Any) -> Any:
    """Returns the same rows of several buffers of scalars, as `[buffers, count]`."""
    indices = buffers[:, None] // dtype.size + tf.range(start, start + count)
    if dtype.is_bool:
        return _typed(tf.gather(data, indices), dtype)
    return tf.gather(_typed(data, dtype), indices)


def _typed(raw: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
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
