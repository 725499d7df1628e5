"""Reading a store with TensorFlow ops only.

A *span* is some consecutive rows of one block, given by its first row and its size.
"""

import collections
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_clientdata.store import Store
from tff_clientdata.store.decode import Run
from tff_clientdata.store.feature import Part, numpy_dtype
from tff_clientdata.tfdata import mapped
from tff_clientdata.tfdata.checks import guarded
from tff_clientdata.tfdata.table import Located, Table, offsets_of

# A temporary store this small goes into the graph, which then needs no file.
_MAX_EMBEDDED_BYTES = 64 << 10
_ROW_BYTES = 24  # What a string or a list costs beside its values.


class StoreTable(Table):
    """Some columns of a store, in a graph that grows only with its number of shards.

    A client's address is its first row.
    """

    def __init__(self, store: Store, columns: Sequence[int]) -> None:
        store = store.local()
        store.make_all_ready()
        self._store, manifest = store, store.manifest
        self.features = [store.features[column] for column in columns]
        self.width, self.max_size = 1, manifest.max_client_examples
        self.mean_size = manifest.num_examples / manifest.num_clients
        plain = sum(feature.plain_bytes for feature in self.features)
        self._is_plain = all(feature.is_plain for feature in self.features)
        self.row_bytes = plain + 1 if self._is_plain else store.row_bytes + _ROW_BYTES
        self.folders = {store.temporary} - {None}
        self._starts, self._sizes = (
            mapped.GraphArray(array, store.clients_file, store.temporary)
            for array in (store.starts, store.sizes)
        )
        # A copy, because searching a part of a mapped file would copy that part each time.
        self._bounds = mapped.GraphArray(np.array(store.bounds, np.int64))
        self._shards, self._buffers = (
            mapped.GraphArray(array, store.blocks_file, store.temporary)
            for array in (store.block_shards, store.block_buffers.reshape(-1))
        )
        self._first_buffers = [  # For each part, the number of its first buffer in a block.
            first
            for column, feature in zip(columns, self.features, strict=True)
            for first in itertools.accumulate(
                (part.num_buffers for part in feature.parts[:-1]),
                initial=store.columns.first_buffers[column],
            )
        ]

    def locate(self, positions: tf.Tensor, weigh: bool) -> Located:
        starts, sizes = self._starts.take(positions), self._sizes.take(positions)
        fit = (starts >= 0) & (sizes >= 0) & (sizes <= self._store.manifest.num_examples - starts)
        message = f"{self._store.folder} is damaged (a client's rows are out of range)."
        starts, sizes = guarded((starts, sizes), tf.reduce_all(fit), message)
        if self._is_plain or not weigh:
            return Located(sizes, tf.ones_like(sizes) * self.row_bytes, starts[:, None])

        def total(data: tf.Tensor, firsts: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(counts, 1)

        owners, firsts, counts = self._spans(starts, sizes)
        found = self._by_shard(total, firsts, counts, tf.TensorSpec([None], tf.int64))
        found = tf.math.unsorted_segment_sum(tf.maximum(found, 0), owners, tf.size(sizes))
        return Located(sizes, found // tf.maximum(sizes, 1) + _ROW_BYTES, starts[:, None])

    def read(
        self, addresses: tf.Tensor, firsts: tf.Tensor, counts: tf.Tensor, is_one: bool
    ) -> list[Run]:
        starts = tf.reshape(addresses, [-1]) + firsts
        if is_one and not self._store.manifest.splits_clients:
            return self._one_span(starts, tf.reshape(counts, []))
        _, starts, sizes = self._spans(starts, counts)
        # A span has a run of bytes in each buffer, and two in one of offsets: see `_run`.
        count = sum(1 + 2 * part.is_list + 2 * (part.dtype == "string") for part in self.parts)
        runs = self._by_shard(mapped.windows, starts, sizes, tf.TensorSpec([None, count], "string"))
        texts = iter(tf.unstack(tf.strings.reduce_join(runs, 0), count))
        return [_run(part, texts, sizes) for part in self.parts]

    def _spans(self, starts: tf.Tensor, sizes: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Cuts ranges of rows into spans. Returns each one's range, first row and size."""
        if not self._store.manifest.splits_clients:
            return tf.range(tf.size(starts, tf.int64)), starts, sizes
        stops = starts + sizes
        owners, blocks = mapped.ranges(self._block_of(starts), self._block_of(stops) + 1)
        starts = tf.maximum(tf.gather(starts, owners), self._bounds.take(blocks))
        stops = tf.minimum(tf.gather(stops, owners), self._bounds.take(blocks + 1))
        return owners, starts, stops - starts

    def _block_of(self, rows: tf.Tensor) -> tf.Tensor:
        after = tf.searchsorted(self._bounds.whole(), rows, "right", tf.int64)
        return tf.minimum(after, len(self._store.block_ends)) - 1

    def _in_blocks(self, rows: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Returns each row's shard, its number in its block, and where that block's buffers are."""
        if len(self._store.block_ends) == 1:
            buffers = tf.tile(tf.constant(self._store.block_buffers), [tf.size(rows), 1])
            return tf.zeros_like(rows), rows, buffers
        blocks, width = self._block_of(rows), self._store.block_buffers.shape[1]
        buffers = self._buffers.take(blocks[:, None] * width + tf.range(width, dtype=tf.int64))
        return self._shards.take(blocks), rows - self._bounds.take(blocks), buffers

    def _shard(self, number: Any) -> tf.Tensor:
        """Returns the bytes of a shard."""
        if len(self._store.shards) == 1:
            return self._map_shard(0)
        mapped.keep_alive(tf.compat.v1.get_default_graph(), self._store.temporary)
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
        maps = (functools.partial(self._map_shard, n) for n in range(len(self._store.shards)))
        return [tf.function(fn, autograph=False).get_concrete_function() for fn in maps]

    def _map_shard(self, number: int) -> tf.Tensor:
        store = self._store
        file = store.manifest.shards[number]
        path = os.path.join(store.folder, file.name)
        size = file.size // mapped.LINE * mapped.LINE  # The rest is Arrow's footer.
        if store.temporary and len(store.shards) == 1 and file.size <= _MAX_EMBEDDED_BYTES:
            return tf.constant(np.fromfile(path, np.uint8, size))
        return mapped.map_file(path, size, tf.uint8, store.temporary)

    def _one_span(self, start: tf.Tensor, size: tf.Tensor) -> list[Run]:
        """Reads one span, whose first row is in a vector, with one copy of each buffer's bytes."""
        shard, start, buffers = (tf.squeeze(found, 0) for found in self._in_blocks(start))
        data, firsts = self._shard(shard), self._first_buffers
        together: dict[int, tf.Tensor] = {}
        for dtype, indices in self._scalars.items():
            offsets = tf.gather(buffers, [firsts[index] for index in indices])
            table = _read_scalars(data, offsets, tf.as_dtype(dtype), start, size)
            together.update(zip(indices, tf.unstack(table, len(indices)), strict=True))
        offsets = tf.unstack(buffers, self._store.block_buffers.shape[1])
        return [
            Run(together[index])
            if index in together
            else _read_part(part, data, iter(offsets[firsts[index] :]), start, size)
            for index, part in enumerate(self.parts)
        ]

    @functools.cached_property
    def _scalars(self) -> dict[str, list[int]]:
        """By dtype, the parts that are scalar numbers, if many enough to read with one op."""
        found = collections.defaultdict(list)
        for index, part in enumerate(self.parts):
            if not part.is_list and not part.inner and numpy_dtype(part.dtype).kind in "biuf":
                found[part.dtype].append(index)
        return {dtype: indices for dtype, indices in found.items() if len(indices) > 2}

    def _by_shard(self, fn: Callable[..., Any], starts: Any, sizes: Any, spec: Any) -> tf.Tensor:
        """Returns `fn(a shard's bytes, *_byte_runs)` for each shard, with rows in spans' order."""
        shards, starts, buffers = self._in_blocks(starts)

        def within(shard: Any, *own: tf.Tensor) -> tf.Tensor:
            data = self._shard(shard)
            return fn(data, *self._byte_runs(data, *own))

        if len(self._store.shards) == 1:
            return within(0, starts, sizes, buffers)
        distinct = tf.unique(shards).y

        def visit(number: tf.Tensor, order: tf.Tensor, results: Any) -> Any:
            shard = tf.gather(distinct, number)
            own = tf.reshape(tf.where(tf.equal(shards, shard)), [-1])
            result = within(shard, *(tf.gather(t, own) for t in (starts, sizes, buffers)))
            return number + 1, tf.concat([order, own], 0), results.write(number, result)

        count = tf.size(distinct)
        results = tf.TensorArray(spec.dtype, count, infer_shape=False, element_shape=spec.shape)
        _, order, results = tf.while_loop(
            lambda number, *_: number < count,
            visit,
            (0, tf.zeros([0], tf.int64), results),
            (tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape(None)),
        )
        return tf.gather(results.concat(), tf.math.invert_permutation(order))

    def _byte_runs(self, data: tf.Tensor, starts: Any, sizes: Any, buffers: Any) -> tuple[Any, Any]:
        """Returns, for rows of blocks, where their runs of bytes start in the shard, and sizes."""
        words = _typed(data, tf.int64)
        ranges = [tf.stack([starts, starts + sizes], 1)]  # Of rows; then of items within them.
        runs = []  # Each is a range's number, a buffer's, the bytes of an item, and bytes to skip.

        def follow(items: int, buffer: int, width: int) -> int:
            runs.extend([(items, buffer, 8 * width, 0), (items, buffer, 8 * width, 8)])
            ranges.append(tf.gather(words, buffers[:, buffer, None] // 8 + ranges[items] * width))
            return len(ranges) - 1

        for part, first in zip(self.parts, self._first_buffers, strict=True):
            items = follow(0, first, 1) if part.is_list else 0
            buffer, width = first + part.is_list, math.prod(part.inner)
            if part.dtype == "string":
                runs.append((follow(items, buffer, width), buffer + 1, 1, 0))
            else:
                runs.append((items, buffer, width * tf.as_dtype(part.dtype).size, 0))
        which, own, widths, skipped = (tf.constant(c, tf.int64) for c in zip(*runs, strict=True))
        begins, ends = tf.unstack(tf.gather(tf.stack(ranges, 1), which, axis=1), axis=2)
        return tf.gather(buffers, own, axis=1) + begins * widths + skipped, (ends - begins) * widths


def _run(part: Part, texts: Iterator[tf.Tensor], counts: tf.Tensor) -> Run:
    """Decodes a part's bytes. Arrow's offsets come twice: where items start, and where they end."""

    def lengths() -> tf.Tensor:
        starts, ends = (tf.io.decode_raw(next(texts), tf.int64) for _ in range(2))
        return ends - starts

    splits = offsets_of(lengths()) if part.is_list else None
    if part.dtype == "string":
        sizes = lengths()
        values = tf.strings.substr(next(texts), tf.cumsum(sizes, exclusive=True), sizes)
    else:
        values = _typed(tf.io.decode_raw(next(texts), tf.uint8), tf.as_dtype(part.dtype))
    count = -1 if part.width else tf.reduce_sum(counts) if splits is None else splits[-1]
    return Run(tf.reshape(values, [count, *part.inner]) if part.inner else values, splits)


def _read_values(data: tf.Tensor, buffer: Any, dtype: tf.DType, start: Any, count: Any) -> Any:
    return _typed(mapped.window(data, start * dtype.size + buffer, count * dtype.size), dtype)


def _read_scalars(data: tf.Tensor, buffers: Any, dtype: tf.DType, start: Any, count: Any) -> Any:
    """Returns the same rows of several buffers of scalars, as `[buffers, count]`."""
    indices = buffers[:, None] // dtype.size + tf.range(start, start + count)
    if dtype.is_bool:
        return _typed(tf.gather(data, indices), dtype)
    return tf.gather(_typed(data, dtype), indices)


def _typed(raw: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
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
