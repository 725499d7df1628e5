"""Writing shards. Any number of writers, on any machines, may each write their own."""

import array
import concurrent.futures
import dataclasses
import os
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base.spans import cuts, offsets_of
from tff_clientdata.files import staging
from tff_clientdata.store import encode, feature, files
from tff_clientdata.store.transaction import new_name
from tff_clientdata.store.weights import COLUMN_OVERHEAD, Weights

BLOCK_BYTES = 16 << 20
SHARD_BYTES = 256 << 20
# A shard is also at least this share of what came before it, so that 128 shards hold 3.6 TB.
_GROWTH = 16


@dataclasses.dataclass(frozen=True)
class Shard:
    """A finished shard. A *block* is one of its Arrow record batches.

    Attributes:
        file: Its record.
        checksums: Those of its chunks.
        block_rows: The rows of each block.
        block_buffers: For each block, where each of its buffers starts in the file.
    """

    file: files.File
    checksums: np.ndarray
    block_rows: np.ndarray
    block_buffers: np.ndarray


class ShardWriter:
    """A context that writes clients, one after another, into new shards of a folder.

    A client lies within one block, and so is read as a view, unless it is larger than a quarter of
    the memory limit.
    """

    def __init__(
        self, folder: str, element: Any, memory: int, sync: bool, shard_bytes: int | None = None
    ) -> None:
        feature.element_to_json(element)  # Refuses now what the manifest could not record.
        self.element, self.schema = element, feature.schema(element)
        self.block_bytes = min(BLOCK_BYTES, memory // 16)
        self._folder, self._sync = folder, sync
        self._max_block_bytes = min(memory // 4, 1 << 30)
        self._shard_bytes = shard_bytes or SHARD_BYTES
        self._sizes = array.array("q")
        self._pending: list[pa.RecordBatch] = []
        self._pending_bytes = self._written_bytes = self._joined = 0
        self._max_loose = max(16, self.block_bytes // (COLUMN_OVERHEAD * len(self.schema)))
        self._sink: Any = None
        self._shards: list[concurrent.futures.Future[Shard]] = []
        self._background = concurrent.futures.ThreadPoolExecutor(2)
        self._flushes: list[concurrent.futures.Future[None]] = []

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, *error: Any) -> None:
        self._background.shutdown(cancel_futures=True)
        if self._sink is not None:
            self._sink.close()

    def append(self, batch: pa.RecordBatch, sizes: Any, continued: bool = False) -> None:
        """Adds the next clients.

        Args:
            batch: Their rows, as `encode.conform` takes them.
            sizes: How many of the rows each client has.
            continued: Whether the first of them is the last client added, with more rows.
        """
        sizes = np.array(sizes, np.int64)
        if sizes.sum() != len(batch):
            raise ValueError(f"The sizes add up to {sizes.sum()}, but there are {len(batch)} rows.")
        batch = encode.conform(self.element, self.schema, batch)
        weights = Weights(batch)
        size = weights.between(0, len(batch))
        if size > self.block_bytes:
            offsets = offsets_of(sizes)
            for first, last in cuts(np.diff(weights.starts(offsets)), self.block_bytes):
                begin, end = offsets.item(first), offsets.item(last)
                for start, stop in weights.spans(begin, end, self._max_block_bytes):
                    within_client = start > begin or (continued and first == 0)
                    self._add(batch[start:stop], weights.between(start, stop), within_client)
        else:
            self._add(batch, size, continued)
        if continued:
            self._sizes[-1] += sizes.item(0)
        self._sizes.frombytes(sizes[int(continued) :].tobytes())

    def finish(self) -> tuple[list[Shard], np.ndarray]:
        """Returns the shards, of which there is at least one, and the size of each client."""
        if self._pending or not (self._shards or self._sink):
            self._write_block()
        if self._sink is not None:
            self._close_shard()
        for flush in self._flushes:
            flush.result()
        sizes = np.frombuffer(self._sizes, np.int64)
        return [shard.result() for shard in self._shards], sizes

    def _add(self, batch: pa.RecordBatch, size: int, within_client: bool) -> None:
        if not len(batch):
            return
        limit = self._max_block_bytes if within_client else self.block_bytes
        if self._pending and self._pending_bytes + size > limit:
            self._write_block()
        self._pending.append(batch)
        self._pending_bytes += size
        if len(self._pending) - self._joined > self._max_loose:  # They outweigh their rows.
            self._pending[self._joined :] = [pa.concat_batches(self._pending[self._joined :])]
            self._joined += 1

    def _write_block(self) -> None:
        if self._sink is None:
            self._path = os.path.join(self._folder, new_name("shard"))
            self._sink = pa.OSFile(self._path, "wb")
            self._writer = pa.ipc.new_file(self._sink, self.schema)
        pending = self._pending or [pa.RecordBatch.from_pylist([], self.schema)]
        self._writer.write_batch(pending[0] if len(pending) == 1 else pa.concat_batches(pending))
        self._pending, self._pending_bytes, self._joined = [], 0, 0
        if self._sink.tell() >= max(self._shard_bytes, self._written_bytes // _GROWTH):
            self._close_shard()
        elif self._sync and (not self._flushes or self._flushes[-1].done()):
            # The disk then works while the next block is prepared.
            self._flushes.append(self._background.submit(staging.sync, self._path))

    def _close_shard(self) -> None:
        self._writer.close()
        self._written_bytes += self._sink.tell()
        self._sink.close()
        self._sink = None
        staging.make_read_only(self._path)
        if self._sync:
            self._flushes.append(self._background.submit(staging.sync, self._path))
        self._shards.append(self._background.submit(_describe, self._path))


def _describe(path: str) -> Shard:
    mapped = files.MappedFile(path)
    reader = mapped.batches()
    base = mapped.buffer.address
    rows, buffers = [], []
    for block in map(reader.get_batch, range(reader.num_record_batches)):
        rows.append(len(block))
        offsets = (at for column in block.columns for at in files.buffer_offsets(column, base))
        buffers.append(np.fromiter(offsets, np.int64))
    return Shard(*files.describe(path), np.array(rows), np.stack(buffers))
