"""Checking every byte of a store against its checksums."""

import dataclasses
import os

import numpy as np

from tff_clientdata.base import progress
from tff_clientdata.base.errors import StoreError
from tff_clientdata.files import staging
from tff_clientdata.store import files, manifest, ready
from tff_clientdata.store.reader import Store


class DamagedStoreError(StoreError):
    """What `verify` found.

    Attributes:
        files: The names of the files that are missing, cut short or changed.
        client_ids: The clients with examples in or right beside the damage; `None` if the damage
            is to the index, so that any client may be affected.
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
    folder = staging.local(path, "For a store at a URL, call verify(load(url).path).")
    contents = manifest.read(folder)
    damaged: dict[files.File, ready.CheckedFile | None] = {}
    total = sum(record.size for record in contents.files)
    with progress.bar(label="Verifying", unit="B", total=total) as bar:
        for record in contents.files:
            try:
                if not (file := ready.CheckedFile(folder, record)).check_whole():
                    damaged[record] = file
            except StoreError:
                damaged[record] = None
            bar.update(record.size)
    names = [record.name for record in damaged]
    if not manifest.is_as_written(manifest.read_bytes(folder)):
        names.append(manifest.NAME)
    if names:
        intact_index = all(record in contents.shards for record in damaged)
        raise DamagedStoreError(
            folder, names, _clients(folder, contents, damaged) if intact_index else None
        )


def _clients(
    folder: str, contents: manifest.Manifest, damaged: dict[files.File, ready.CheckedFile | None]
) -> list[str]:
    """Returns the clients that cannot be read. A shard is `None` if it is missing or cut short."""
    store = Store(folder, dataclasses.replace(contents, shards=()))  # Only its index.
    rows, columns = (store.starts, store.starts + store.sizes), range(len(store.features))
    passed = np.ones(len(store.ids), bool)
    for record, file in damaged.items():
        shard = contents.shards.index(record)
        if file is None:
            for _, owners in ready.rows_by_block(store, shard, *rows):
                passed[owners] = False
        else:
            file.checksums = store.chunk_checksums(shard)
            passed &= ready.check_rows(store, shard, file, *rows, columns)
    return store.ids.take(np.flatnonzero(~passed & (store.sizes > 0))).to_pylist()
