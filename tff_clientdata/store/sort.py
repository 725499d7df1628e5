"""Grouping rows by client, within a memory limit, keeping each client's rows in order.

Rows gather into runs that fit in memory, and each run is sorted by client. With more than one,
runs go to disk and are merged, so all reading is sequential. Memory beyond the limit is a few
numbers and an id per client.
"""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base import arrow
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import cuts, inverse, offsets_of
from tff_clientdata.store import encode, ranks, runs
from tff_clientdata.store.ids import as_text
from tff_clientdata.store.reader import Store
from tff_clientdata.store.shards import ShardWriter
from tff_clientdata.store.transaction import Target, new_name
from tff_clientdata.store.weights import COLUMN_OVERHEAD, Weights
from tff_clientdata.store.writer import Writer

Keyed = tuple[pa.Array, pa.RecordBatch]
# Each piece of a merge visits every run, so merging any number at once would take quadratic time.
_RUNS_AT_ONCE = 64
# Joining a run's batches copies them, and the source and the writer need room too.
_RUNS_IN_MEMORY = 3
# With smaller runs, the fixed costs of the reader and the allocator take up all the room.
_ROOMY_BYTES = 128 << 20
# Reordering a piece copies it three times, beside the source and the run that it joins.
_PIECES_IN_MEMORY = 32


def write_rows(element: Any, rows: Iterable[Keyed], target: Target, ids: Any = ()) -> Store:
    """Writes a store from rows in any order. Its clients are sorted as text.

    Args:
        element: What an example holds.
        rows: Pairs of each row's client id (text, dictionary-encoded text, or integers) and the
            rows, as `encode.conform` takes them. An error in this iterable aborts the write.
        target: Where to write.
        ids: Clients to include even if they have no row.
    """
    with Writer(element, target) as writer:
        return writer.commit(_sort_into(writer, rows, ids))


