"""TFF's hosted files: where they come from, and where they are kept."""

import contextlib
import dataclasses
import hashlib
import os
import pathlib
from collections.abc import Iterator

from tff_clientdata.base import progress
from tff_clientdata.base.errors import DownloadError
from tff_clientdata.files import downloads
from tff_clientdata.files.urls import RemoteFolder

MIRROR_VARIABLE = "TFF_CLIENTDATA_MIRROR"
_HOST = "https://storage.googleapis.com/tff-datasets-public/"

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

    def find_fault(self, path: str | os.PathLike[str]) -> str | None:
        """Returns what is wrong with a copy of it, as far as its hash can tell."""
        if not self.sha256:
            return None
        digest = hashlib.sha256()
        with open(path, "rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
        if digest.hexdigest() == self.sha256:
            return None
        return f"its SHA-256 hash does not match the published one, {self.sha256}"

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

    host = RemoteFolder(os.environ.get(MIRROR_VARIABLE) or _HOST)
    with writing_in(folder), progress.bar(label=f"Downloading {archive.name}", unit="B") as bar:
        try:
            downloads.fetch(host, archive.name, str(folder), archive.find_fault, show)
        except DownloadError as error:
            raise DownloadError(
                f"{error}\nTry again, which goes on from where it stopped, set {MIRROR_VARIABLE} "
                f"to the URL of a mirror, or put the file in {folder}."
            ) from None
    return folder / archive.name


def discard(path: pathlib.Path, problem: Exception) -> DownloadError:
    """Removes an archive that cannot be unpacked, and returns the error to raise."""
    path.unlink(missing_ok=True)
    return DownloadError(
        f"Could not unpack {path.name}: {problem}. It was removed from the cache: try again, or "
        f"set {MIRROR_VARIABLE} to the URL of another mirror."
    )
