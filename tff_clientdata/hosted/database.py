"""From a hosted database in TFF's SQLite layout to stores in the cache."""

from __future__ import annotations

import collections
import lzma
import pathlib
import struct
from collections.abc import Iterator, Sequence

import pyarrow as pa
from absl import logging

from tff_clientdata import store
from tff_clientdata.base import progress
from tff_clientdata.base.errors import DatabaseFormatError, InputError
from tff_clientdata.clientdata.base import ArrowClientData
from tff_clientdata.files import staging
from tff_clientdata.formats import example_parsing, tff_sqlite
from tff_clientdata.hosted import download
from tff_clientdata.store.gather import NotTextError

Element = collections.OrderedDict[str, store.Feature]

# SQLite's header: its signature, the size of a page at byte 16, and the number of pages at 28.
_HEADER = struct.Struct(">16sH10xI")


def load_splits(
    archive: download.Archive,
    element: Element,
    split_names: Sequence[str],
    cache_dir: download.CacheDir,
) -> list[ArrowClientData]:
    """Opens each split's store, first making those that the cache lacks.

    Args:
        archive: The compressed database.
        element: What its records hold.
        split_names: As in the database.
        cache_dir: The cache, which may hold the database already, as TFF leaves it.
    """
    folder = download.own_folder(cache_dir, archive.name)
    paths = {name: folder / f"{name}.clients" for name in split_names}
    if not all(map(download.opens, paths.values())):
        with (
            download.writing_in(folder),
            staging.workspace(str(folder / "database"), True) as scratch,
        ):
            if missing := [name for name, path in paths.items() if not download.opens(path)]:
                cached = _left_by_tff(archive, cache_dir)
                if cached:
                    staging.check_room(scratch, cached.stat().st_size)
                database = cached or _unpack(archive, folder, pathlib.Path(scratch))
                try:
                    for name in missing:
                        _convert(database, name, element, paths[name], archive)
                except (DatabaseFormatError, InputError) as e:
                    raise download.DownloadError(
                        f"{cached or folder / archive.name} is damaged, or holds other data. "
                        f"Remove it, and it will be downloaded again. The problem: {e}"
                    ) from e
    return [ArrowClientData(path) for path in paths.values()]


def _declared_size(start: bytes) -> int | None:
    """Returns the size that the start of a database gives for the whole file."""
    signature, page_bytes, pages = _HEADER.unpack_from(start.ljust(_HEADER.size, b"\0"))
    if signature != b"SQLite format 3\0":
        return None
    return pages * (1 << 16 if page_bytes == 1 else page_bytes)


def _is_whole(database: pathlib.Path) -> bool:
    with database.open("rb") as file:
        declared = _declared_size(file.read(_HEADER.size))
    return declared is not None and 0 < declared <= database.stat().st_size


def _left_by_tff(archive: download.Archive, cache_dir: download.CacheDir) -> pathlib.Path | None:
    database = download.cache_root(cache_dir) / archive.name.removesuffix(".lzma")
    if not database.is_file():
        return None
    if _is_whole(database):
        return database
    logging.warning("%s is not a whole database, so it is not used. You can remove it.", database)
    return None


def _unpack(archive: download.Archive, folder: pathlib.Path, scratch: pathlib.Path) -> pathlib.Path:
    path, database = download.fetch(archive, folder), scratch / "database.sqlite"
    try:
        with lzma.open(path) as packed, database.open("wb") as file:
            chunk = packed.read(1 << 20)
            size = _declared_size(chunk)
            if size is None:
                raise ValueError("it does not hold an SQLite database")
            if size > archive.max_bytes:
                raise archive.too_large()
            # The stores, with the files that sort their rows, take about as much again.
            staging.check_room(str(scratch), 2 * size)
            with progress.bar(label=f"Unpacking {archive.name}", unit="B", total=size) as bar:
                while chunk:
                    if file.tell() + len(chunk) > archive.max_bytes:
                        raise archive.too_large()
                    bar.update(file.write(chunk))
                    chunk = packed.read(1 << 20)
        if not _is_whole(database):
            raise ValueError("its database is cut short")
    except (lzma.LZMAError, EOFError, ValueError) as error:
        raise download.discard(path, error) from error
    return database


def _convert(
    database: pathlib.Path,
    split_name: str,
    element: Element,
    path: pathlib.Path,
    archive: download.Archive,
) -> None:
    split = tff_sqlite.Split(database, split_name)
    ids = split.client_ids()

    def rows(element: Element) -> Iterator[tuple[pa.Array, pa.RecordBatch]]:
        batches = progress.bar(split.rows(), label=f"Reading {split_name}", unit=" batches")
        return ((keys, example_parsing.parse(element, records)) for keys, records in batches)

    origin = {"hosted": archive.name, "split": split_name}
    target = store.Target(path, overwrite=True, origin=origin)
    try:
        store.write_rows(element, rows(element), target, ids)
    except NotTextError:  # TFF's layout does not promise that its strings are UTF-8.
        as_bytes = store.Gatherer(element).as_bytes
        store.write_rows(as_bytes, rows(as_bytes), target, ids)
