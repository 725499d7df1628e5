"""An open store, read through memory maps."""

import bisect
import contextlib
import functools
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base import arrow
from tff_clientdata.base.errors import StoreError
from tff_clientdata.base.spans import covering, groups, ranges
from tff_clientdata.files.temporary import TemporaryFolder
from tff_clientdata.store import files, manifest, readahead, ready
from tff_clientdata.store.block import (
    SIGNS_OF_DAMAGE,
    Block,
    MappedBlock,
    ShardLayout,
    checked,
    damaged,
)
from tff_clientdata.store.columns import Columns, Piece, Wanted
from tff_clientdata.store.copying import CALL_BYTES
from tff_clientdata.store.ids import IdIndex
from tff_clientdata.store.shards import BLOCK_BYTES

# Each read of a store that is not ready checks this much more of it, which about doubles the cost
# of that read. So a store that is in use becomes ready, and its reads then check nothing.
_EXTRA_CHECKED_BYTES = 1 << 20
_CACHED_COLUMNS = 1 << 16
_WRONG_CHECKSUM = "a checksum does not match"
_KEPT_BYTES, _OBJECT_BYTES = 64 << 20, 128  # How many strings may stay decoded, and what one adds.
_READ_AT_A_FAULT = 4 << 20  # A few page faults bring in all of a smaller store.
_RUN_ROWS = 1 << 10  # With fewer rows for each block, looking for runs costs more than it saves.


