"""Stores at a URL, copied once into a local cache.

A copy's folder is named by a hash of its manifest, so each version of a store has its own, and
the URL, which may hold credentials, is written nowhere. The manifest comes last, as in any store.
"""

import concurrent.futures
import functools
import hashlib
import os
import shutil
import threading
from collections.abc import Mapping
from typing import Any

from tff_clientdata.base import limits, progress
from tff_clientdata.base.errors import DownloadError, MissingStoreError, StoreError
from tff_clientdata.files import cache, downloads, known_good, staging
from tff_clientdata.files.locks import Lock
from tff_clientdata.files.urls import MissingRemoteFileError, RemoteFolder
from tff_clientdata.store import files, manifest

_DOWNLOADS_AT_ONCE = 4
_MAX_OVERWRITES = 3


def fetch(url: str, storage_options: Mapping[str, Any] | None = None) -> str:
    """Returns a local folder with the store that is now at `url`.

    The manifest is read on every call. The other files are downloaded, and checked against it,
    only if the cache lacks them; of several processes, one downloads and the rest wait.

    Args:
        url: The store's folder, as fsspec takes it. A `file://` store is used where it is.
        storage_options: Arguments of the fsspec filesystem, such as credentials.

    Raises:
        StoreError: If there is no store, or it cannot be read whole. The next call goes on from
            where this one stopped.
        ImportError: If fsspec needs another package for this kind of URL.
    """
    try:
        remote = RemoteFolder(url, storage_options)
        if remote.local_path:
            return remote.local_path
        text = _read_manifest(remote)
        for _ in range(_MAX_OVERWRITES):
            try:
                return _cached(remote, text)
            except (StoreError, DownloadError):
                tried, text = text, _read_manifest(remote)
                if tried == text:  # It was not an overwrite in between.
                    raise
    except DownloadError as error:
        raise StoreError(
            f"{error} Check the URL, the connection and storage_options, and try again."
        ) from None
    raise StoreError(f"{remote.name} keeps changing while it is downloaded: try again later.")


def _read_manifest(remote: RemoteFolder) -> bytes:
    try:
        return downloads.read(remote, manifest.NAME, limits.MAX_MANIFEST_BYTES)
    except MissingRemoteFileError:
        raise MissingStoreError(
            f"There is no store at {remote.name}: it has no {manifest.NAME}. Check the URL."
        ) from None


def _cached(remote: RemoteFolder, text: bytes) -> str:
    wanted = manifest.parse(text, f"The manifest at {remote.name}").files
    folder = os.path.join(cache.root(), "stores", hashlib.sha256(text).hexdigest()[:32])

    def lacking() -> list[files.File]:
        return [file for file in wanted if _find_fault(file, os.path.join(folder, file.name))]

    try:
        if not _has_manifest(folder, text) or lacking():
            with Lock(f"{folder}.lock", remote.name, wait=True):
                os.makedirs(folder, exist_ok=True)
                _download_all(remote, lacking(), folder)
                with staging.staged(os.path.join(folder, manifest.NAME)) as draft:
                    staging.write_read_only(draft, text)
    except MissingRemoteFileError:
        # An unfinished copy of a version that is gone can never be completed.
        if not _has_manifest(folder, text) and _read_manifest(remote) != text:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    except DownloadError:
        raise
    except OSError as error:
        raise StoreError(
            f"Cannot cache {remote.name} in {cache.root()} ({error}): set {cache.VARIABLE} to a "
            "writable folder with enough room."
        ) from error
    return folder


def _has_manifest(folder: str, text: bytes) -> bool:
    try:
        return manifest.read_bytes(folder) == text
    except StoreError:
        return False


def _find_fault(file: files.File, path: str) -> str | None:
    if not os.path.isfile(path) or os.path.getsize(path) != file.size:
        return "its size is not the manifest's"
    stamp = known_good.stamp_of(os.stat(path), file.checksum)
    if not known_good.has(stamp):
        if files.checksum_of(files.chunk_checksums(path)) != file.checksum:
            return "its checksum is not the manifest's"
        known_good.record(stamp, True)
    return None


def _download_all(remote: RemoteFolder, wanted: list[files.File], folder: str) -> None:
    total = sum(file.size for file in wanted)
    begun = sum(entry.stat().st_size for entry in os.scandir(folder) if ".partial" in entry.name)
    staging.check_room(folder, total - begun)
    stopped, done = threading.Event(), dict.fromkeys(wanted, 0)

    def download(file: files.File) -> None:
        def on_progress(count: int, size: int | None) -> None:
            if stopped.is_set():
                raise StoreError("The download was stopped.")
            bar.update(count - done[file])
            done[file] = count

        find_fault = functools.partial(_find_fault, file)
        downloads.fetch(remote, file.name, folder, find_fault, on_progress, file.size)

    with progress.bar(label="Downloading", unit="B", total=total) as bar:
        pool = concurrent.futures.ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
        try:
            for ended in concurrent.futures.as_completed(pool.submit(download, f) for f in wanted):
                ended.result()
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
