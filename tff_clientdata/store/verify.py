"""Checking every byte of a store against its checksums."""

import dataclasses
import os
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tff_clientdata.base import progress
from tff_clientdata.base.errors import StoreError
from tff_clientdata.files import staging
from tff_clientdata.store import files, manifest
from tff_clientdata.store.reader import Store


class DamagedStoreError(StoreError):
    """What `verify` found.

    Attributes:
        files: The names of the files that are missing, cut short or changed.
        client_ids: The clients with examples in or right beside the damage; `None` if the damage
            is to the index or to a shard's own structure, so that any client may be affected.
    """

    def __init__(self, folder: str, files: list[str], client_ids: list[str] | None) -> None:
        super().__init__(folder, files, client_ids)
        self.folder, self.files, self.client_ids = folder, files, client_ids

    def __str__(self) -> str:
        ids = self.client_ids
        if ids is None:
            affected = "Any client may be affected"
        else:
            more = f" and {len(ids) - 10:,} more" if len(ids) > 10 else ""
            affected = f"Clients affected: {', '.join(map(repr, ids[:10])) or 'none'}{more}"
        return (
            f"The store at {self.folder} is damaged in {', '.join(self.files)}. {affected}. "
            "Restore it from a copy, or import its source again."
        )


def verify(path: str | os.PathLike[str]) -> None:
    """Reads a whole store, and checks it against the checksums taken when it was written.

    Raises:
        StoreError: If any byte differs. Where the manifest can be read, the error has the damaged
            `files` and the affected `client_ids`.
    """
    folder = staging.local(path, "load checks each file that it downloads from a URL.")
    contents = manifest.read(folder)
    found: dict[files.File, np.ndarray | None] = {}
    with progress.bar(
        label="Verifying", unit="B", total=sum(f.size for f in contents.files)
    ) as bar:
        for file in contents.files:
            try:
                file_path = files.check_size(folder, file)
            except StoreError:
                found[file] = None
            else:
                checksums = files.chunk_checksums(file_path)
                if files.describe(file_path, checksums) != file:
                    found[file] = checksums
            bar.update(file.size)
    names = [file.name for file in found]
    if manifest.read_bytes(folder) != contents.to_bytes():
        names.append(manifest.NAME)
    if names:
        intact_index = all(file in contents.shards for file in found)
        raise DamagedStoreError(
            folder, names, _clients(folder, contents, found) if intact_index else None
        )


def _clients(
    folder: str, contents: manifest.Manifest, found: dict[files.File, np.ndarray | None]
) -> list[str]:
    """Returns the clients that have rows in the damaged parts of shards."""
    store = Store(folder, dataclasses.replace(contents, shards=()))  # Only its index.
    recorded = (
        files.MappedFile(os.path.join(folder, contents.checksums.name)).batches().get_batch(0)
    )
    bounds = np.concatenate([[0], store.block_ends])
    spans: list[tuple[int, int]] = []
    for file, checksums in found.items():
        shard, path = contents.shards.index(file), os.path.join(folder, file.name)
        first, last = store.block_shards.searchsorted([shard, shard + 1])
        try:
            if checksums is None:
                raise ValueError("None of its rows can be read.")
            chunks = np.flatnonzero(checksums != recorded.column(0)[shard].values.to_numpy())
            spans += _damaged_rows(store, path, range(first, last), chunks)
        except (pa.ArrowException, OSError, ValueError):
            spans.append((bounds[first], bounds[last]))
    by_row = np.flatnonzero(store.sizes)
    by_row = by_row[store.starts[by_row].argsort()]
    starts, affected = store.starts[by_row], np.zeros(len(store.ids), bool)
    for start, stop in spans:
        if start < stop:
            affected[
                by_row[starts.searchsorted(start, "right") - 1 : starts.searchsorted(stop)]
            ] = True
    return store.ids.take(np.flatnonzero(affected)).to_pylist()


def _damaged_rows(
    store: Store, path: str, blocks: range, chunks: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Yields the spans of rows that have bytes in these chunks of a shard."""
    mapped = files.MappedFile(path)
    reader, size = mapped.batches(), files.chunk_size(mapped.buffer.size)
    if not reader.schema.equals(store.schema):
        raise ValueError("Its schema is damaged.")
    for own, number in enumerate(blocks):
        batch, end = reader.get_batch(own), store.block_ends[number]
        start = store.block_ends[number - 1] if number else 0
        batch.validate(full=True)
        buffers = [
            at for c in batch.columns for at in files.buffer_offsets(c, mapped.buffer.address)
        ]
        if len(batch) != end - start or buffers != store.block_buffers[number].tolist():
            raise ValueError("A block's header is damaged.")
        for column in batch.columns:
            for edges, before in _row_edges(
                column, np.arange(len(batch) + 1), mapped.buffer.address
            ):
                firsts = (edges[1:] + before).searchsorted(chunks * size, "right")
                stops = edges[:-1].searchsorted((chunks + 1) * size)
                yield from zip(start + firsts, start + stops, strict=True)


def _row_edges(column: pa.Array, items: np.ndarray, base: int) -> Iterator[tuple[np.ndarray, int]]:
    """Yields, per buffer, where each row starts in the file, and how far it reads into the next."""
    kind = column.type
    if pa.types.is_struct(kind):
        for child in column.flatten():
            yield from _row_edges(child, items, base)
    elif pa.types.is_fixed_size_list(kind):
        yield from _row_edges(column.values, items * kind.list_size, base)
    elif pa.types.is_primitive(kind):
        yield next(files.buffer_offsets(column, base)) + items * kind.byte_width, 0
    else:
        offsets_at, data_at, *_ = files.buffer_offsets(column, base)
        offsets = np.frombuffer(column.buffers()[1], np.int64)
        yield offsets_at + items * 8, 8
        if pa.types.is_large_list(kind):
            yield from _row_edges(column.values, offsets[items], base)
        else:
            yield data_at + offsets[items], 0
