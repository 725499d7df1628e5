"""An open store, read through memory maps."""

import bisect
import contextlib
import functools
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata.base.errors import StoreError
from tff_clientdata.base.spans import cuts, inverse, offsets_of, ranges
from tff_clientdata.files.temporary import TemporaryFolder
from tff_clientdata.store import files, manifest, readahead, ready
from tff_clientdata.store.block import Block, Columns, checked
from tff_clientdata.store.ids import IdIndex
from tff_clientdata.store.shards import BLOCK_BYTES

# Each read of a store that is not ready checks this much more of it, which about doubles the cost
# of that read. So a store that is in use becomes ready, and its reads then check nothing.
_EXTRA_CHECKED_BYTES = 1 << 20
_CACHED_COLUMNS = 1 << 16
_WRONG_CHECKSUM = "a checksum does not match"
SIGNS_OF_DAMAGE = (
    pa.ArrowException,
    OSError,
    ValueError,
    LookupError,
    AttributeError,
    OverflowError,
)


class Rows(NamedTuple):
    """The rows of consecutive clients, as `Writer.append` takes them."""

    batch: pa.RecordBatch
    sizes: Any
    continued: bool = False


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
    """

    def __init__(
        self,
        folder: str,
        contents: manifest.Manifest,
        temporary: TemporaryFolder | None = None,
        just_written: bool = False,
    ) -> None:
        self.folder, self.manifest, self.temporary = folder, contents, temporary
        self._disk_reads = readahead.disk_reads()
        self.columns = Columns(contents.element)
        self.features = self.columns.features
        self._blocks: dict[int, Block] = {}
        opened = [ready.CheckedFile(folder, record) for record in contents.files]
        for file in opened:
            if temporary:  # This program wrote it, and no later one will open it.
                file.is_ready = True
            elif just_written:
                file.settle(True)
        self.clients_file, self.blocks_file, self._checksums_file, *self.shards = opened
        for file in self.clients_file, self.blocks_file, self._checksums_file:
            if not (file.is_ready or file.check_whole()):
                raise self.damaged(_WRONG_CHECKSUM, file.record)
        self.is_ready = all(shard.is_ready for shard in self.shards)
        for number, shard in enumerate(self.shards):
            if not shard.is_ready:
                shard.checksums = self.chunk_checksums(number)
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

    @property
    def schema(self) -> pa.Schema:
        """The schema of every shard."""
        return self.columns.schema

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
        path = os.path.join(self.folder, file.name) if file else self.folder
        return StoreError(
            f"{path} is damaged ({cause}). `tff-clientdata verify` tells which clients are "
            "affected; restore the store from a copy."
        )

    def out_of_range(self) -> StoreError:
        """Returns the error for an index that puts a client outside the store's rows."""
        return self.damaged("a client's rows are out of range", self.manifest.clients)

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
        if not self.is_ready:  # For callers that do not say which of its rows they read.
            first, end = np.array(self.bounds[number : number + 2])[:, None]
            self.make_ready(first, end, range(len(self.features)))
        within = number - bisect.bisect_left(self.block_shards.data, shard)
        count = self.bounds[number + 1] - self.bounds[number]
        return Block(self.columns, self.shards[shard], within, count, self.block_buffers[number])

    def block_at(self, row: int) -> int:
        """Returns the number of the block that holds a row, or the last if none does."""
        return bisect.bisect_right(self.bounds, row, 1, len(self.bounds) - 1) - 1

    def sizes_at(self, positions: np.ndarray) -> np.ndarray:
        """Returns these clients' sizes, checked so that arrays may be made that long."""
        sizes = self.sizes.take(positions)
        unsigned = sizes.view(np.uint64)
        if len(sizes) and unsigned.item(unsigned.argmax()) > self.manifest.max_client_examples:
            raise self.damaged("a client's size is out of range", self.manifest.clients)
        return sizes

    def spans(self, position: int) -> list[tuple[Block, int, int]]:
        """Returns the blocks that hold a client, usually one, each with its rows there."""
        start = self.starts.item(position)
        stop = start + self.sizes.item(position)
        bounds = self.bounds
        if not 0 <= start <= stop <= bounds[-1]:
            raise self.out_of_range()
        number = self.block_at(start)
        spans = []
        while True:
            first, end = bounds[number], bounds[number + 1]
            spans.append((self.block(number), max(start - first, 0), min(stop, end) - first))
            if stop <= end:
                return spans
            number += 1

    def arrays(self, position: int, columns: tuple[int, ...]) -> list[np.ndarray]:
        """Returns some columns of a client's examples, in their NumPy form."""
        try:
            pieces = [
                [source[start:stop] for source in block.sources(columns)]
                for block, start, stop in self.spans(position)
            ]
        except SIGNS_OF_DAMAGE as error:
            raise self.damaged(error) from error
        return pieces[0] if len(pieces) == 1 else [*map(np.concatenate, zip(*pieces, strict=True))]

    def is_cold(self) -> bool:
        """Tells whether the process has read from a disk since the last call, or since opening."""
        before, self._disk_reads = self._disk_reads, readahead.disk_reads()
        return before != self._disk_reads

    def read_ahead(self, positions: np.ndarray, columns: Sequence[int]) -> None:
        """Has the disk read these clients, all at once and in the background."""
        if not readahead.is_worthwhile(len(positions) * len(columns), self.num_bytes):
            return
        with self.reporting_damage():
            spans = [span for position in positions.tolist() for span in self.spans(position)]
            views = [block.reader(c).views(a, b) for block, a, b in spans for c in columns]
            # Every client's offsets are asked for before any are read to find its values.
            for own in itertools.zip_longest(*views):
                for view in own:
                    if view is not None:
                        readahead.request(view)

    def rows(self, positions: np.ndarray, columns: Sequence[int]) -> Iterator[Rows]:
        """Yields the rows of many clients in this order, in batches of bounded size."""
        sizes = self.sizes_at(positions)
        for first, last in cuts(np.maximum(sizes, self._mean_rows(positions)), self.piece_rows):
            with self.reporting_damage():
                if last - first > 1:
                    own, starts = sizes[first:last], self.starts[positions[first:last]]
                    yield Rows(self._clients(starts, own, columns), own)
                    continue
                for number, (block, start, stop) in enumerate(self.spans(positions[first])):
                    yield Rows(_slice(block, start, stop, columns), [stop - start], number > 0)

    def _mean_rows(self, positions: np.ndarray) -> np.ndarray:
        """Estimates clients' bytes from those of their blocks, in rows of the mean size."""
        starts = self.starts[positions]
        size = np.interp(starts + self.sizes[positions], *self._block_starts)
        size -= np.interp(starts, *self._block_starts)
        return size.astype(np.int64) // (self.row_bytes + 24)

    @functools.cached_property
    def _block_starts(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the byte, through all shards, at which each block starts, then the ends."""
        shards = offsets_of([shard.size for shard in self.manifest.shards])
        starts = shards.take(self.block_shards, mode="clip") + self.block_buffers[:, 0]
        return np.array(self.bounds, float), np.append(starts, shards[-1]).astype(float)

    def _clients(
        self, starts: np.ndarray, sizes: np.ndarray, columns: Sequence[int]
    ) -> pa.RecordBatch:
        ends = starts + sizes
        number = self.block_at(starts.item(0))
        first, end = self.bounds[number : number + 2]
        if first <= starts[0] <= ends[-1] <= end and (starts[1:] == ends[:-1]).all():
            return _slice(self.block(number), starts[0] - first, ends[-1] - first, columns)
        return self._take(ranges(starts, sizes), columns)

    def _take(self, indices: np.ndarray, columns: Sequence[int]) -> pa.RecordBatch:
        if not len(indices):
            return _slice(self.block(0), 0, 0, columns)
        order = None if (indices[1:] > indices[:-1]).all() else indices.argsort(kind="stable")
        indices = indices if order is None else indices[order]
        limits = indices.searchsorted(self.bounds)
        if limits[0] or limits[-1] < len(indices):
            raise ValueError("a client's rows are out of range")
        pieces = []
        for number in np.flatnonzero(np.diff(limits)).tolist():
            own = indices[limits[number] : limits[number + 1]] - self.bounds[number]
            piece = _slice(self.block(number), own[0], own[-1] + 1, columns)
            pieces.append(piece if len(piece) == len(own) else piece.take(own - own[0]))
        batch = pieces[0] if len(pieces) == 1 else pa.concat_batches(pieces)
        return batch if order is None else batch.take(inverse(order))


def _slice(block: Block, start: int, stop: int, columns: Sequence[int]) -> pa.RecordBatch:
    batch = block.batch.select(columns).slice(start, stop - start)
    batch.validate(full=True)  # Damaged offsets would crash Arrow's kernels.
    return batch


def _integers(column: pa.Array) -> np.ndarray:
    if column.type != pa.int64() or column.null_count:
        raise ValueError(f"a column is {column.type}, with {column.null_count} nulls")
    if not len(column):
        return np.empty(0, np.int64)
    # `to_numpy` would import pandas, which takes longer than all the rest of opening a store.
    return np.frombuffer(column.buffers()[1], np.int64, len(column), 8 * column.offset)
