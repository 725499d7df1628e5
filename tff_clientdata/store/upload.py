"""Putting a store at a URL. Readers see the old one or the new one, as the manifest comes last."""

import concurrent.futures
import contextlib
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any

from tff_clientdata.base import progress
from tff_clientdata.base.errors import (
    DownloadError,
    InputError,
    MissingStoreError,
    StoreError,
    StoreExistsError,
)
from tff_clientdata.files import downloads
from tff_clientdata.files.urls import MissingRemoteFileError, RemoteFolder
from tff_clientdata.store import files, manifest
from tff_clientdata.store.fetching import Fetcher, unreachable
from tff_clientdata.store.reader import Store
from tff_clientdata.store.remote import open_version, read_manifest

_UPLOADS_AT_ONCE = 4


def upload(write: Callable[[], Store], remote: RemoteFolder, overwrite: bool) -> Store:
    """Uploads the local store that `write` makes, and opens it at its URL.

    Object stores have no locks. So a writer removes only its own files and those of the version
    that it replaces, and of two writers at once the later one's store stands, whole.

    Raises:
        StoreError: If the URL holds anything but a store that may be replaced, or an upload fails.
    """
    if remote.is_http:
        raise InputError(
            f"{remote.name} is on a web server, which can only be read. Save to a local folder or "
            "to a bucket, and serve that."
        )
    try:
        _replaced(remote, overwrite)  # A refusal should come before the work.
        local = write()
        try:
            _put_files(remote, local)
            old = _replaced(remote, overwrite)
        except BaseException:
            _remove(remote, local.manifest.files)
            raise
        text = manifest.read_bytes(local.folder)
        _call(remote, manifest.NAME, lambda path: remote.filesystem.pipe_file(path, text))
    except DownloadError as error:
        raise unreachable(error) from None
    _remove(remote, old)
    return open_version(Fetcher(remote, text))


def _call(remote: RemoteFolder, name: str, action: Callable[[str], Any]) -> Any:
    """Calls `action` with the filesystem's path of a file, again if it fails for a moment."""

    def attempt() -> Any:
        with remote.reporting(name or "the store", "to"):
            return action(remote.path_of(name))

    return downloads.retried(attempt)


def _replaced(remote: RemoteFolder, overwrite: bool) -> list[files.File]:
    """Returns the files of the store that a write would replace, or refuses the write."""
    try:
        text = read_manifest(remote)
    except MissingStoreError:
        paths = []
        with contextlib.suppress(MissingRemoteFileError):
            paths = _call(remote, "", lambda path: remote.filesystem.ls(path, detail=False))
        names = {path.rpartition("/")[2] for path in paths} - {""}  # That is the folder's marker.
        if all(map(manifest.OWN_NAME.fullmatch, names)):
            return []
    else:
        found = None
        with contextlib.suppress(StoreError):
            found = manifest.parse(text, remote.name).files
        if found and overwrite:
            return found
        if found:
            raise StoreExistsError(
                f"There is a store at {remote.name}: pass overwrite=True to replace it."
            )
    raise StoreExistsError(
        f"{remote.name} exists and is not a store that this release can open, so it is never "
        "overwritten. Choose another URL, or remove it yourself."
    )


def _put_files(remote: RemoteFolder, local: Store) -> None:
    filesystem, records = remote.filesystem, local.manifest.files

    def put(record: files.File) -> int:
        source = os.path.join(local.folder, record.name)
        _call(remote, record.name, functools.partial(filesystem.put_file, source))
        if _call(remote, record.name, filesystem.size) != record.size:
            raise DownloadError(f"{record.name} arrived at {remote.name} with another size.")
        return record.size

    with contextlib.suppress(OSError):  # Buckets have no folders, and may refuse to make one.
        if not filesystem.async_impl:
            filesystem.makedirs(remote.path_of(), exist_ok=True)
    with (
        progress.bar(label="Uploading", unit="B", total=sum(own.size for own in records)) as bar,
        concurrent.futures.ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool,
    ):
        for size in pool.map(put, records):
            bar.update(size)


def _remove(remote: RemoteFolder, records: Iterable[files.File]) -> None:
    """Removes files that no manifest names. One that stays does no harm but to take room."""
    for record in records:
        with contextlib.suppress(DownloadError), remote.reporting(record.name):
            remote.filesystem.rm_file(remote.path_of(record.name))
