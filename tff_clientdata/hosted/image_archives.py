"""Streaming hosted tar archives, and keeping only the images that a dataset lists.

An archive is never saved. Its images go to a folder of its name, which appears once the whole
archive has passed its checks, so a later run streams only the archives that have no folder yet.
"""

import concurrent.futures
import dataclasses
import gzip
import hashlib
import io
import os
import pathlib
import shutil
import tarfile
import threading
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import IO, Any

from absl import logging

from tff_clientdata.base import progress
from tff_clientdata.base.errors import DownloadError
from tff_clientdata.files import downloads, staging
from tff_clientdata.files.locks import Lock
from tff_clientdata.hosted import download

_SUFFIX = ".jpg"
_MAX_IMAGE_BYTES = 256 << 20
_PIECE_BYTES = 1 << 20


@dataclasses.dataclass(frozen=True)
class ImageArchives:
    """The archives that hold a dataset's images, each as `<any folders>/<image id>.jpg`.

    Attributes:
        dataset: What messages call the dataset.
        archives: About how many gigabytes each has, in the order to stream them. Streaming stops
            once no image is lacking.
        image_bytes: About how large an image is.
        md5_of: Returns an archive's published hash, if it has one.
    """

    dataset: str
    archives: Mapping[download.Archive, float]
    image_bytes: int
    md5_of: Callable[[download.Archive], str | None] = lambda archive: archive.md5

    def gather(
        self, image_ids: Collection[str], folder: pathlib.Path, num_workers: int = 1
    ) -> dict[str, str]:
        """Returns the file of each of these images that `folder` or the archives hold.

        Images anywhere under `folder` are used as they are. So is an archive that lies in it.
        """
        with download.writing_in(folder), Lock(str(folder / ".images.lock"), str(folder), True):
            lacking = set(image_ids) - files_under(folder).keys()
            todo = [own for own in self.archives if not _folder_of(own, folder).is_dir()]
            if lacking and todo:
                # Each image is copied once more, into a store.
                needed = self.image_bytes * (len(lacking) + len(image_ids))
                staging.check_room(str(folder), needed)
                logging.warning(
                    f"%s: streaming up to about {sum(self.archives[own] for own in todo):,.1f} GB "
                    f"for {len(lacking):,} images, which needs about {needed / 1e9:,.1f} GB of "
                    "disk. They go to %s.",
                    self.dataset,
                    folder,
                )
                self._stream_all(todo, lacking, folder, num_workers)
            return files_under(folder)

    def _stream_all(
        self, todo: list[download.Archive], lacking: set[str], folder: pathlib.Path, workers: int
    ) -> None:
        stopped = threading.Event()

        def report(count: int) -> None:
            if stopped.is_set():
                raise concurrent.futures.CancelledError
            bar.update(count)

        def stream(archive: download.Archive) -> None:
            if lacking and not stopped.is_set():
                lacking.difference_update(self._stream(archive, lacking, folder, report))

        with (
            progress.bar(label=f"Streaming {self.dataset}", unit="B") as bar,
            concurrent.futures.ThreadPoolExecutor(workers) as pool,
        ):
            try:
                for done in concurrent.futures.as_completed(pool.submit(stream, a) for a in todo):
                    done.result()
            finally:  # After an error or Ctrl-C, the other workers must not read on for hours.
                stopped.set()

    def _stream(
        self,
        archive: download.Archive,
        wanted: Collection[str],
        folder: pathlib.Path,
        report: Callable[[int], None],
    ) -> list[str]:
        """Keeps the wanted images of one archive, and returns their ids."""
        local = folder / archive.name
        with download.advising(folder), staging.staged(str(_folder_of(archive, folder))) as new:
            os.mkdir(new)
            md5 = self.md5_of(archive)
            is_local = local.is_file()
            pieces = _read(local) if is_local else downloads.pieces(archive.remote(), archive.name)
            raw = _HashedPieces(pieces, report)
            try:
                with io.BufferedReader(raw, _PIECE_BYTES) as file:
                    is_packed = archive.name.endswith(".gz")
                    kept = _keep(gzip.GzipFile(fileobj=file) if is_packed else file, wanted, new)
                if md5 and raw.md5.hexdigest() != md5:
                    raise tarfile.ReadError(f"its MD5 hash does not match the published one, {md5}")
            except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
                name = local if is_local else f"{archive.name} at {archive.remote().name}"
                raise DownloadError(f"{name} is damaged or cut short: {error}.") from error
        return kept


def files_under(folder: pathlib.Path) -> dict[str, str]:
    """Returns the path of each image under a folder, by its id. Hidden folders are unfinished."""
    found: dict[str, str] = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        own = (name for name in names if name.endswith(_SUFFIX))
        found.update((name.removesuffix(_SUFFIX), os.path.join(parent, name)) for name in own)
    return found


def _folder_of(archive: download.Archive, folder: pathlib.Path) -> pathlib.Path:
    return folder / f"{archive.name}.images"


def _keep(file: Any, wanted: Collection[str], folder: str) -> list[str]:
    """Writes the wanted images of a tar stream in a folder, and reads the stream to its end."""
    kept = []
    with tarfile.open(fileobj=file, mode="r|", bufsize=1 << 16) as members:
        while member := members.next():
            # tarfile remembers every member, which would fill the memory.
            members.members.clear()  # type: ignore[attr-defined]
            name = os.path.basename(member.name)
            image_id = name.removesuffix(_SUFFIX)
            if member.isfile() and image_id != name and image_id in wanted:
                if member.size > _MAX_IMAGE_BYTES:
                    raise tarfile.ReadError(f"{name} is over {_MAX_IMAGE_BYTES:,} bytes")
                content: IO[bytes] = members.extractfile(member)  # type: ignore[assignment]
                with open(os.path.join(folder, name), "wb") as image:
                    shutil.copyfileobj(content, image)
                kept.append(image_id)
    while file.read(_PIECE_BYTES):  # The hash and gzip's own checksum cover every byte.
        pass
    return kept


def _read(path: pathlib.Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            yield piece


class _HashedPieces(io.RawIOBase):
    """A file that reads some pieces in turn, hashes them, and reports the size of each."""

    def __init__(self, pieces: Iterable[bytes], report: Callable[[int], None]) -> None:
        self._pieces, self._report, self._rest = iter(pieces), report, memoryview(b"")
        self.md5 = hashlib.md5(usedforsecurity=False)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(self._pieces, b""))
            self.md5.update(self._rest)
            self._report(len(self._rest))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
