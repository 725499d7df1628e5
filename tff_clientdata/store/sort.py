"""Grouping rows by client, within a memory limit, keeping each client's rows in order.

Rows gather into *runs* that fit in memory, and each run is sorted by client. With more than one,
runs go to disk, and each output batch joins one slice of every run, so all reading is sequential.
Memory beyond the limit is a few numbers and an id per client.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.errors import InputError
from tff_clientdata.store import encode, files
from tff_clientdata.store.ids import as_text
from tff_clientdata.store.reader import Store
from tff_clientdata.store.shards import ShardWriter
from tff_clientdata.store.transaction import Target, new_name
from tff_clientdata.store.values import cuts, offsets_of, ranges
from tff_clientdata.store.writer import Writer

Keyed = tuple[pa.Array, pa.RecordBatch]
_SORT_BYTES_PER_ROW = 24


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
) -> Store:
    """Writes a store from rows whose clients can be told only once all of them are seen.

    Args:
        element: What an example holds.
        batches: The rows, as `encode.conform` takes them.
        assign: Given all rows in the store's layout (mapped from disk if they are many), returns
            the ids, and for each row its client's position among them, or -1 to leave it out.
        target: Where to write.
    """
    with Writer(element, target) as writer:
        held: list[pa.RecordBatch] = []
        fresh = size = 0
        for batch in batches:
            if size > target.memory // 2:
                held[fresh:] = _spill(writer.transaction.scratch(), held[fresh:])
                fresh, size = len(held), 0
            held.append(encode.conform(element, writer.shards.schema, batch))
            size += held[-1].nbytes
        if not any(map(len, held)):
            raise InputError("The source has no rows.")
        names, clients = assign(pa.Table.from_batches(held))
        ids = as_text(names)

        def keyed() -> Iterator[Keyed]:
            for batch, start in zip(held, offsets_of(list(map(len, held))), strict=False):
                own = clients[start : start + len(batch)]
                if len(own) and own.min() < 0:
                    batch, own = batch.filter(own >= 0), own[own >= 0]
                yield pa.DictionaryArray.from_arrays(own.astype(np.int32, copy=False), ids), batch

        return writer.commit(_sort_into(writer, keyed(), ids))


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
    """Gives `append` the rows client by client, and returns the clients, sorted as text."""
    runs: list[_Run] = []
    pending: list[Keyed] = []
    size = 0
    for keys, batch in rows:
        if len(keys) != len(batch):
            raise ValueError(f"There are {len(keys)} ids for {len(batch)} rows.")
        if keys.null_count:
            raise InputError("A row has no client id: give it one, or remove the row.")
        if not len(batch):
            continue
        if size > memory // 3:  # Joining the batches of a run copies them.
            runs.append(_Run.of(pending).spilled(scratch(), shards.block_bytes))
            size = 0
        pending.append((keys, encode.conform(shards.element, shards.schema, batch)))
        key_bytes = 0 if pa.types.is_dictionary(keys.type) else keys.nbytes
        size += pending[-1][1].nbytes + key_bytes + _SORT_BYTES_PER_ROW * len(batch)
    if pending:
        last = _Run.of(pending)
        runs.append(last.spilled(scratch(), shards.block_bytes) if runs else last)
        del last
    ids, ranks = _union([run.ids for run in runs], as_text(extra_ids))
    if not len(ids):
        raise InputError("The source has no rows.")
    for piece in _merge(runs, ranks, len(ids), shards):
        append(*piece)
    return ids


class _Run(NamedTuple):
    """Rows by client: client `i` has those from `offsets[i]` to `offsets[i + 1]` of `order`."""

    ids: pa.Array
    offsets: np.ndarray
    rows: pa.Table
    order: np.ndarray | None

    @classmethod
    def of(cls, pending: list[Keyed]) -> "_Run":
        """Sorts the rows, emptying the list so that their memory can go."""
        keys = pa.chunked_array([keys for keys, _ in pending])
        batches = [batch for _, batch in pending]
        pending.clear()
        keys = keys.dictionary_encode().combine_chunks()
        ids = as_text(keys.dictionary)
        by_text = pc.sort_indices(ids).to_numpy()
        rank = np.empty(len(ids), np.int32)
        rank[by_text] = np.arange(len(ids), dtype=np.int32)
        clients = rank[keys.indices.to_numpy()]
        sizes = np.bincount(clients, minlength=len(ids))
        order = _stable_order(clients, len(ids))
        if order is not None and len(batches) > 1:
            batches = [pa.concat_batches(batches)]
        used = sizes > 0
        rows = pa.Table.from_batches(batches)
        return cls(ids.take(by_text[used]), offsets_of(sizes[used]), rows, order)

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        if self.order is None:
            return self.rows.slice(start, stop - start).to_batches()
        return [pc.take(self.rows.to_batches()[0], self.order[start:stop], boundscheck=False)]

    def spilled(self, folder: str, block_bytes: int) -> "_Run":
        count = len(self.rows)
        step = max(1, block_bytes * count // max(1, self.rows.nbytes))
        pieces = (b for at in range(0, count, step) for b in self.read(at, at + step))
        rows = pa.Table.from_batches(_spill(folder, pieces))
        (index,) = _spill(folder, [pa.record_batch({"id": self.ids})])
        (offsets,) = _spill(folder, [pa.record_batch({"offset": self.offsets})])
        return _Run(index.column(0), offsets.column(0).to_numpy(), rows, None)


def _stable_order(clients: np.ndarray, num_clients: int) -> np.ndarray | None:
    """Returns the stable sort order, or `None` if the rows are in it already."""
    if (clients[1:] >= clients[:-1]).all():
        return None
    # Sorting (client, row) pairs packed in one integer is several times faster than an argsort.
    bits = (len(clients) - 1).bit_length()
    dtype = np.uint32 if bits + (num_clients - 1).bit_length() <= 32 else np.uint64
    packed = clients.astype(dtype)
    packed <<= dtype(bits)
    packed |= np.arange(len(clients), dtype=dtype)
    packed.sort()
    packed &= dtype((1 << bits) - 1)
    return packed


def _spill(folder: str, batches: Iterable[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Moves batches, of which there is at least one, from memory to a mapped file."""
    path = os.path.join(folder, new_name("scratch"))
    with pa.OSFile(path, "wb") as sink:
        writer = None
        for batch in batches:
            writer = writer or pa.ipc.new_file(sink, batch.schema)
            writer.write_batch(batch)
        writer.close()  # type: ignore[union-attr]
    reader = files.MappedFile(path).batches()
    return [reader.get_batch(number) for number in range(reader.num_record_batches)]


