"""All clients' examples as one stream of NumPy batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import arguments, nested, seeds, store
from tff_clientdata.clientdata.backend import check_is_client_data
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.rounds import columns, orders, padding
from tff_clientdata.rounds.cutting import Cutter

_BUFFER_ROWS, _BUFFER_BYTES = 1 << 20, 256 << 20
_CLIENTS_AT_ONCE = 1 << 14
_CHUNK_BYTES = 4 << 20


def pooled_batches(
    data: ClientData,
    batch_size: int,
    seed: seeds.Seed = None,
    *,
    shuffle: bool = True,
    epochs: int | None = 1,
    drop_remainder: bool = False,
    buffer_size: int | None = None,
    pad: bool = False,
    buckets: int = 1,
) -> Iterator[Any]:
    """Yields every example once an epoch, in NumPy batches that run across clients and epochs.

    Only the last batch may be short. Clients are read in a random order into a buffer, which is
    shuffled whole, so data that fit in it get a perfect shuffle. Memory is bounded by the buffer.
    On a store, TensorFlow is not imported.

    Args:
        data: The clients.
        batch_size: Examples in a batch.
        seed: What the order depends on; `None` for a new order at each call.
        shuffle: Whether to shuffle. If not, examples come in `client_ids` order.
        epochs: Passes over the data, or `None` for no end.
        drop_remainder: Whether to drop a short last batch.
        buffer_size: Examples in the buffer; by default 2**20, or fewer if they pass 256 MiB.
        pad: Whether to yield `(batch, mask)`, with the last batch filled up with zeros.
        buckets: With `pad`, how many sizes the last batch may have, as in `Cohort.padded`.
    """
    check_is_client_data(data, "data")
    batch_size, seed = arguments.integer("batch_size", batch_size), seeds.check_seed(seed)
    epochs = arguments.optional_integer("epochs", epochs)
    buffer_size = arguments.optional_integer("buffer_size", buffer_size)
    shuffle, buckets = arguments.flag("shuffle", shuffle), arguments.integer("buckets", buckets)
    element = data._feature_tree
    row_bytes = sum(map(columns.example_bytes, nested.leaves(element))) + 8
    chunk_rows = max(1, _CHUNK_BYTES // (row_bytes * batch_size)) * batch_size

    def pieces() -> Iterator[pa.RecordBatch]:
        for epoch in itertools.islice(itertools.count(), epochs):
            own = _in_order(data, orders.key_of(seed, "pooled", epoch) if shuffle else None)
            if shuffle:
                rng = seeds.generator(seed, "buffer", epoch)
                own = _shuffled(own, rng, buffer_size, chunk_rows)
            if (first := next(own, None)) is None:
                return
            yield from itertools.chain([first], own)

    chunks = _regrouped(pieces(), chunk_rows)
    batches = _cut(element, chunks, batch_size, arguments.flag("drop_remainder", drop_remainder))
    if arguments.flag("pad", pad):
        return (padding.pad_batch(batch, batch_size, buckets) for batch in batches)
    return batches


def _in_order(data: ClientData, key: int | None) -> Iterator[pa.RecordBatch]:
    """Yields the examples, with the clients in the order of a key, if there is one."""
    for start in range(0, len(data), _CLIENTS_AT_ONCE):
        stop = min(start + _CLIENTS_AT_ONCE, len(data))
        own = np.arange(start, stop) if key is None else orders.window(key, len(data), start, stop)
        yield from (rows.batch for rows in data._rows_at(own) if len(rows.batch))


def _shuffled(
    pieces: Iterable[pa.RecordBatch], rng: np.random.Generator, size: int | None, chunk_rows: int
) -> Iterator[pa.RecordBatch]:
    for buffer in _regrouped(pieces, size or _BUFFER_ROWS, None if size else _BUFFER_BYTES):
        order = rng.permutation(len(buffer))
        for start in range(0, len(order), chunk_rows):
            yield buffer.take(order[start : start + chunk_rows])


def _regrouped(
    pieces: Iterable[pa.RecordBatch], rows: int, max_bytes: int | None = None
) -> Iterator[pa.RecordBatch]:
    """Yields the same examples `rows` at a time, or fewer at the end or once past `max_bytes`."""
    held, count, size = [], 0, 0
    for piece in pieces:
        while len(piece):
            part, piece = piece[: rows - count], piece[rows - count :]
            held.append(part)
            count, size = count + len(part), size + (part.nbytes if max_bytes else 0)
            if count == rows or (max_bytes and size >= max_bytes):
                group = pa.concat_batches(held) if held[1:] else part
                held, count, size = [], 0, 0
                yield group
    if held:
        yield pa.concat_batches(held)


def _cut(
    element: Any, chunks: Iterable[pa.RecordBatch], batch_size: int, drop_remainder: bool
) -> Iterator[Any]:
    cut = Cutter(element).cut
    for chunk in chunks:
        bounds = [*range(0, len(chunk) + 1, batch_size)]
        if bounds[-1] < len(chunk) and not drop_remainder:
            bounds.append(len(chunk))
        arrays = nested.leaves(store.to_arrays(element, chunk))
        yield from next(cut([np.require(array, None, "W") for array in arrays], [bounds]))
