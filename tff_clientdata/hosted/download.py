"""Fetching a hosted file into the cache: checked, atomically, and once across processes."""

import contextlib
import dataclasses
import os
import pathlib
import shutil
from collections.abc import Iterator

import filelock
from absl import logging

from tff_clientdata.base import lazy, progress
from tff_clientdata.base.errors import DownloadError

MIRROR_VARIABLE = "TFF_CLIENTDATA_MIRROR"
_HOST = "https://storage.googleapis.com/tff-datasets-public/"

pooch = lazy.module("pooch")  # With its HTTP library, it is slow to import.

CacheDir = str | os.PathLike[str] | None


@dataclasses.dataclass(frozen=True)
class Archive:
    """A compressed file on TFF's host.

    Attributes:
        name: Its name there.
        sha256: Its hash, if its owner or FedJAX publishes one.
        max_bytes: What it may unpack to, set well above what it does.
    """

    name: str
    sha256: str | None
    max_bytes: int

    def too_large(self) -> ValueError:
        """Returns the error for a file that unpacks to more than `max_bytes`."""
        return ValueError(f"it unpacks to more than the limit of {self.max_bytes:,} bytes")


def cache_root(cache_dir: CacheDir, default: str = "~/.tff") -> pathlib.Path:
    """Returns the absolute path of a `cache_dir` argument."""
    return pathlib.Path(default if cache_dir is None else cache_dir).expanduser().absolute()


def own_folder(cache_dir: CacheDir, archive: Archive) -> pathlib.Path:
    """Returns the folder for an archive and what is made from it, apart from TFF's own files."""
    return cache_root(cache_dir) / "tff_clientdata" / archive.name.partition(".")[0]


@contextlib.contextmanager
def working_in(folder: pathlib.Path) -> Iterator[pathlib.Path]:
    """Waits to be the only process at work in `folder`, and gives it an empty scratch folder."""
    folder.mkdir(parents=True, exist_ok=True)
    lock, scratch = filelock.FileLock(folder / "lock"), folder / "partial"
    try:
        lock.acquire(timeout=1)
    except filelock.Timeout:
        logging.warning("Waiting for another process that is preparing %s", folder)
        lock.acquire()
    try:
        shutil.rmtree(scratch, ignore_errors=True)  # What a killed process left.
        scratch.mkdir()
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()


def is_present(archive: Archive, folder: pathlib.Path) -> bool:
    """Tells whether `folder` has the archive, with the right hash if one is known."""
    path = folder / archive.name
    return path.is_file() and (not archive.sha256 or pooch.file_hash(path) == archive.sha256)


def fetch(archive: Archive, scratch: pathlib.Path) -> pathlib.Path:
    """Returns the archive in the folder that `working_in` gave `scratch` for, downloading it once.

    Raises:
        DownloadError: If it cannot be fetched whole, or has another hash.
    """
    path = scratch.parent / archive.name
    if is_present(archive, path.parent):
        return path
    host = (os.environ.get(MIRROR_VARIABLE) or _HOST).rstrip("/") + "/"
    remote = pooch.Pooch(scratch, host, {archive.name: archive.sha256})
    try:
        with progress.bar(label=f"Downloading {archive.name}", unit="B", total=1) as bar:
            downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 20)
            downloaded = remote.fetch(archive.name, downloader=downloader)
    except (OSError, ValueError) as error:
        raise DownloadError(
            f"Could not download {archive.name}: {error}\nNothing was kept. Try again, set "
            f"{MIRROR_VARIABLE} to the URL of a mirror, or put the file in {path.parent}."
        ) from error
    os.replace(downloaded, path)
    return path


def discard(path: pathlib.Path, problem: Exception) -> DownloadError:
    """Removes an archive that cannot be unpacked, and returns the error to raise."""
    path.unlink(missing_ok=True)
    return DownloadError(
        f"Could not unpack {path.name}: {problem}. It was removed from the cache: try again, or "
        f"set {MIRROR_VARIABLE} to the URL of another mirror."
    )