def _union(id_sets: list[pa.Array], extra: pa.Array) -> tuple[pa.Array, list[np.ndarray]]:
    """Returns the sorted union of sorted sets and `extra`, and where each set's ids are in it."""
    if len(id_sets) == 1 and not len(extra):
        return id_sets[0], [np.arange(len(id_sets[0]))]
    encoded = pa.chunked_array([*id_sets, extra]).dictionary_encode().combine_chunks()
    by_text = pc.sort_indices(encoded.dictionary).to_numpy()
    rank = np.empty(len(by_text), np.int32)
    rank[by_text] = np.arange(len(by_text), dtype=np.int32)
    bounds = np.cumsum([len(ids) for ids in id_sets], dtype=np.int64)
    ranks = np.split(rank[encoded.indices.to_numpy()], bounds)[:-1]
    return encoded.dictionary.take(by_text), ranks


def _merge(
    runs: list[_Run], ranks: list[np.ndarray], num_clients: int, shards: ShardWriter
) -> Iterator[tuple[pa.RecordBatch, Any, bool]]:
    sizes = np.zeros(num_clients, np.int64)
    for run, rank in zip(runs, ranks, strict=True):
        sizes[rank] += np.diff(run.offsets)
    total_bytes = sum(run.rows.nbytes for run in runs)
    step = max(1, shards.block_bytes * int(sizes.sum()) // max(1, total_bytes))
    for first, last in cuts(sizes, step):
        spans = []
        for run, rank in zip(runs, ranks, strict=True):
            a, b = rank.searchsorted(np.array([first, last], rank.dtype))
            if a < b:
                spans.append((run, run.offsets[a : b + 1], rank[a:b]))
        if not spans:
            yield pa.RecordBatch.from_pylist([], shards.schema), sizes[first:last], False
        elif last - first == 1:  # One client, of any size.
            pieces = (
                piece
                for run, (start, stop), _ in spans
                for at in range(start, stop, step)
                for piece in run.read(at, min(at + step, stop))
            )
            for number, piece in enumerate(pieces):
                yield piece, [len(piece)], number > 0
        else:
            batches = [b for run, offsets, _ in spans for b in run.read(offsets[0], offsets[-1])]
            batch = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
            if len(spans) > 1:
                lengths = np.concatenate([np.diff(offsets) for _, offsets, _ in spans])
                order = np.concatenate([rank for *_, rank in spans]).argsort(kind="stable")
                batch = batch.take(ranges(offsets_of(lengths)[order], lengths[order]))
            yield batch, sizes[first:last], False