def write_partitioned(
    element: Any,
    batches: Iterable[pa.RecordBatch],
    assign: Callable[[pa.Table], tuple[Sequence[str], np.ndarray]],
    target: Target,
    order: np.ndarray | None = None,
) -> Store:
    """Writes a store from rows whose clients can be told only once all of them are seen.

    Args:
        element: What an example holds.
        batches: The rows, as `encode.conform` takes them.
        assign: Given all rows in the store's layout (mapped from disk if they are many), returns
            the ids, and for each row its client's position among them, or -1 to leave it out.
        target: Where to write.
        order: The rows to keep, in the order that their clients hold them. By default, their own.
    """
    with Writer(element, target) as writer:
        held = _hold((encode.conform(element, writer.shards.schema, b) for b in batches), writer)
        if not held:
            raise InputError("The source has no rows.")
        names, clients = assign(pa.Table.from_batches(held))
        ids, clients = as_text(names), clients.astype(np.int32, copy=False)
        used = np.zeros(len(ids) + 1, bool)
        used[clients] = True

        def keyed() -> Iterator[Keyed]:
            start = 0
            held.reverse()
            while held:
                batch = held.pop()
                own = clients[start : start + len(batch)]
                start += len(batch)
                if own.min() < 0:
                    batch, own = batch.filter(own >= 0), own[own >= 0]
                yield pa.DictionaryArray.from_arrays(arrow.from_numpy(own), ids), batch

        def reordered(order: np.ndarray) -> Iterator[Keyed]:
            for rows, batch in _take(held, order, target.memory // _PIECES_IN_MEMORY):
                yield pa.DictionaryArray.from_arrays(arrow.from_numpy(clients[rows]), ids), batch

        rows = keyed() if order is None else reordered(order)
        return writer.commit(_sort_into(writer, rows, ids.filter(arrow.from_numpy(~used[:-1]))))


def _take(
    batches: list[pa.RecordBatch], order: np.ndarray, budget: int
) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
    """Yields pieces of `order`, and those rows of the batches, about `budget` bytes at a time."""
    # Arrow's own `take` would first join all the batches in memory.
    offsets = offsets_of([len(batch) for batch in batches])
    weights = np.concatenate([np.diff(Weights(b).starts(np.arange(len(b) + 1))) for b in batches])
    for start, stop in cuts(weights[order] + runs.INDEX_BYTES, budget):
        rows = order[start:stop]
        ascending = rows.argsort()
        groups = np.split(rows[ascending], rows.searchsorted(offsets[1:-1], sorter=ascending))
        parts = [batches[n].take(own - offsets[n]) for n, own in enumerate(groups) if len(own)]
        yield rows, pa.concat_batches(parts).take(inverse(ascending))


def _hold(batches: Iterable[pa.RecordBatch], writer: Writer) -> list[pa.RecordBatch]:
    """Returns the batches that have rows: as they are if they fit in memory, otherwise mapped."""
    batches = filter(len, batches)
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        if size > writer.transaction.target.memory // 2:
            held.append(batch)
            first = (held.pop(0) for _ in range(len(held)))
            path = os.path.join(writer.transaction.scratch(), new_name("scratch"))
            file = runs.spill(path, itertools.chain(first, batches))
            return [file.get_batch(number) for number in range(file.num_record_batches)]
        held.append(batch)
        size += batch.nbytes
    return held


def _sort_into(writer: Writer, rows: Iterable[Keyed], ids: Any) -> pa.Array:
    transaction = writer.transaction
    return sort_rows(
        rows, writer.shards, writer.append, transaction.target.memory, transaction.scratch, ids
    )


def sort_rows(
    rows: Iterable[Keyed],
    shards: ShardWriter,
    append: Callable[[pa.RecordBatch, Any, bool], None],
    memory: int,
    scratch: Callable[[], str],
    extra_ids: Any = (),
) -> pa.Array:
    """Gives `append` the rows client by client, and returns the clients, sorted as text.

    Args:
        rows: As `write_rows` takes them.
        shards: The writer whose element and block size the rows get.
        append: Its `append`, or a function that calls that.
        memory: The bytes to stay within.
        scratch: Makes a folder for spill files, which the caller removes.
        extra_ids: Clients to include even if they have no row.
    """
    scratch = functools.cache(scratch)
    merge = functools.partial(runs.merge, schema=shards.schema, budget=shards.block_bytes)
    parts: list[Any] = []
    for keys, batches, is_last in _gather(rows, shards, memory // _RUNS_IN_MEMORY):
        if is_last and not parts:
            parts.append(runs.MemoryRun(keys, batches))
        else:
            parts.append(runs.DiskRun(merge([runs.MemoryRun(keys, batches)]), scratch()))
            pa.default_memory_pool().release_unused()
    at = 0
    while len(parts) > _RUNS_AT_ONCE:
        at = at if at + _RUNS_AT_ONCE <= len(parts) else 0
        group = parts[at : at + min(_RUNS_AT_ONCE, len(parts) - _RUNS_AT_ONCE + 1)]
        parts[at : at + len(group)] = [runs.DiskRun(merge(group), scratch())]
        while group:
            group.pop().remove()
        at += 1
    if len(extra_ids := as_text(extra_ids)):
        parts.append(runs.EmptyRun(extra_ids))
    if not parts:
        raise InputError("The source has no rows.")
    ids = []
    for piece in merge(parts):
        append(piece.batch, piece.sizes, piece.continued)
        if not piece.continued:
            ids.append(piece.ids)
    return pa.concat_arrays(ids)


def _gather(
    rows: Iterable[Keyed], shards: ShardWriter, budget: int
) -> Iterator[tuple[list[pa.Array], list[pa.RecordBatch], bool]]:
    """Yields the ids and rows of each run, in lists to be emptied, and whether it is the last."""
    held_keys: list[pa.Array] = []
    held: list[pa.RecordBatch] = []
    size, dictionary = 0, None
    for keys, batch in rows:
        if len(keys) != len(batch):
            raise ValueError(f"There are {len(keys)} ids for {len(batch)} rows.")
        if keys.null_count:
            raise InputError("A row has no client id: give it one, or remove the row.")
        if not len(batch):
            continue
        batch = encode.conform(shards.element, shards.schema, batch)
        weights, overhead = Weights(batch), COLUMN_OVERHEAD * batch.num_columns
        if pa.types.is_dictionary(keys.type):
            extra = runs.INDEX_BYTES + keys.type.index_type.byte_width
            if dictionary != (dictionary := ranks.dictionary_identity(keys)):
                overhead += keys.dictionary.nbytes
        else:
            extra = runs.INDEX_BYTES + keys.nbytes // len(keys)
        if budget >= _ROOMY_BYTES:  # It leaves room for a copy, and only the values are copied.
            extra //= 2
        for start, stop in weights.spans(0, len(batch), budget, extra):
            weight = weights.between(start, stop) + extra * (stop - start)
            if held and size + weight > budget:
                yield held_keys, held, False
                size = 0
            held_keys.append(keys[start:stop])
            held.append(batch[start:stop])
            size, overhead = size + weight + overhead, 0
    if held:
        yield held_keys, held, True
