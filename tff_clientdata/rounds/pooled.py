"""All clients' examples as one stream of NumPy batches."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base import arguments, seeds
from tff_clientdata.clientdata.backend import check_is_client_data
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.rounds import orders, padding
from tff_clientdata.rounds.cutting import Cutter
from tff_clientdata.rounds.gather import Gatherer
from tff_clientdata.rounds.prefetch import ahead

Piece = Any
"""Some examples: a batch in the store's layout or, to be copied only once, a store's rows."""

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
    drop_remainder = arguments.flag("drop_remainder", drop_remainder)
    gatherer = Gatherer(data)
    chunk_rows = max(1, _CHUNK_BYTES // ((gatherer.row_bytes + 8) * batch_size)) * batch_size
    # The sizes of other features are known only once they are read.
    fitting = _BUFFER_BYTES // (gatherer.number_bytes + 1)
    buffer_rows = buffer_size or max(1, min(_BUFFER_ROWS, fitting))

    def read(positions: np.ndarray) -> Iterator[Piece]:
        if gatherer.takes_rows:
            return gatherer.rows(positions, buffer_rows)
        return (rows.batch for rows in data._rows_at(positions))

    def pieces() -> Iterator[Piece]:
        for epoch in itertools.islice(itertools.count(), epochs):
            key = orders.key_of(seed, "pooled", epoch) if shuffle else None
            own: Iterator[Piece] = (
                piece for some in _in_order(len(data), key) for piece in read(some) if len(piece)
            )
            if shuffle:
                own = _regrouped(own, buffer_rows, None if buffer_size else _BUFFER_BYTES)
                own = _shuffled(own, seeds.generator(seed, "buffer", epoch), chunk_rows)
            if (first := next(own, None)) is None:
                return
            yield from itertools.chain([first], own)

    def arrays_of(chunk: Piece) -> tuple[int, list[np.ndarray]]:
        if gatherer.takes_rows:
            return len(chunk), gatherer.take_rows(chunk)
        arrays = gatherer.decode(gatherer.features, chunk)
        return len(chunk), [np.require(array, None, "W") for array in arrays]

    jobs = (functools.partial(arrays_of, chunk) for chunk in _regrouped(pieces(), chunk_rows))
    cutter = Cutter(data._feature_tree, gatherer.places if gatherer.takes_rows else None)
    batches = _cut(cutter, ahead(jobs, 1, True), batch_size, drop_remainder)
    if arguments.flag("pad", pad):
        return (padding.pad_batch(batch, batch_size, buckets) for batch in batches)
    return batches


def _in_order(count: int, key: int | None) -> Iterator[np.ndarray]:
    """Yields the positions of all clients, in the order of a key if there is one."""
    for start in range(0, count, _CLIENTS_AT_ONCE):
        stop = min(start + _CLIENTS_AT_ONCE, count)
        yield np.arange(start, stop) if key is None else orders.window(key, count, start, stop)


def _shuffled(buffers: Iterable[Piece], rng: np.random.Generator, rows: int) -> Iterator[Piece]:
    for buffer in buffers:
        order = rng.permutation(len(buffer))
        for start in range(0, len(order), rows):
            yield buffer.take(order[start : start + rows])


def _regrouped(pieces: Iterable[Piece], rows: int, max_bytes: int | None = None) -> Iterator[Piece]:
    """Yields the same examples `rows` at a time, or fewer at the end or once past `max_bytes`."""
    held, count, size = [], 0, 0
    for piece in pieces:
        while len(piece):
            part, piece = piece[: rows - count], piece[rows - count :]
            held.append(part)
            count, size = count + len(part), size + (part.nbytes if max_bytes else 0)
            if count == rows or (max_bytes and size >= max_bytes):
                group = _joined(held)
                held, count, size = [], 0, 0
                yield group
    if held:
        yield _joined(held)


def _joined(pieces: list[Piece]) -> Piece:
    join = np.concatenate if isinstance(pieces[0], np.ndarray) else pa.concat_batches
    return join(pieces) if pieces[1:] else pieces[0]


def _cut(
    cutter: Cutter, chunks: Iterable[tuple[int, Any]], batch_size: int, drop_remainder: bool
) -> Iterator[Any]:
    for count, arrays in chunks:
        bounds = [*range(0, count + 1, batch_size)]
        if bounds[-1] < count and not drop_remainder:
            bounds.append(count)
        yield from next(cutter.cut(arrays, [bounds]))
