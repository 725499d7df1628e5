"""Runs: rows sorted by client, in memory or in mapped files, and how they merge."""

import abc
import bisect
import collections
import concurrent.futures
import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import arrow, threads
from tff_clientdata.base.spans import cuts, narrow_group_order, offsets_of, ranges
from tff_clientdata.store import files
from tff_clientdata.store.ranks import number, union
from tff_clientdata.store.transaction import new_name
from tff_clientdata.store.weights import Weights

INDEX_BYTES = 24
"""What a row takes, beside its values, while it is put in order."""

# What an id takes, beside its text, while sets of ids are joined.
_UNION_BYTES = 64
# Each thread holds a block or two, and a block is up to a sixteenth of the memory limit.
_THREADS = 3
_THREADED_FROM_ROWS = 1 << 16


class SortedRows(NamedTuple):
    """Consecutive clients or, if it is `continued`, more of the last one."""

    ids: pa.Array
    batch: pa.RecordBatch
    sizes: np.ndarray
    continued: bool = False


class SortedRun(abc.ABC):
    """Rows by client.

    Attributes:
        ids: The clients, sorted as text.
        offsets: Where each client's rows start, and last where they end.
        weights: The bytes of each client's rows.
    """

    ids: pa.Array
    offsets: np.ndarray
    weights: np.ndarray

    @abc.abstractmethod
    def read(self, start: int, stop: int) -> Iterable[pa.RecordBatch]:
        """Returns a range of rows that fits in memory."""

    @abc.abstractmethod
    def stream(self, start: int, stop: int, budget: int) -> Iterable[pa.RecordBatch]:
        """Returns any range of rows, about `budget` bytes at a time."""


