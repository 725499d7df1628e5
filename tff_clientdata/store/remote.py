"""Stores at a URL, copied once into a local cache.

A copy's folder is named by a hash of its manifest, so each version of a store has its own, and
the URL, which may hold credentials, is written nowhere.
"""

import concurrent.futures
import contextlib
import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import filelock
import fsspec
from fsspec.implementations.local import LocalFileSystem

from tff_clientdata.base import limits, progress
from tff_clientdata.base.errors import MissingStoreError, StoreError
from tff_clientdata.base.lazy import require
from tff_clientdata.store import files, manifest

CACHE_VARIABLE = "TFF_CLIENTDATA_CACHE"
_DOWNLOADS_AT_ONCE = 4
_MAX_OVERWRITES = 3
_SILENT_SECONDS = 60


def fetch(url: str, storage_options: Mapping[str, Any] | None = None) -> str:
    """Returns a local folder with the store that is now at `url`.

    The manifest is read on every call. The other files are downloaded, and checked against it,
    only if the cache lacks that version; of several processes, one downloads and the rest wait.

    Args:
        url: The store's folder, as fsspec takes it. A `file://` store is used where it is.
        storage_options: Arguments of the fsspec filesystem, such as credentials.

    Raises:
        StoreError: If there is no store, or it cannot be read whole. Nothing is cached then.
        ImportError: If fsspec needs another package for this kind of URL.
    """
    remote = _Remote(url, storage_options or {})
    if isinstance(remote.filesystem, LocalFileSystem):
        return remote.path
    text = remote.read_manifest()
    for _ in range(_MAX_OVERWRITES):
        try:
            return _cached(remote, text)
        except StoreError:
            tried, text = text, remote.read_manifest()
            if tried == text:  # It was not an overwrite in between.
                raise
    raise StoreError(f"{remote.name} keeps changing while it is downloaded: try again later.")


class _Remote:
    """A folder at a URL, whose errors never show credentials."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        scheme, _, rest = url.partition("://")
        address, mark, query = rest.partition("?")
        # A "?" before an "@" may be inside a password, and then no part is safe to show.
        self.name = f"{scheme}://{'...' if '@' in query else address.rpartition('@')[2]}"
        self._has_secrets, self._query = self.name != url, ""
        if scheme in ("http", "https"):
            url, self._query = f"{scheme}://{address}", mark + query
            # aiohttp's default allows five minutes for a whole file, however large.
            timeout = require("aiohttp").ClientTimeout(
                total=None, sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS
            )
            client = {"timeout": timeout, **options.get("client_kwargs", {})}
            options = {**options, "client_kwargs": client}
        with self._reporting():
            self.filesystem, self.path = fsspec.url_to_fs(url, **options)

    @contextlib.contextmanager
    def _reporting(self, name: str = "") -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except ImportError as error:
            raise ImportError(f"Opening {self.name} needs another package: {error}") from None
        except Exception as error:  # Each filesystem has its own exceptions.
            if name == manifest.NAME and isinstance(error, FileNotFoundError):
                raise MissingStoreError(
                    f"There is no store at {self.name}: it has no {name}. Check the URL."
                ) from None
            detail: object = error
            if self._has_secrets:  # The error's own text may quote the URL.
                code = getattr(error, "errno", None)
                detail = os.strerror(code) if code else getattr(error, "status", "")
            raise StoreError(
                f"Cannot copy {name or 'the store'} from {self.name} ({type(error).__name__} "
                f"{detail}). Check the URL, the connection and storage_options."
            ) from None

    def download(self, name: str, folder: str, limit: int, on_bytes: Callable[[int], Any]) -> str:
        """Copies a file of at most `limit` bytes into a folder, and returns its path there."""
        done = 0

        def count(size: int | None, value: int) -> None:
            nonlocal done
            if value > limit:
                raise StoreError(f"{name} at {self.name} is damaged: it is over {limit:,} bytes.")
            on_bytes(value - done)
            done = value

        path = os.path.join(folder, name)
        with self._reporting(name):
            source = f"{self.path.rstrip('/')}/{name}{self._query}"
            self.filesystem.get_file(source, path, callback=fsspec.Callback(hooks={"count": count}))
        return path

    def read_manifest(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.download(manifest.NAME, folder, limits.MAX_MANIFEST_BYTES, lambda count: None)
            return manifest.read_bytes(folder)


def _cached(remote: _Remote, text: bytes) -> str:
    contents = manifest.parse(text, f"The manifest at {remote.name}")
    root = os.environ.get(CACHE_VARIABLE) or "~/.cache/tff_clientdata"
    root = os.path.join(os.path.abspath(os.path.expanduser(root)), "stores")
    folder = os.path.join(root, hashlib.sha256(text).hexdigest()[:32])
    if _is_whole(folder, text, contents):
        return folder
    try:
        os.makedirs(root, exist_ok=True)
        with filelock.FileLock(f"{folder}.lock"):
            if not _is_whole(folder, text, contents):
                _install(remote, text, contents, folder)
    except OSError as error:
        raise StoreError(
            f"Cannot cache {remote.name} in {root} ({error}): set {CACHE_VARIABLE} to a writable "
            "folder with enough room."
        ) from error
    return folder


def _is_whole(folder: str, text: bytes, contents: manifest.Manifest) -> bool:
    try:
        for file in contents.files:
            files.check_size(folder, file)
        return manifest.read_bytes(folder) == text
    except (StoreError, OSError):
        return False


def _install(remote: _Remote, text: bytes, contents: manifest.Manifest, folder: str) -> None:
    draft = f"{folder}.partial"
    shutil.rmtree(draft, ignore_errors=True)  # What a killed process left.
    os.mkdir(draft)
    try:
        _download_all(remote, contents.files, draft)
        path = os.path.join(draft, manifest.NAME)
        with open(path, "xb") as file:
            file.write(text)
        files.sync(path)
        shutil.rmtree(folder, ignore_errors=True)  # A copy that lost a file.
        os.rename(draft, folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _download_all(remote: _Remote, wanted: list[files.File], folder: str) -> None:
    total = sum(file.size for file in wanted)
    if total > (free := shutil.disk_usage(folder).free):
        raise OSError(f"the store has {total:,} bytes, and {free:,} are free")
    stopped = threading.Event()

    def on_bytes(count: int) -> None:
        if stopped.is_set():
            raise StoreError("The download was stopped.")
        bar.update(count)

    def download(file: files.File) -> None:
        path = remote.download(file.name, folder, file.size, on_bytes)
        if files.describe(path, files.chunk_checksums(path)) != file:
            raise StoreError(
                f"{file.name} at {remote.name} is damaged: its size or checksum is not the "
                "manifest's. Try again, or upload the store anew."
            )
        files.sync(path)

    with progress.bar(label="Downloading", unit="B", total=total) as bar:
        pool = concurrent.futures.ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
        try:
            for done in concurrent.futures.as_completed([pool.submit(download, f) for f in wanted]):
                done.result()
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
