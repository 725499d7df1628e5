"""The one writer: every store is made here, from rows that arrive client by client."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import arrow, progress
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.store import files
from tff_clientdata.store.ids import IdIndex, as_text
from tff_clientdata.store.manifest import Manifest
from tff_clientdata.store.reader import Store
from tff_clientdata.store.shards import Shard, ShardWriter
from tff_clientdata.store.transaction import Target, Transaction, new_name


class Writer:
    """A context that writes a store. Leaving it without `commit` leaves the folder as it was.

    Example:
        with Writer(element, Target(path)) as writer:
            writer.append(to_batch(element, arrays), sizes=[2, 0, 3])
            store = writer.commit(["b", "a", "c"], sort=True)

    Attributes:
        transaction: The write to the folder.
        shards: What the rows go through.
    """

    def __init__(self, element: Any, target: Target) -> None:
        self._element, self._target = element, target

    def __enter__(self) -> "Writer":
        with contextlib.ExitStack() as stack:
            self.transaction = stack.enter_context(Transaction(self._target))
            folder, sync = self.transaction.folder, not self.transaction.temporary
            shards = ShardWriter(folder, self._element, self._target.memory, sync)
            self.shards = stack.enter_context(shards)
            self._bar = stack.enter_context(progress.bar(label="Writing", unit=" examples"))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._stack.__exit__(kind, error, traceback)

    def append(self, batch: pa.RecordBatch, sizes: Any, continued: bool = False) -> None:
        """Adds the next clients; see `ShardWriter.append`."""
        self.shards.append(batch, sizes, continued)
        self._bar.update(len(batch))

    def commit(self, ids: Any, sort: bool = False) -> Store:
        """Finishes the store and opens it; see `commit_shards`."""
        shards, sizes = self.shards.finish()
        return commit_shards(self.transaction, self._element, shards, ids, sizes, sort)


def commit_shards(
    transaction: Transaction,
    element: Any,
    shards: Sequence[Shard],
    ids: Any,
    sizes: np.ndarray,
    sort: bool = False,
) -> Store:
    """Writes the index and the manifest of finished shards, and opens the store.

    Args:
        transaction: The write to the folder that holds the shards.
        element: What an example holds.
        shards: The shards, in any order that `ids` follows.
        ids: The clients, in the order of their rows in the shards.
        sizes: The rows of each.
        sort: Whether the store lists its clients sorted as text, instead of in this order.
    """
    ids, starts = as_text(ids), offsets_of(sizes)
    block_rows = np.concatenate([shard.block_rows for shard in shards])
    if len(ids) != len(sizes) or starts[-1] != block_rows.sum():
        raise ValueError(f"{len(ids)} ids do not match the {len(sizes)} clients in the shards.")
    block_ends = np.cumsum(block_rows)
    splits_clients = bool((starts[starts.searchsorted(block_ends)] != block_ends).any())
    starts = starts[:-1]
    if sort:
        order = arrow.to_numpy(pc.sort_indices(ids))
        ids, starts, sizes = ids.take(order), starts[order], sizes[order]
    index = IdIndex.build(ids)
    buffers = np.concatenate([shard.block_buffers for shard in shards])
    counts = [len(shard.block_rows) for shard in shards]
    tables: dict[str, dict[str, object]] = {
        "clients": {
            "client_id": ids,
            "start": starts,
            "size": sizes,
            "hash": index.hashes,
            "hash_position": index.positions,
            "bucket_end": index.bucket_ends,
        },
        "blocks": {
            "shard": np.repeat(np.arange(len(shards)), counts),
            "end": block_ends,
            "buffers": pa.FixedSizeListArray.from_arrays(
                arrow.from_numpy(buffers.reshape(-1)), buffers.shape[1]
            ),
        },
    }
    if transaction.target.attributes and (attributes := transaction.target.attributes(ids)):
        if {*map(len, attributes.values())} != {len(ids)}:
            raise ValueError(f"The attributes do not match the {len(ids)} clients.")
        tables["attributes"] = dict(attributes)
    find_rows = transaction.target.source_rows
    if find_rows and (found := find_rows(ids)) is not None:
        narrow = np.min_scalar_type(found.max(initial=0))
        tables["source_rows"] = {"row": found.astype(narrow, copy=False)}

    def path_of(kind: str) -> str:
        return os.path.join(transaction.folder, new_name(kind))

    written = {kind: files.write_table(path_of(kind), columns) for kind, columns in tables.items()}
    rows = [*(shard.checksums for shard in shards), written["clients"][1]]
    # The manifest holds this file's own checksums, so there must be few of them.
    chunk_bytes = max(files.CHUNK_BYTES, files.coarse_chunk_size(sum(row.nbytes for row in rows)))
    checksums = pa.LargeListArray.from_arrays(
        arrow.from_numpy(offsets_of([*map(len, rows)])),
        arrow.from_numpy(np.concatenate(rows).astype(np.uint64)),
    )
    written["checksums"] = files.write_table(
        path_of("checksums"), {"checksums": checksums}, chunk_bytes
    )
    records: dict[str, Any] = {kind: record for kind, (record, _) in written.items()}
    manifest = Manifest(
        element=element,
        num_clients=len(ids),
        num_examples=int(block_rows.sum()),
        max_client_examples=int(sizes.max()),
        splits_clients=splits_clients,
        id_salt=index.salt,
        max_id_bytes=index.max_bytes,
        origin=transaction.target.origin,
        shards=tuple(shard.file for shard in shards),
        root_checksums=written["checksums"][1].tobytes(),
        **records,
    )
    transaction.commit(manifest)
    return Store(transaction.folder, manifest, transaction.temporary, just_written=True)
