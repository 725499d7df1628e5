"""Making bytes ready: no chunk of a store's file is read before it has passed its checksum."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from tff_clientdata.base.errors import StoreError
from tff_clientdata.base.spans import offsets_of, ranges
from tff_clientdata.files import known_good
from tff_clientdata.store import files, readahead
from tff_clientdata.store.decode import PartReader
from tff_clientdata.store.feature import Part

if TYPE_CHECKING:
    from tff_clientdata.store.reader import Store

_UNCHECKED, _PASSED, _FAILED = range(3)


class CheckedFile(files.MappedFile):
    """A store's mapped file, which knows which of its chunks have passed.

    Attributes:
        record: What the manifest says of it.
        is_ready: Whether all of it has passed, in this process or an earlier one.
        checksums: For a shard that is not ready, what the checksum of each chunk should be.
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
        self._chunk_bytes = files.chunk_size(record.size)
        self._num_chunks = -(-record.size // self._chunk_bytes)

    @functools.cached_property
    def _states(self) -> np.ndarray:
        return np.full(self._num_chunks, _UNCHECKED, np.int8)

    def settle(self, passed: bool) -> None:
        """Records the verdict on the whole file, for later processes too."""
        self.is_ready = passed
        known_good.record(self._stamp, passed)

    def check_whole(self) -> bool:
        """Reads all of the file, whatever is known of it, and tells whether it passes."""
        found = self._hash(np.arange(self._num_chunks))
        self.settle(files.checksum_of(found) == self.record.checksum)
        return self.is_ready

    def check_ranges(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Checks the chunks that hold some ranges of bytes, and tells which ranges pass."""
        count = self._num_chunks
        firsts = (starts // self._chunk_bytes).clip(0, count)
        ends = np.where(starts < stops, -(-stops // self._chunk_bytes), 0).clip(firsts, count)
        depths = np.bincount(firsts, minlength=count + 1) - np.bincount(ends, minlength=count + 1)
        wanted = np.flatnonzero((depths.cumsum()[:-1] > 0) & (self._states == _UNCHECKED))
        for chunk in self._chunks(wanted) if self._chunk_bytes >= readahead.MIN_BYTES else ():
            readahead.request(np.frombuffer(chunk, np.uint8))
        self._check(wanted)
        failures = offsets_of(self._states == _FAILED)
        return failures[firsts] == failures[ends]

    def check_more(self, budget: float) -> int:
        """Checks the next unchecked chunks, about `budget` bytes of them, and returns how many."""
        count = math.ceil(min(budget, self.record.size) / self._chunk_bytes)
        numbers = np.flatnonzero(self._states == _UNCHECKED)[:count]
        self._check(numbers)
        return len(numbers) * self._chunk_bytes

    def _check(self, numbers: np.ndarray) -> None:
        if len(numbers):
            passed = self._hash(numbers) == self.checksums[numbers]
            self._states[numbers] = np.where(passed, _PASSED, _FAILED)
            if (self._states == _PASSED).all():
                self.settle(True)

    def _hash(self, numbers: np.ndarray) -> np.ndarray:
        return np.fromiter(map(xxhash.xxh3_64_intdigest, self._chunks(numbers)), np.uint64)

    def _chunks(self, numbers: np.ndarray) -> Iterator[memoryview]:
        content, size = memoryview(self.buffer), self._chunk_bytes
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


def request_rows(
    store: Store, starts: np.ndarray, stops: np.ndarray, columns: Sequence[int]
) -> None:
    """Has the disk read some ranges of rows, which are ready, without waiting for their values."""
    walks = [
        zip(itertools.repeat(np.frombuffer(file.buffer, np.uint8)), walk)
        for shard, file in enumerate(store.shards)
        for _, walk in _walks(store, shard, file, starts, stops, columns)
    ]
    for step in itertools.zip_longest(*walks):  # All offsets are asked for before any are read.
        for content, (lows, highs) in filter(None, step):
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