class MemoryRun(SortedRun):
    """Sorts rows, emptying the lists of them and of their ids so that their memory can go."""

    def __init__(self, keys: list[pa.Array], batches: list[pa.RecordBatch]) -> None:
        is_large = sum(map(len, keys)) >= _THREADED_FROM_ROWS
        with concurrent.futures.ThreadPoolExecutor(1) as thread:

            def meanwhile(function: Any, *arguments: Any) -> Callable[[], Any]:
                call = functools.partial(function, *arguments)
                return thread.submit(call).result if is_large else call

            joined = meanwhile(self._join, batches)
            self.ids, clients = number(keys)
            keys.clear()
            joined()
            measured = meanwhile(self._measure, clients)
            is_sorted = (clients[1:] >= clients[:-1]).all()
            self._order = None if is_sorted else narrow_group_order(clients)
            measured()

    def _join(self, batches: list[pa.RecordBatch]) -> None:
        self._rows = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        batches.clear()
        self._weights = Weights(self._rows)

    def _measure(self, clients: np.ndarray) -> None:
        count = len(self.ids)
        sizes, weights = np.zeros(count, np.int64), np.zeros(count)
        step = max(1 << 16, count)  # `bincount` copies what it counts.
        for at in range(0, len(clients), step):
            own = clients[at : at + step]
            sizes += np.bincount(own, minlength=count)
            if not self._weights.is_fixed:
                starts = self._weights.starts(np.arange(at, at + len(own) + 1))
                weights += np.bincount(own, np.diff(starts), count)
        self.offsets = offsets_of(sizes)
        is_fixed = self._weights.is_fixed
        self.weights = sizes * self._weights.width if is_fixed else weights.astype(np.int64)

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        if self._order is None:
            return [self._rows.slice(start, stop - start)]
        return [pc.take(self._rows, arrow.from_numpy(self._order[start:stop]), boundscheck=False)]

    def stream(self, start: int, stop: int, budget: int) -> Iterator[pa.RecordBatch]:
        step = max(1, budget // INDEX_BYTES)
        for at in range(start, stop, step):
            end = min(at + step, stop)
            rows = np.arange(at, end) if self._order is None else self._order[at:end]
            weights = self._weights.starts(rows + 1) - self._weights.starts(rows)
            for first, last in cuts(weights, budget):
                yield from self.read(at + first, at + last)


class EmptyRun(SortedRun):
    """Clients without rows."""

    def __init__(self, ids: pa.Array) -> None:
        self.ids = union([ids])[0]
        self.offsets = np.broadcast_to(np.int64(0), len(self.ids) + 1)
        self.weights = self.offsets[1:]

    def read(self, start: int, stop: int, budget: int = 0) -> list[pa.RecordBatch]:
        return []

    stream = read


class DiskRun(SortedRun):
    """Writes pieces, of which there is at least one, to files in a folder, and maps them."""

    def __init__(self, pieces: Iterable[SortedRows], folder: str) -> None:
        ids, lengths = [], []
        sizes: list[np.ndarray] = []
        weights: list[np.ndarray] = []

        def batches() -> Iterator[pa.RecordBatch]:
            for piece in pieces:
                own = np.diff(Weights(piece.batch).starts(offsets_of(piece.sizes)))
                if piece.continued:
                    sizes[-1][-1] += len(piece.batch)
                    weights[-1][-1] += own[0]
                else:
                    ids.append(piece.ids)
                    sizes.append(piece.sizes.copy())
                    weights.append(own)
                lengths.append(len(piece.batch))
                yield piece.batch

        self._paths = [os.path.join(folder, new_name("scratch")) for _ in range(3)]
        self._file = spill(self._paths[0], batches())
        self._bounds = offsets_of(lengths).tolist()
        self._opened, self._lock = (-1, None), threading.Lock()
        clients = pa.record_batch({"id": pa.concat_arrays(ids), "bytes": np.concatenate(weights)})
        clients = spill(self._paths[1], [clients]).get_batch(0)
        offsets = pa.record_batch({"offset": offsets_of(np.concatenate(sizes))})
        self.ids, self.weights = clients["id"], clients["bytes"].to_numpy()
        self.offsets = spill(self._paths[2], [offsets]).get_batch(0)["offset"].to_numpy()

    def read(self, start: int, stop: int, budget: int = 0) -> Iterator[pa.RecordBatch]:
        while start < stop:
            block = bisect.bisect_right(self._bounds, start) - 1
            with self._lock:
                if self._opened[0] != block:
                    self._opened = block, self._file.get_batch(block)
                batch: pa.RecordBatch = self._opened[1]
            end = min(stop, self._bounds[block + 1])
            yield batch.slice(start - self._bounds[block], end - start)
            start = end

    stream = read  # The pieces were within the budget when they were written.

    def remove(self) -> None:
        """Gives the disk space back."""
        for path in self._paths:
            with contextlib.suppress(PermissionError):  # Windows keeps it while it is mapped.
                os.remove(path)


def spill(path: str, batches: Iterable[pa.RecordBatch]) -> pa.ipc.RecordBatchFileReader:
    """Moves batches, of which there is at least one, from memory to a mapped file."""
    with contextlib.ExitStack() as stack:
        sink, writer = stack.enter_context(pa.OSFile(path, "wb")), None
        for batch in batches:
            writer = writer or stack.enter_context(pa.ipc.new_file(sink, batch.schema))
            writer.write_batch(batch)
    return files.MappedFile(path).batches()


class _Share(NamedTuple):
    """Consecutive clients of one run, from its `first`, and their positions among all runs'."""

    run: SortedRun
    first: int
    ranks: np.ndarray

    @property
    def offsets(self) -> np.ndarray:
        return self.run.offsets[self.first : self.first + len(self.ranks) + 1]

    @property
    def rows(self) -> tuple[int, int]:
        offsets = self.run.offsets
        return offsets.item(self.first), offsets.item(self.first + len(self.ranks))

    def within(self, start: int, stop: int) -> "_Share":
        a, b = self.ranks.searchsorted(np.array([start, stop], self.ranks.dtype)).tolist()
        return _Share(self.run, self.first + a, self.ranks[a:b])


def _windows(runs: Sequence[SortedRun], budget: int) -> Iterator[tuple[pa.Array, list[_Share]]]:
    """Yields the runs' clients in order, so few at a time that joining them fits the budget."""
    if len(runs) == 1:
        yield runs[0].ids, [_Share(runs[0], 0, np.arange(len(runs[0].ids), dtype=np.int32))]
        return
    id_bytes = max(run.ids.nbytes // len(run.ids) for run in runs)
    step = max(256, budget // (len(runs) * (_UNION_BYTES + id_bytes)))
    cursors = dict.fromkeys(runs, 0)
    while cursors:
        heads = {run: run.ids.slice(at, step) for run, at in cursors.items()}
        last = min(ids[-1].as_py() for ids in heads.values())
        for run, ids in heads.items():
            count = bisect.bisect_right(ids, last, key=lambda id_: id_.as_py())
            heads[run] = ids.slice(0, count)
        ids, ranks = union(list(heads.values()))
        shares = [_Share(run, cursors[run], own) for run, own in zip(heads, ranks, strict=True)]
        yield ids, [share for share in shares if len(share.ranks)]
        ends = ((share.run, share.first + len(share.ranks)) for share in shares)
        cursors = {run: end for run, end in ends if end < len(run.ids)}


def merge(runs: Sequence[SortedRun], schema: pa.Schema, budget: int) -> Iterator[SortedRows]:
    """Yields each client's rows, those of earlier runs first, about `budget` bytes at a time."""
    jobs = _jobs(runs, schema, budget)
    first = list(itertools.islice(jobs, 2))
    if len(first) < 2 or budget < 1 << 20:  # Threads would cost more than they save.
        yield from (job() for job in itertools.chain(first, jobs))
        return
    count = min(_THREADS, threads.count())
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        started: collections.deque[Any] = collections.deque()
        for job in itertools.chain(first, jobs):
            started.append(pool.submit(job))
            if len(started) > count:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()


def _jobs(
    runs: Sequence[SortedRun], schema: pa.Schema, budget: int
) -> Iterator[Callable[[], SortedRows]]:
    """Yields the functions that make the results of `merge`, and may run at the same time."""
    for ids, shares in _windows(runs, 2 * budget):
        sizes, weights = np.zeros((2, len(ids)), np.int64)
        for share in shares:
            sizes[share.ranks] += np.diff(share.offsets)
            weights[share.ranks] += share.run.weights[share.first :][: len(share.ranks)]
        for first, last in cuts(weights + INDEX_BYTES * sizes, budget):
            own = [share.within(first, last) for share in shares]
            own = [share for share in own if range(*share.rows)]
            if last - first == 1 and weights[first] > budget:
                batches = (b for s in own for b in s.run.stream(*s.rows, budget))
                for count, batch in enumerate(batches):
                    size = np.array([len(batch)])
                    yield functools.partial(SortedRows, ids[first:last], batch, size, count > 0)
            else:
                yield functools.partial(_gathered, ids[first:last], sizes[first:last], own, schema)


def _gathered(
    ids: pa.Array, sizes: np.ndarray, shares: list[_Share], schema: pa.Schema
) -> SortedRows:
    batch = _interleave(shares) if shares else pa.RecordBatch.from_pylist([], schema)
    return SortedRows(ids, batch, sizes)


def _interleave(shares: list[_Share]) -> pa.RecordBatch:
    batches = [b for s in shares for b in s.run.read(*s.rows)]
    batch = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    if all(a.ranks[-1] <= b.ranks[0] for a, b in itertools.pairwise(shares)):
        return batch
    lengths = np.concatenate([np.diff(share.offsets) for share in shares])
    order = np.concatenate([share.ranks for share in shares]).argsort(kind="stable")
    return pc.take(batch, ranges(offsets_of(lengths)[order], lengths[order]), boundscheck=False)
