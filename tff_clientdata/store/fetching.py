"""Bringing the bytes of a store at a URL into memory: from a local copy, the cache or the server.

Wherever a chunk comes from, it passes its checksum before it is put where a reader can see it.
"""

import collections
import concurrent.futures
import contextlib
import functools
import hashlib
import mmap
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from tff_clientdata.base import progress
from tff_clientdata.base.errors import DownloadError, StoreError
from tff_clientdata.base.spans import merged, ranges
from tff_clientdata.files import cache, downloads, known_good, staging, urls, web
from tff_clientdata.files.chunk_cache import ChunkCache
from tff_clientdata.files.locks import Lock
from tff_clientdata.store import files, manifest, readahead, ready

_PAGE_BYTES = 4 << 10  # Nothing smaller is worth a request, or a place in the cache.
_GAP_BYTES = 32 << 10  # Where requests would queue, ranges this close are fetched as one.
_REQUEST_BYTES = 4 << 20
_COPIED_AT_ONCE = 64 << 20
_CACHED_AT_ONCE = 128  # So many answers are written to the cache while the others come.
_TRIES = 3  # For bytes that arrive with the wrong checksum.


class RemoteFile(ready.CheckedFile):
    """A store's file as blank memory of its size, into which chunks are put as they pass.

    Attributes:
        has_checksums: Whether `checksums` are known. Without them, it passes only as a whole.
        checksums_file: The file of which `checksums` is a view, if they must be fetched too.
    """

    def __init__(self, fetcher: "Fetcher", record: files.File) -> None:
        self._fetcher, self.record, self.path = fetcher, record, f"{fetcher.name}/{record.name}"
        self.is_ready = self.has_checksums = False
        self.checksums_file: RemoteFile | None = None
        self._checked = np.zeros(record.num_chunks, bool)
        self.content = memoryview(_blank_memory(record.size))
        self.buffer = pa.py_buffer(self.content.toreadonly())

    def check_by(self, checksums: np.ndarray, source: "RemoteFile | None" = None) -> None:
        """Takes its chunks' checksums, or a view of where they will be in the file `source`."""
        if len(checksums) != self.record.num_chunks:
            raise ValueError(f"{self.record.name} has the wrong number of checksums")
        self.checksums, self.checksums_file, self.has_checksums = checksums, source, True

    def blank(self) -> "RemoteFile":
        """Returns the same file in new memory, with nothing fetched."""
        other = RemoteFile(self._fetcher, self.record)
        if self.has_checksums:
            other.check_by(self.checksums, self.checksums_file)
        return other

    def check_whole(self) -> bool:
        self._fetcher.load([self.extent(0, self.record.size)])
        return self.is_ready

    def extent(self, start: int, stop: int) -> ready.Extent:
        """Returns one range of its bytes."""
        return self, np.array([start]), np.array([stop])

    def items(self, view: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> ready.Extent:
        """Returns the bytes that hold some ranges of an array that is a view of this file."""
        at = self.offset_of(view) or 0
        return self, at + starts * view.itemsize, at + stops * view.itemsize

    def missing(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the ranges of whole chunks that these ranges of bytes still lack."""
        size, step = self.record.size, self.record.chunk_bytes
        if not self.has_checksums:
            count = int(not self.is_ready)
            return np.full(count, 0), np.full(count, size)
        stops = np.where(starts < stops, stops + -stops % _PAGE_BYTES, 0)
        firsts, ends = merged(*self.chunks_of(starts - starts % _PAGE_BYTES, stops))
        numbers = ranges(firsts, ends - firsts)
        numbers = numbers[~self._checked[numbers]]
        return merged(numbers * step, np.minimum(size, (numbers + 1) * step))

    def accept(self, start: int, content: bytes | memoryview) -> bool:
        """Takes the chunks that pass, of some that begin at `start`, and tells whether all did."""
        step, view = self.record.chunk_bytes, memoryview(content)
        chunks = (view[at : at + step] for at in range(0, len(view), step))
        found, first = np.fromiter(map(xxhash.xxh3_64_intdigest, chunks), np.uint64), start // step
        if self.has_checksums:
            passed = found == self.checksums[first : first + len(found)]
        else:
            passed = np.full(len(found), files.checksum_of(found) == self.record.checksum)
        numbers = passed.nonzero()[0]
        lows, highs = ([0], [len(found)]) if passed.all() else merged(numbers, numbers + 1)
        for low, high in zip(lows, highs, strict=True):
            # NumPy lets other threads run while it copies.
            part = np.frombuffer(view[low * step : high * step], np.uint8)
            place = np.frombuffer(self.content, np.uint8, len(part), start + low * step)
            readahead.allocate(place)
            place[:] = part
        self._checked[first + numbers] = True
        if self._checked.all():
            self.is_ready = True
        return len(numbers) == len(found)


class _Span(NamedTuple):
    """Whole chunks of a file, which one request fetches."""

    file: RemoteFile
    start: int
    stop: int


class _NeedsCopyError(Exception):
    """Carries the record of a file that the server sends only whole."""


class Fetcher:
    """Fetches for one version of a store, which `text` is the manifest of.

    Attributes:
        name: The store's URL without its credentials.
        contents: Its manifest.
        folder: Where whole copies of its files go. It is named by a hash of the manifest, so each
            version has its own, and the URL is written nowhere.
        files: By name, the files of which `stream` makes blank copies.
    """

    def __init__(self, remote: urls.RemoteFolder, text: bytes) -> None:
        self.remote, self.text, self.name = remote, text, remote.name
        self.contents = manifest.parse(text, f"The manifest at {remote.name}")
        self.folder = os.path.join(cache.root(), "stores", hashlib.sha256(text).hexdigest()[:32])
        self.files = {record.name: RemoteFile(self, record) for record in self.contents.files}
        self._cache = ChunkCache()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fetcher, (self.remote, self.text)

    def load(self, extents: Sequence[ready.Extent]) -> int:
        """Makes these bytes of remote files ready, and returns how many it had to bring in.

        Raises:
            StoreError: If they cannot be fetched, or keep failing their checksums.
        """
        copied = set()
        while True:
            try:
                return self._load(extents, keep=True)
            except _NeedsCopyError as error:
                if (record := error.args[0]) in copied:
                    raise self._damaged(record) from None
                copied.add(record)
                self._copy_files([record])

    def _load(self, extents: Sequence[ready.Extent], keep: bool) -> int:
        spans = _missing(extents)
        count = sum(span.stop - span.start for span in spans)
        self._load_checksums(spans)
        for file, start, stop in spans:
            for read in self._read_copy, self._cache.read:
                if (content := read(file.record.name, start, stop)) and file.accept(start, content):
                    break
        for _ in range(_TRIES):
            if not (spans := spans and _missing(extents)):
                return count
            if len(spans) > web.REQUESTS_AT_ONCE:
                self._load_checksums(spans := _missing(extents, _GAP_BYTES))
            self._download_all(spans, keep)
        if spans := _missing(extents):
            raise self._damaged(spans[0].file.record)
        return count

    def _load_checksums(self, spans: list[_Span]) -> None:
        extents = [
            source.items(file.checksums, *file.chunks_of(np.array([start]), np.array([stop])))
            for file, start, stop in spans
            if (source := file.checksums_file) and not source.is_ready
        ]
        if extents:
            self._load(extents, keep=True)

    def _read_copy(self, name: str, start: int, stop: int) -> bytes | None:
        with contextlib.suppress(OSError), open(os.path.join(self.folder, name), "rb") as file:
            file.seek(start)
            return file.read(stop - start)
        return None

    def _download_all(self, spans: list[_Span], keep: bool) -> None:
        """Fetches spans in parallel. What passed is cached, with `keep` or if the rest fails."""
        passed: collections.deque[_Span] = collections.deque()

        def cache_passed() -> None:
            done = [passed.popleft() for _ in range(len(passed))]
            self._cache.write((file.record.name, at, file.content[at:to]) for file, at, to in done)

        each = _threads(os.getpid()).map if len(spans) > 1 else map
        try:
            with self.reporting():
                for _ in each(functools.partial(self._download, passed=passed), spans):
                    if keep and len(passed) >= _CACHED_AT_ONCE:
                        cache_passed()
        except StoreError:
            cache_passed()
            raise
        if keep:
            cache_passed()

    def _download(self, span: _Span, passed: collections.deque[_Span]) -> None:
        file, start, stop = span
        pieces: list[bytes] = []
        try:
            pieces.extend(downloads.pieces(self.remote, file.record.name, start, stop))
        except urls.RangeIgnoredError:
            raise _NeedsCopyError(file.record) from None
        finally:
            content = memoryview(b"".join(pieces))
            if start + len(content) < stop:  # It was cut short: keep its whole chunks.
                content = content[: len(content) - len(content) % file.record.chunk_bytes]
            if content and file.accept(start, content):
                passed.append(_Span(file, start, start + len(content)))

    def _damaged(self, record: files.File) -> StoreError:
        return StoreError(
            f"{record.name} at {self.name} is damaged, there or on the way: its checksum is not "
            "the manifest's. If that lasts, upload the store again."
        )

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        """Turns a failed download into a `StoreError` with the remedy."""
        try:
            yield
        except urls.MissingRemoteFileError as error:
            raise StoreError(
                f"{error} If the store was overwritten since it was opened, load it again; "
                "otherwise upload it again."
            ) from None
        except DownloadError as error:
            raise unreachable(error) from None

    def has_copy(self) -> bool:
        """Tells whether `folder` holds the whole store, undamaged."""
        with contextlib.suppress(StoreError, OSError):
            return manifest.read_bytes(self.folder) == self.text and not self._lacking()
        return False

    def copy(self) -> str:
        """Returns `folder`, once it holds the whole store. The manifest comes last."""
        if not self.has_copy():
            self._copy_files(self.contents.files)
        return self.folder

    def _lacking(self) -> list[files.File]:
        folder = self.folder
        return [own for own in self.contents.files if _fault(own, os.path.join(folder, own.name))]

    def _copy_files(self, records: list[files.File]) -> None:
        """Downloads whole files. Of several processes, one does and the rest wait."""
        done = 0

        def on_progress(count: int, size: int | None) -> None:
            nonlocal done
            bar.update(count - done)
            done = count

        try:
            with self.reporting(), Lock(f"{self.folder}.lock", self.name, wait=True):
                os.makedirs(self.folder, exist_ok=True)
                wanted = [record for record in self._lacking() if record in records]
                total = sum(record.size for record in wanted)
                begun = (own for own in os.scandir(self.folder) if own.name.endswith(".partial"))
                staging.check_room(self.folder, total - sum(own.stat().st_size for own in begun))
                with progress.bar(label="Downloading", unit="B", total=total) as bar:
                    for record in wanted:
                        done, fault = 0, functools.partial(_fault, record)
                        name, size = record.name, record.size
                        downloads.fetch(self, name, self.folder, fault, on_progress, size)
                if not self._lacking():
                    with staging.staged(os.path.join(self.folder, manifest.NAME)) as draft:
                        staging.write_read_only(draft, self.text)
        except OSError as error:
            raise StoreError(
                f"Cannot copy {self.name} to {cache.root()} ({error}): set {cache.VARIABLE} to a "
                "writable folder with enough room."
            ) from error

    def stream(self, name: str, start: int, on_size: Callable[[int], Any]) -> Iterator[bytes]:
        """Does `RemoteFolder.stream`, with parallel requests for only what the cache lacks."""
        file = self.files[name]
        with contextlib.suppress(_NeedsCopyError):
            while start < file.record.size:
                part = file if file.is_ready else file.blank()
                if not (part.is_ready or part.has_checksums):
                    break
                self._load([part.extent(start, start + _COPIED_AT_ONCE)], keep=False)
                yield (piece := bytes(part.content[start : start + _COPIED_AT_ONCE]))
                start += len(piece)
        if start < file.record.size:
            yield from self.remote.stream(name, start, on_size)


def unreachable(error: DownloadError) -> StoreError:
    """Returns the error for a server that fails or refuses."""
    return StoreError(f"{error} {urls.REMEDY}")


@functools.cache
def _threads(process: int) -> concurrent.futures.ThreadPoolExecutor:
    """Returns the threads that make a process's requests. None survives a fork."""
    return concurrent.futures.ThreadPoolExecutor(web.REQUESTS_AT_ONCE, "tff_clientdata.fetch")


def _missing(extents: Iterable[ready.Extent], gap: int = 0) -> list[_Span]:
    """Returns the requests for what some extents lack, joining ranges up to `gap` apart."""
    by_file: dict[Any, list[Any]] = collections.defaultdict(list)
    for file, *bounds in extents:
        if not file.is_ready:
            by_file[file].append(bounds)
    spans = []
    for file, found in by_file.items():
        lows, highs = file.missing(*map(np.concatenate, zip(*found, strict=True)))
        lows, highs = merged(lows, highs, gap)
        record = file.record
        step = max(_REQUEST_BYTES, record.chunk_bytes) if file.has_checksums else record.size
        for low, high in zip(lows.tolist(), highs.tolist(), strict=True):
            spans += [_Span(file, at, min(at + step, high)) for at in range(low, high, step)]
    return spans


def _fault(record: files.File, path: str) -> str | None:
    """Returns what is wrong with a local copy of a file, if anything is."""
    if not os.path.isfile(path) or os.path.getsize(path) != record.size:
        return "its size is not the manifest's"
    stamp = known_good.stamp_of(os.stat(path), record.checksum)
    if not known_good.has(stamp):
        if files.checksum_of(files.chunk_checksums(path, record.chunk_bytes)) != record.checksum:
            return "its checksum is not the manifest's"
        known_good.record(stamp, True)
    return None


def _blank_memory(size: int) -> mmap.mmap:
    """Returns zeros that take memory only where they are written, however many there are."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    # Without MAP_NORESERVE, which Python names from 3.13, Linux refuses more than its memory.
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000) if sys.platform == "linux" else 0
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | no_reserve)
    with contextlib.suppress(AttributeError, OSError):  # One chunk would take two megabytes.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory
