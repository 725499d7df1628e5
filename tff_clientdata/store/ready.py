"""Making bytes ready: no chunk of a store's file is read before it has passed its checksum."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from tff_clientdata.base.errors import StoreError
from tff_clientdata.base.spans import merged, ranges
from tff_clientdata.files import known_good
from tff_clientdata.store import files, readahead
from tff_clientdata.store.decode import PartReader
from tff_clientdata.store.feature import Part

if TYPE_CHECKING:
    from tff_clientdata.store.reader import Store

Extent = tuple["CheckedFile", np.ndarray, np.ndarray]
"""A file, and the starts and stops of some ranges of its bytes."""


class CheckedFile(files.MappedFile):
    """A store's mapped file, which knows which of its chunks have passed.

    Attributes:
        record: What the manifest says of it.
        is_ready: Whether all of it has passed, in this process or an earlier one.
        checksums: For a file that is checked in parts, what the checksum of each chunk should be.
    """

    checksums: np.ndarray

    def __init__(self, folder: str, record: files.File) -> None:
        path = files.check_size(folder, record)
        try:
            self._stamp = known_good.stamp_of(os.stat(path), record.checksum)
            super().__init__(path)
        except OSError as error:
            raise StoreError(f"Cannot read {record.name} in {folder}: {error}") from error
        self.record, self.is_ready = record, known_good.has(self._stamp)
        self._checked, self._failed = np.zeros((2, 0 if self.is_ready else record.num_chunks), bool)
        self._has_failed = False

    def settle(self, passed: bool) -> None:
        """Records the verdict on the whole file, for later processes too."""
        self.is_ready = passed
        known_good.record(self._stamp, passed)

    def check_whole(self) -> bool:
        """Reads all of the file, whatever is known of it, and tells whether it passes."""
        found = self._hash(np.arange(self.record.num_chunks))
        self._checked, self._failed = np.zeros((2, len(found)), bool)
        self.settle(files.checksum_of(found) == self.record.checksum)
        return self.is_ready

    def check_ranges(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Checks the chunks that hold some ranges of bytes, and tells which ranges pass."""
        size, content = self.record.chunk_bytes, np.frombuffer(self.buffer, np.uint8)
        firsts, ends = self.chunks_of(starts, stops)
        lows, highs = merged(firsts, ends)
        wanted = ranges(lows, highs - lows)
        wanted = wanted[~self._checked[wanted]]
        if size >= readahead.MIN_BYTES:
            for low, high in zip(*merged(wanted * size, (wanted + 1) * size), strict=True):
                readahead.request(content[low:high])
        self._check(wanted)
        failed = np.flatnonzero(self._failed) if self._has_failed else wanted[:0]
        return failed.searchsorted(firsts) == failed.searchsorted(ends)

    def chunks_of(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the ranges of chunks that hold some ranges of bytes."""
        size, count = self.record.chunk_bytes, self.record.num_chunks
        firsts = (starts // size).clip(0, count)
        return firsts, np.where(starts < stops, -(-stops // size), 0).clip(firsts, count)

    def check_more(self, budget: float) -> int:
        """Checks about `budget` bytes from the first unchecked chunk on, and returns how many."""
        count = math.ceil(min(budget, self.record.size) / self.record.chunk_bytes)
        first = int(self._checked.argmin())
        numbers = first + np.flatnonzero(~self._checked[first : first + count])
        self._check(numbers)
        return len(numbers) * self.record.chunk_bytes

    def _check(self, numbers: np.ndarray) -> None:
        if len(numbers):
            if len(failed := numbers[self._hash(numbers) != self.checksums[numbers]]):
                self._failed[failed] = self._has_failed = True
            self._checked[numbers] = True
            if self._checked.all() and not self._has_failed:
                self.settle(True)

    def _hash(self, numbers: np.ndarray) -> np.ndarray:
        return np.fromiter(map(xxhash.xxh3_64_intdigest, self._chunks(numbers)), np.uint64)

    def _chunks(self, numbers: np.ndarray) -> Iterator[memoryview]:
        content, size = memoryview(self.buffer), self.record.chunk_bytes
        return (content[at : at + size] for at in (numbers * size).tolist())


def check_rows(
    store: Store,
    shard: int,
    file: CheckedFile,
    starts: np.ndarray,
    stops: np.ndarray,
    columns: Sequence[int],
) -> np.ndarray:
    """Checks what one shard holds of some ranges of rows, and tells which ranges pass.

    All the ranges go a step at a time: list offsets, then string offsets, then values. So no offset
    is followed before it has passed, and each step's chunks are asked for together.
    """
    walks = _walks(store, shard, file, starts, stops, columns)
    passed = np.ones(len(starts), bool)
    while True:
        # A range that has failed is followed no further, since its offsets may be wrong.
        walks = [(owners, walk) for owners, walk in walks if passed[owners].any()]
        step = [(owners, *extent) for owners, walk in walks for extent in itertools.islice(walk, 1)]
        if not step:
            return passed
        owners, lows, highs = map(np.concatenate, zip(*step, strict=True))
        passed[owners[~file.check_ranges(lows, np.where(passed[owners], highs, 0))]] = False


def steps(
    store: Store, starts: np.ndarray, stops: np.ndarray, columns: Sequence[int]
) -> Iterator[list[Extent]]:
    """Yields the bytes of all shards that some ranges of rows need, offsets before values.

    Each step's bytes are read to work out the next step.
    """
    firsts, lasts = (store.block_ends[:-1].searchsorted(row, "right") for row in (starts, stops))
    lows, highs = merged(store.block_shards[firsts], store.block_shards[lasts] + 1)
    walks = [
        zip(itertools.repeat(store.shards[shard]), walk)
        for shard in ranges(lows, highs - lows).tolist()
        for _, walk in _walks(store, shard, store.shards[shard], starts, stops, columns)
    ]
    for step in itertools.zip_longest(*walks):
        yield [(file, *extent) for file, extent in filter(None, step)]


def request_rows(
    store: Store, starts: np.ndarray, stops: np.ndarray, columns: Sequence[int]
) -> None:
    """Has the disk read some ranges of rows, which are ready, without waiting for their values."""
    for file, lows, highs in itertools.chain.from_iterable(steps(store, starts, stops, columns)):
        content = np.frombuffer(file.buffer, np.uint8)
        for low, high in zip(lows.tolist(), highs.tolist(), strict=True):
            readahead.request(content[low:high])


def _walks(
    store: Store,
    shard: int,
    file: CheckedFile,
    starts: np.ndarray,
    stops: np.ndarray,
    columns: Sequence[int],
) -> list[tuple[np.ndarray, Iterator[tuple[np.ndarray, np.ndarray]]]]:
    """Returns a `_walk` for each part in each block of a shard, with the ranges that it covers."""
    walks = []
    for block, owners in rows_by_block(store, shard, starts, stops):
        first, end = store.bounds[block : block + 2]
        rows = starts[owners].clip(first, end) - first, stops[owners].clip(first, end) - first
        for column in columns:
            at = store.columns.first_buffers[column]
            for part in store.features[column].parts:
                buffers = store.block_buffers[block, at : at + part.num_buffers].tolist()
                walks.append((owners, _walk(file, part, end - first, buffers, *rows)))
                at += part.num_buffers
    return walks


def rows_by_block(
    store: Store, shard: int, starts: np.ndarray, stops: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the blocks of a shard that these ranges of rows reach, each with which ranges do."""
    low, high = store.block_shards.searchsorted([shard, shard + 1])
    inner_ends = store.block_ends[:-1]
    firsts = inner_ends.searchsorted(starts, "right")
    ends = np.maximum(firsts, inner_ends.searchsorted(stops)) + 1
    counts = ends.clip(low, high) - firsts.clip(low, high)
    blocks = ranges(firsts.clip(low, high), counts)
    owners = np.arange(len(starts)).repeat(counts)
    for block in np.unique(blocks).tolist():
        yield block, owners[blocks == block]


def _walk(
    file: CheckedFile,
    part: Part,
    count: int,
    buffers: list[int],
    starts: np.ndarray,
    stops: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields, a buffer at a time, the ranges of the file's bytes that reading these rows uses."""
    if part.is_list:  # A reader takes the number of items from the block's last offset.
        last = np.full_like(starts, buffers[0] + 8 * count)
        yield last, last + 8
    reader = PartReader.of_shard(part, count, file.buffer, iter(buffers))
    for at, (lows, highs) in zip(buffers, reader.extents(starts, stops), strict=True):
        yield at + lows, at + highs