class Store:
    """One version of a store. Once it is known good, opening costs the same for any population.

    Rows are numbered through all blocks of all shards, and a client is a range of them. The index
    is checked on opening. Whatever reads a shard calls `make_ready` first, unless `is_ready`.

    Attributes:
        folder: Its absolute path.
        manifest: What it holds.
        temporary: What keeps it on disk, if it is temporary.
        shards: The mapped shards, which outlive an overwrite.
        is_ready: Whether every byte is known to have passed its checksum.
        ids: The clients.
        starts: Each client's first row.
        sizes: Each client's number of rows.
        block_shards: Each block's shard.
        block_ends: The row at which each block ends.
        bounds: 0 and then `block_ends`, as a list.
        block_buffers: For each block, where each of its buffers starts in its shard.
        is_remote: Whether a read may wait for the network.
    """

    is_remote = False

    def __init__(
        self,
        folder: str,
        contents: manifest.Manifest,
        temporary: TemporaryFolder | None = None,
        just_written: bool = False,
    ) -> None:
        self.folder, self.manifest, self.temporary = folder, contents, temporary
        self._disk_reads = readahead.disk_reads()
        self.columns = ShardLayout(contents.element)
        self.features = self.columns.features
        self._blocks: dict[int, Block] = {}
        opened = self._open_files(just_written)
        self._attributes_file = opened.pop(3) if contents.attributes else None
        self._source_rows_file = opened.pop(3) if contents.source_rows else None
        self.clients_file, self.blocks_file, self._checksums_file, *self.shards = opened
        self._check_index()
        with self.reporting_damage(contents.clients):
            clients = checked(self.clients_file.batches().get_batch(0), contents.num_clients)
            self.starts, self.sizes, *index = (
                _integers(clients[name])
                for name in ("start", "size", "hash", "hash_position", "bucket_end")
            )
            ids = clients["client_id"].view(pa.large_string())
            self.ids = IdIndex(
                ids, index[0], index[1], index[2], contents.id_salt, contents.max_id_bytes
            )
        with self.reporting_damage(contents.blocks):
            blocks = checked(self.blocks_file.batches().get_batch(0))
            self.block_shards, self.block_ends = (
                _integers(blocks["shard"]),
                _integers(blocks["end"]),
            )
            self.block_buffers = _integers(blocks["buffers"].values).reshape(len(blocks), -1)
            self.bounds = [0, *self.block_ends.tolist()]
            if self.bounds[-1] != contents.num_examples:
                raise ValueError("its rows do not add up")
            if self.block_buffers.shape[1] != self.columns.first_buffers[-1]:
                raise ValueError("its columns are not the manifest's")

    def _open_files(self, just_written: bool) -> list[ready.CheckedFile]:
        opened = [ready.CheckedFile(self.folder, record) for record in self.manifest.files]
        for file in opened:
            if self.temporary:  # This program wrote it, and no later one will open it.
                file.is_ready = True
            elif just_written:
                file.settle(True)
        return opened

    def _check_index(self) -> None:
        for file in self.clients_file, self.blocks_file, self._checksums_file:
            if not (file.is_ready or file.check_whole()):
                raise self.damaged(_WRONG_CHECKSUM, file.record)
        self.is_ready = all(shard.is_ready for shard in self.shards)
        for number, shard in enumerate(self.shards):
            if not shard.is_ready:
                shard.checksums = self.chunk_checksums(number)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Store":
        """Opens the store in a folder, checking that every file is there with its size."""
        folder = os.path.abspath(os.path.expanduser(path))
        contents = manifest.read(folder)
        while True:
            try:
                return cls(folder, contents)
            except StoreError:
                opened, contents = contents, manifest.read(folder)
                if opened.clients == contents.clients:  # It was not an overwrite in between.
                    raise

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.folder, self.manifest, self.temporary)

    def local(self) -> "Store":
        """Returns the same store with all of its files on this machine, as graphs need it."""
        return self

    @functools.cached_property
    def attributes(self) -> files.Attributes:
        """Facts about its clients. Their file is checked on first use, and not on opening."""
        return self._optional_table(self._attributes_file, self.manifest.num_clients)

    @functools.cached_property
    def source_rows(self) -> np.ndarray | None:
        """Each example's row in the table that was partitioned, client after client, if known."""
        table = self._optional_table(self._source_rows_file, self.manifest.num_examples)
        return table["row"].to_numpy() if table else None

    def _optional_table(self, file: ready.CheckedFile | None, num_rows: int) -> dict[str, pa.Array]:
        if file is None:
            return {}
        if not (file.is_ready or file.check_whole()):
            raise self.damaged(_WRONG_CHECKSUM, file.record)
        with self.reporting_damage(file.record):
            batch = checked(file.batches().get_batch(0), num_rows)
            batch.validate(full=True)
            return dict(zip(batch.schema.names, batch.columns, strict=True))

    @functools.cached_property
    def num_bytes(self) -> int:
        """The size of the examples on disk."""
        return sum(shard.size for shard in self.manifest.shards)

    @functools.cached_property
    def row_bytes(self) -> int:
        """The mean size of an example on disk, rounded up."""
        return self.num_bytes // max(1, self.manifest.num_examples) + 1

    @functools.cached_property
    def piece_rows(self) -> int:
        """How many rows are read at a time where not all of them should be in memory."""
        return max(1, BLOCK_BYTES // (self.row_bytes + 24))

    @functools.cached_property
    def has_large_clients(self) -> bool:
        """Whether some client has more than `piece_rows`, or lies in more than one block."""
        return self.manifest.splits_clients or self.manifest.max_client_examples > self.piece_rows

    @contextlib.contextmanager
    def reporting_damage(self, file: files.File | None = None) -> Iterator[None]:
        """Turns what reading damaged bytes raises into a `StoreError`."""
        try:
            yield
        except SIGNS_OF_DAMAGE as error:
            raise self.damaged(error, file) from error

    def damaged(self, cause: object, file: files.File | None = None) -> StoreError:
        """Returns the error for a damaged file, or for the store if the file is not known."""
        return damaged(os.path.join(self.folder, file.name) if file else self.folder, cause)

    def chunk_checksums(self, shard: int) -> np.ndarray:
        """Returns the checksums that a shard's chunks had when it was written."""
        with self.reporting_damage(self.manifest.checksums):
            table = checked(self._checksums_file.batches().get_batch(0))
            return _integers(table.column(0)[shard].values.view(pa.int64())).view(np.uint64)

    def make_ready(self, starts: np.ndarray, stops: np.ndarray, columns: Sequence[int]) -> None:
        """Checks the chunks that hold some columns of these ranges of rows.

        Raises:
            StoreError: If one of those chunks is damaged. Damage elsewhere does not matter.
        """
        if self.is_ready or not len(starts):
            return
        first, last = self.block_at(int(starts.min())), self.block_at(int(stops.max()))
        for number in range(self.block_shards[first], self.block_shards[last] + 1):
            with self.reporting_damage():
                shard = self.shards[number]
                if not (
                    shard.is_ready
                    or ready.check_rows(self, number, shard, starts, stops, columns).all()
                ):
                    raise self.damaged(_WRONG_CHECKSUM, shard.record)
        self._check_more(_EXTRA_CHECKED_BYTES)

    def make_all_ready(self) -> None:
        """Checks all that has not passed yet. Graphs cannot hash, so this comes before one is made.

        Raises:
            StoreError: If any byte is damaged.
        """
        self._check_more(math.inf)
        for shard in self.shards:
            if not shard.is_ready:
                raise self.damaged(_WRONG_CHECKSUM, shard.record)

    def _check_more(self, budget: float) -> None:
        for shard in self.shards:
            if budget > 0 and not shard.is_ready:
                with self.reporting_damage(shard.record):
                    budget -= shard.check_more(budget)
        self.is_ready = all(shard.is_ready for shard in self.shards)
        if self.is_ready:  # Its blocks may now decode whole columns.
            self._blocks.clear()

    def block(self, number: int) -> Block:
        """Returns a block, opening it if it was not read lately."""
        block = self._blocks.get(number)
        if block is None:
            if len(self._blocks) * len(self.features) > _CACHED_COLUMNS:
                self._blocks.clear()
            block = self._blocks[number] = self._open_block(number)
        return block

    def _open_block(self, number: int) -> Block:
        shard = self.block_shards.item(number)
        if not 0 <= shard < len(self.manifest.shards):
            raise self.damaged("a block is in no shard", self.manifest.blocks)
        count = self.bounds[number + 1] - self.bounds[number]
        keeps_strings = self.is_ready and self._strings_fit
        starts = self.block_buffers[number]
        return MappedBlock(self.columns, self.shards[shard], count, starts, keeps_strings)

    @functools.cached_property
    def _strings_fit(self) -> bool:
        """Whether its strings are few enough to keep decoded."""
        fixed = [feature for feature in self.features if feature.is_fixed]
        strings = sum(own.parts[0].width for own in fixed if own.dtype == "string")
        numbers = sum(own.plain_bytes for own in fixed)
        size = _OBJECT_BYTES * strings + self.row_bytes - numbers
        return self.manifest.num_examples * size <= _KEPT_BYTES

    def block_at(self, row: int) -> int:
        """Returns the number of the block that holds a row, or the last if none does."""
        return bisect.bisect_right(self.bounds, row, 1, len(self.bounds) - 1) - 1

    def starts_at(self, positions: np.ndarray) -> np.ndarray:
        """Returns these clients' first rows."""
        return self.starts.take(positions)

    def sizes_at(self, positions: np.ndarray) -> np.ndarray:
        """Returns these clients' sizes, checked so that arrays may be made that long."""
        sizes = self.sizes.take(positions)
        unsigned = sizes.view(np.uint64)
        if len(sizes) and unsigned.item(unsigned.argmax()) > self.manifest.max_client_examples:
            raise self.damaged("a client's size is out of range", self.manifest.clients)
        return sizes

    def find_clients(self, positions: np.ndarray, wanted: Wanted) -> Columns:
        """Finds all the rows of some clients, and makes them ready."""
        if len(positions) == 1:
            start = self.starts.item(position := positions.item())
            stop = start + self.sizes.item(position)
            if not self.is_ready:
                self.make_ready(np.array([start]), np.array([stop]), [*wanted.values()])
            return self._find_range(start, stop, wanted)
        starts, sizes = self.starts.take(positions), self.sizes_at(positions)
        stops = starts + sizes
        self._prepare(starts, stops, wanted)
        breaks = (starts[1:] != stops[:-1]).nonzero()[0]
        if len(starts) and not len(breaks):
            return self._find_range(starts.item(0), stops.item(-1), wanted)
        if not len(starts) or len(breaks) * CALL_BYTES > int(sizes.sum()) * self.row_bytes:
            return self._find(ranges(starts, sizes), wanted)
        firsts, ends = starts[np.append(0, breaks + 1)], stops[np.append(breaks, -1)]
        spans = zip(firsts.tolist(), ends.tolist(), strict=True)
        return Columns.joined([self._find_range(first, end, wanted) for first, end in spans])

    def find_in_client(self, position: int, indices: np.ndarray, wanted: Wanted) -> Columns:
        """Finds any examples of one client, and makes them ready."""
        start = self.starts.item(position)
        if self.manifest.splits_clients or not self.is_ready:
            return self.find_rows(indices + start, wanted)
        if len(indices) > 1 and self._is_cold():
            self._read_rows_ahead(indices + start, wanted)
        number = self.block_at(start)
        return Columns.of_block(self.block(number), wanted, indices + (start - self.bounds[number]))

    def find_rows(self, rows: np.ndarray, wanted: Wanted) -> Columns:
        """Finds any rows, in any order, and makes them ready."""
        if len(rows) and not self.is_ready:
            self.make_ready(*covering(rows, 1), [*wanted.values()])
        if len(rows) and self._is_cold():
            self._read_rows_ahead(rows, wanted)
        return self._find(rows, wanted)

    def _find_range(self, start: int, stop: int, wanted: Wanted) -> Columns:
        bounds = self.bounds
        if not 0 <= start <= stop <= bounds[-1]:
            raise self._out_of_range()
        number, row, pieces = self.block_at(start), start, []
        while row < stop:
            first, end = bounds[number], min(stop, bounds[number + 1])
            rows, places = slice(row - first, end - first), slice(row - start, end - start)
            pieces.append(Piece(self.block(number), wanted, rows, places))
            number, row = number + 1, end
        return Columns(stop - start, pieces)

    def _find(self, rows: np.ndarray, wanted: Wanted) -> Columns:
        count, bounds = len(rows), self.bounds
        if not count:
            return Columns(0, [])
        if len(bounds) == 2:
            return Columns(count, [Piece(self.block(0), wanted, rows, slice(0, count))])
        if rows.view(np.uint64).max() >= bounds[-1]:
            raise self._out_of_range()
        pieces = [
            Piece(self.block(number), wanted, rows[places] - bounds[number], places)
            for number, places in self._runs_of_blocks(rows) or groups(self._block_numbers(rows))
        ]
        return Columns(count, pieces)

    def _runs_of_blocks(self, rows: np.ndarray) -> list[tuple[int, slice]]:
        """Returns each block and its places, if many rows come block by block, as in a scan."""
        if len(rows) < _RUN_ROWS * len(self.block_ends):
            return []
        # A binary search needs no more order than that, and what it finds is then checked.
        stops = [0, *(int(rows.searchsorted(end)) for end in self.bounds[1:-1]), len(rows)]
        runs = [
            (n, slice(*own)) for n, own in enumerate(itertools.pairwise(stops)) if own[0] != own[1]
        ]
        for number, places in runs:
            own, (first, end) = rows[places], self.bounds[number : number + 2]
            if not (len(own) and first <= own.min() and own.max() < end):
                return []
        return runs

    def _block_numbers(self, rows: np.ndarray) -> np.ndarray:
        """Returns each row's block. A table that nearly tells is faster than a search."""
        shift, guesses = self._block_guesses
        numbers = guesses.take(rows >> shift)
        later = (rows >= self.block_ends.take(numbers)).nonzero()[0]
        numbers[later] = self.block_ends.searchsorted(rows[later], "right")
        return numbers

    @functools.cached_property
    def _block_guesses(self) -> tuple[int, np.ndarray]:
        """A number of bits, and the block of each row that is a multiple of that power of two."""
        shift = (self.bounds[-1] // (64 * len(self.block_ends))).bit_length()
        return shift, self.block_ends.searchsorted(
            np.arange(0, self.bounds[-1], 1 << shift), "right"
        )

    def _out_of_range(self) -> StoreError:
        return self.damaged("a client's rows are out of range", self.manifest.clients)

    def _prepare(self, starts: np.ndarray, stops: np.ndarray, wanted: Wanted) -> None:
        self.make_ready(starts, stops, [*wanted.values()])
        if self._is_cold():
            self._read_ahead(starts, stops, wanted)

    def _is_cold(self) -> bool:
        """Tells whether the process has read from a disk since the last call, or since opening."""
        if self.num_bytes <= _READ_AT_A_FAULT:
            return False
        before, self._disk_reads = self._disk_reads, readahead.disk_reads()
        return before != self._disk_reads

    def _read_rows_ahead(self, rows: np.ndarray, wanted: Wanted) -> None:
        self._read_ahead(*covering(rows, CALL_BYTES // self.row_bytes + 1), wanted)

    def _read_ahead(self, starts: np.ndarray, stops: np.ndarray, wanted: Wanted) -> None:
        """Has the disk read these ranges of rows, all at once and in the background."""
        if readahead.is_worthwhile(len(starts) * len(wanted), self.num_bytes):
            with self.reporting_damage():
                ready.request_rows(self, starts, stops, [*wanted.values()])


def _integers(column: pa.Array) -> np.ndarray:
    if column.type != pa.int64() or column.null_count:
        raise ValueError(f"a column is {column.type}, with {column.null_count} nulls")
    return arrow.to_numpy(column)
