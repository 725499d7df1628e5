"""Reading many clients of a store in steps of bounded size, with a few vectorised ops for each.

A *span* is some consecutive rows of one block, given by its first row and its size. A *step* is the
spans that are read at once: many small clients, or a piece of a large one.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tff_clientdata.store.decode import Run
from tff_clientdata.store.feature import Part
from tff_clientdata.tfdata import mapped
from tff_clientdata.tfdata.store_graph import StoreGraph, cut, typed

_STEP_BYTES = 256 << 10  # A step has at most about three times this, or one example.
_MAX_CLIENTS = 512  # In a plan, so that the first example waits for few reads of a cold disk.
_ROW_BYTES = 24  # What a string or a list costs beside its values.
# Gathering spans copies them several times. For clients above this, a call each costs less.
_WORTH_A_CALL = 24 << 10


class Steps(NamedTuple):
    """A store's clients, or a view's, as steps.

    Attributes:
        graph: The store.
        locate: From a vector of positions to the store's, and to the number that `keeps` knows
            each client's first example by.
        keeps: From the numbers of examples to whether to keep them; `None` for all.
    """

    graph: StoreGraph
    locate: Callable[[tf.Tensor], tuple[Any, Any]] = lambda positions: (positions, 0)
    keeps: Callable[[tf.Tensor], tf.Tensor] | None = None

    @property
    def clients_per_plan(self) -> int:
        """How many positions `plan` should be given at a time."""
        return min(_MAX_CLIENTS, 16 * _STEP_BYTES // self._client_bytes + 1)

    @property
    def are_many(self) -> bool:
        """Whether the store has enough steps for a thread that reads ahead to pay."""
        return self._client_bytes * self.graph.store.manifest.num_clients > 4 * _STEP_BYTES

    @property
    def _client_bytes(self) -> int:
        manifest = self.graph.store.manifest
        return self.graph.store.row_bytes * manifest.num_examples // manifest.num_clients + 1

    def plan(self, positions: tf.Tensor) -> tf.Tensor:
        """Returns the steps that read these clients in order, as a vector of variants."""
        graph, (positions, firsts) = self.graph, self.locate(positions)
        rows, sizes = graph.rows_of(positions)
        clients, starts, sizes = graph.spans(rows, sizes)
        row_bytes = self._row_bytes(starts, sizes)
        owners, starts, sizes = cut(starts, sizes, 2 * _STEP_BYTES // row_bytes + 1)
        shifts = tf.gather(firsts - rows, tf.gather(clients, owners))
        if self._client_bytes > _WORTH_A_CALL:
            counts = tf.ones_like(sizes)
        else:
            numbers = tf.cumsum(sizes * tf.gather(row_bytes, owners)) // _STEP_BYTES
            counts = tf.unique_with_counts(numbers, tf.int64).count
        return tf.raw_ops.RaggedTensorToVariant(
            rt_nested_splits=[_offsets(counts)],
            rt_dense_values=tf.stack([starts, sizes, starts + shifts], 1),
            batched_input=True,
        )

    def read(self, step: tf.Tensor) -> list[tf.Tensor]:
        """Returns the tensors whose rows are the parts of a step's examples."""
        spans = tf.raw_ops.RaggedTensorFromVariant(
            encoded_ragged=step, input_ragged_rank=0, output_ragged_rank=0, Tvalues=tf.int64
        ).output_dense_values
        starts, sizes, firsts = tf.unstack(tf.reshape(spans, [-1, 3]), axis=1)
        components = self.graph.decoder.components(self._runs(starts, sizes))
        if self.keeps is None:
            return components
        kept = tf.where(self.keeps(mapped.ranges(firsts, firsts + sizes)[1]))[:, 0]
        return [tf.gather(component, kept) for component in components]

    def _runs(self, starts: tf.Tensor, sizes: tf.Tensor) -> list[Run]:
        if self._client_bytes > _WORTH_A_CALL:
            return self.graph.runs(tf.reshape(starts, []), tf.reshape(sizes, []))
        parts = self.graph.decoder.parts
        # A span has a run of bytes in each buffer, and two in one of offsets: see `_run`.
        count = sum(1 + 2 * part.is_list + 2 * (part.dtype == "string") for part in parts)
        runs = self._by_shard(mapped.windows, starts, sizes, tf.TensorSpec([None, count], "string"))
        texts = iter(tf.unstack(tf.strings.reduce_join(runs, 0), count))
        return [_run(part, texts) for part in parts]

    def _row_bytes(self, starts: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
        """Returns the mean size of each span's rows, which may be far from the store's."""
        if not any(part.is_list or part.dtype == "string" for part in self.graph.decoder.parts):
            return tf.ones_like(sizes) * self.graph.store.row_bytes

        def total(data: tf.Tensor, firsts: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(counts, 1)

        found = self._by_shard(total, starts, sizes, tf.TensorSpec([None], tf.int64))
        return tf.maximum(found, 0) // tf.maximum(sizes, 1) + _ROW_BYTES

    def _by_shard(self, fn: Callable[..., Any], starts: Any, sizes: Any, spec: Any) -> tf.Tensor:
        """Returns `fn(a shard's bytes, *_byte_runs)` for each shard, with rows in spans' order."""
        graph = self.graph
        shards, starts, buffers = graph.locate(starts)

        def within(shard: Any, *own: tf.Tensor) -> tf.Tensor:
            data = graph.shard(shard)
            return fn(data, *self._byte_runs(data, *own))

        if len(graph.store.manifest.shards) == 1:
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
        words = typed(data, tf.int64)
        ranges = [tf.stack([starts, starts + sizes], 1)]  # Of rows; then of items within them.
        runs = []  # Each is a range's number, a buffer's, the bytes of an item, and bytes to skip.

        def follow(items: int, buffer: int, width: int) -> int:
            runs.extend([(items, buffer, 8 * width, 0), (items, buffer, 8 * width, 8)])
            ranges.append(tf.gather(words, buffers[:, buffer, None] // 8 + ranges[items] * width))
            return len(ranges) - 1

        for part, first in zip(self.graph.decoder.parts, self.graph.first_buffers, strict=True):
            items = follow(0, first, 1) if part.is_list else 0
            buffer, width = first + part.is_list, math.prod(part.inner)
            if part.dtype == "string":
                runs.append((follow(items, buffer, width), buffer + 1, 1, 0))
            else:
                runs.append((items, buffer, width * tf.as_dtype(part.dtype).size, 0))
        which, own, widths, skipped = (tf.constant(c, tf.int64) for c in zip(*runs, strict=True))
        begins, ends = tf.unstack(tf.gather(tf.stack(ranges, 1), which, axis=1), axis=2)
        return tf.gather(buffers, own, axis=1) + begins * widths + skipped, (ends - begins) * widths


def steps_of(graph: StoreGraph) -> Steps | None:
    """Returns a store's steps, where it is safe to unbatch them."""
    # TensorFlow 2.14 crashes when it unbatches a tensor whose rows hold nothing.
    return Steps(graph) if all(part.width for part in graph.decoder.parts) else None


def _offsets(lengths: tf.Tensor) -> tf.Tensor:
    return tf.pad(tf.cumsum(lengths), [[1, 0]])


def _run(part: Part, texts: Iterator[tf.Tensor]) -> Run:
    """Decodes a part's bytes. Arrow's offsets come twice: where items start, and where they end."""

    def lengths() -> tf.Tensor:
        starts, ends = (tf.io.decode_raw(next(texts), tf.int64) for _ in range(2))
        return ends - starts

    splits = _offsets(lengths()) if part.is_list else None
    if part.dtype == "string":
        sizes = lengths()
        values = tf.strings.substr(next(texts), tf.cumsum(sizes, exclusive=True), sizes)
    else:
        values = typed(tf.io.decode_raw(next(texts), tf.uint8), tf.as_dtype(part.dtype))
    return Run(tf.reshape(values, [-1, *part.inner]) if part.inner else values, splits)
