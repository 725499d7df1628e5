"""Hosted files: where they come from, and where they are kept."""

import contextlib
import dataclasses
import hashlib
import os
import pathlib
from collections.abc import Iterator

from tff_clientdata import store
from tff_clientdata.base import progress
from tff_clientdata.base.errors import DownloadError, StoreError
from tff_clientdata.files import downloads
from tff_clientdata.files.urls import RemoteFolder

MIRROR_VARIABLE = "TFF_CLIENTDATA_MIRROR"
_HOST = "https://storage.googleapis.com/tff-datasets-public/"

CacheDir = str | os.PathLike[str] | None


@dataclasses.dataclass(frozen=True)
class Archive:
    """A hosted file.

    Attributes:
        name: Its name there, which no other hosted file has.
        sha256: Its hash, if its owner or FedJAX publishes one.
        max_bytes: What it may unpack to, set well above what it does.
        md5: Its hash, if only this kind is published.
        host: The URL of its folder.
        is_mirrored: Whether a mirror, if one is set, stands in for `host`.
    """

    name: str
    sha256: str | None = None
    max_bytes: int = 1 << 40
    md5: str | None = None
    host: str = _HOST
    is_mirrored: bool = True

    def remote(self) -> RemoteFolder:
        """Returns the folder to fetch it from."""
        return RemoteFolder((self.is_mirrored and os.environ.get(MIRROR_VARIABLE)) or self.host)

    def find_fault(self, path: str | os.PathLike[str]) -> str | None:
        """Returns what is wrong with a copy of it, as far as its hash can tell."""
        kind, published = ("SHA-256", self.sha256) if self.sha256 else ("MD5", self.md5)
        if not published:
            return None
        digest = hashlib.new(kind.replace("-", "").lower(), usedforsecurity=False)
        with open(path, "rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
        if digest.hexdigest() == published:
            return None
        return f"its {kind} hash does not match the published one, {published}"

    def too_large(self) -> ValueError:
        """Returns the error for a file that unpacks to more than `max_bytes`."""
        return ValueError(f"it unpacks to more than the limit of {self.max_bytes:,} bytes")


def cache_root(cache_dir: CacheDir, default: str = "~/.tff") -> pathlib.Path:
    """Returns the absolute path of a `cache_dir` argument."""
    return pathlib.Path(default if cache_dir is None else cache_dir).expanduser().absolute()


def own_folder(cache_dir: CacheDir, name: str) -> pathlib.Path:
    """Returns the folder of a dataset or archive with this name, apart from TFF's own files."""
    return cache_root(cache_dir) / "tff_clientdata" / name.partition(".")[0]


def opens(path: pathlib.Path) -> bool:
    """Tells whether the cache has a whole store at this path."""
    try:
        store.Store.open(path)
    except StoreError:
        return False
    return True


@contextlib.contextmanager
def advising(folder: pathlib.Path) -> Iterator[None]:
    """Adds the remedies to the error of a download into `folder`."""
    try:
        yield
    except DownloadError as error:
        raise DownloadError(
            f"{error}\nTry again, which goes on from where it stopped, set {MIRROR_VARIABLE} "
            f"to the URL of a mirror, or put the file in {folder}."
        ) from None


@contextlib.contextmanager
def writing_in(folder: pathlib.Path) -> Iterator[None]:
    """Adds the remedy to the error of a cache that is full or cannot be written."""
    try:
        yield
    except DownloadError:
        raise
    except OSError as error:
        raise DownloadError(
            f"Cannot write in {folder} ({error}). Free some space, or pass another cache_dir."
        ) from error


def fetch(archive: Archive, folder: pathlib.Path) -> pathlib.Path:
    """Returns the archive in `folder`, downloading it once.

    Raises:
        DownloadError: If it cannot be fetched whole, or has another hash.
    """

    def show(count: int, size: int | None) -> None:
        bar.total = size
        bar.update(count - bar.n)

    label = f"Downloading {archive.name}"
    with writing_in(folder), advising(folder), progress.bar(label=label, unit="B") as bar:
        downloads.fetch(archive.remote(), archive.name, str(folder), archive.find_fault, show)
    return folder / archive.name


def discard(path: pathlib.Path, problem: Exception) -> DownloadError:
    """Removes an archive that cannot be unpacked, and returns the error to raise."""
    path.unlink(missing_ok=True)
    return DownloadError(
        f"Could not unpack {path.name}: {problem}. It was removed from the cache: try again, or "
        f"set {MIRROR_VARIABLE} to the URL of another mirror."
    )
