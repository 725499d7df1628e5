"""A cache of parts of remote files, which all processes share and which has a size limit.

Each mebibyte of a remote file has a sparse file here. Nothing records which of its bytes are
present: readers copy what they find and compare its checksum, which a hole, a torn write or decay
merely fails. So readers take no lock, a kill damages nothing, and any file may go at any time.
"""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from concurrent import futures

from absl import logging

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import StoreError
from tff_clientdata.files import cache
from tff_clientdata.files.locks import Lock

LIMIT_VARIABLE = "TFF_CLIENTDATA_CACHE_BYTES"
_DEFAULT_LIMIT = 10 << 30
_SEGMENT_BYTES = 1 << 20
_DISK_BLOCK = 4 << 10
_LEDGER = "used"  # An upper bound of the bytes in use, which spares a write listing the folder.
_last_write: dict[int, futures.Future[None]] = {}  # By process.


class ChunkCache:
    """The folder `chunks` of the cache. What was read least lately goes first."""

    def __init__(self) -> None:
        self._folder = os.path.join(cache.root(), "chunks")
        self._limit, self._has_warned = _limit(), False

    def read(self, name: str, start: int, stop: int) -> memoryview | None:
        """Returns a range of a file, perhaps with holes, or `None` if none of it is here."""
        finish_writes()
        content = None
        for path, offset, place in self._segments(name, start, stop):
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                content = content or memoryview(bytearray(stop - start))
                file.seek(offset)
                file.readinto(content[place])
                os.utime(path)
        return content

    def write(self, spans: Iterable[tuple[str, int, memoryview]]) -> None:
        """Starts keeping ranges of files, given by name, start and content, as far as they fit.

        A thread writes them while the caller goes on, so their contents must not change.
        """
        finish_writes()
        with contextlib.suppress(RuntimeError):  # Python is exiting.
            _last_write[os.getpid()] = _writer(os.getpid()).submit(self._write, [*spans])

    def _write(self, spans: list[tuple[str, int, memoryview]]) -> None:
        pieces, needed = [], 0
        for name, start, content in spans:
            for path, offset, place in self._segments(name, start, start + len(content)):
                cost = (len(content[place]) // _DISK_BLOCK + 2) * _DISK_BLOCK
                if needed + cost + _DISK_BLOCK <= self._limit:
                    pieces.append((path, offset, content[place]))
                    needed += cost
        if not pieces:
            return
        try:
            os.makedirs(self._folder, exist_ok=True)
            with Lock(f"{self._folder}.lock", self._folder, wait=True):
                used = self._make_room(needed)
                self._record(used + needed)  # A writer that is killed leaves it too high, not low.
                growth = sum(_write(*piece) for piece in pieces)
                if growth > needed:  # The filesystem has no sparse files, or large blocks.
                    self._record(used + growth)
                    self._record(self._make_room(0))
        except (OSError, StoreError) as error:
            if not self._has_warned:
                self._has_warned = True
                logging.warning(
                    "Cannot cache in %s (%s), so examples may be fetched more than once. Set %s "
                    "to a writable folder with enough room.",
                    *(self._folder, error, cache.VARIABLE),
                )

    def _segments(self, name: str, start: int, stop: int) -> Iterator[tuple[str, int, slice]]:
        """Yields each file that holds part of a range, the offset there, and which part it is."""
        for base in range(start - start % _SEGMENT_BYTES, stop, _SEGMENT_BYTES):
            low, high = max(start, base), min(stop, base + _SEGMENT_BYTES)
            path = os.path.join(self._folder, f"{name}.{base // _SEGMENT_BYTES}")
            yield path, low - base, slice(low - start, high - start)

    def _make_room(self, needed: int) -> int:
        """Evicts until so many more bytes fit, and returns how many are in use."""
        ledger = os.path.join(self._folder, _LEDGER)
        with contextlib.suppress(OSError, ValueError), open(ledger) as file:
            if (used := int(file.read())) + needed <= self._limit:
                return used
        found = [(own.stat(), own.path) for own in os.scandir(self._folder) if own.name != _LEDGER]
        used = _DISK_BLOCK + sum(_disk_bytes(status) for status, _ in found)
        for status, path in sorted(found, key=lambda pair: pair[0].st_mtime_ns):
            # Spare room is made too, so that listing the folder stays rare.
            if used + needed <= self._limit - self._limit // 16:
                break
            with contextlib.suppress(PermissionError):  # Windows keeps a file while it is read.
                os.remove(path)
                used -= _disk_bytes(status)
        return used

    def _record(self, used: int) -> None:
        _write(os.path.join(self._folder, _LEDGER), 0, memoryview(b"%20d" % used))


def finish_writes() -> None:
    """Waits for this process's writes to the cache. Python does so too as it exits."""
    if (last := _last_write.get(os.getpid())) and not last.done():
        last.result()


@functools.cache
def _writer(process: int) -> futures.ThreadPoolExecutor:
    """Returns the thread that writes for a process. None survives a fork."""
    return futures.ThreadPoolExecutor(1, "tff_clientdata.cache")


def _write(path: str, offset: int, content: memoryview) -> int:
    """Writes into a file, which is made if need be, and returns how much more disk it takes."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)
    with open(descriptor, "r+b") as file:
        before = _disk_bytes(os.fstat(file.fileno()))
        file.seek(offset)
        file.write(content)
        file.flush()
        return _disk_bytes(os.fstat(file.fileno())) - before


def _disk_bytes(status: os.stat_result) -> int:
    return status.st_blocks * 512 if os.name == "posix" else status.st_size


def _limit() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(_DEFAULT_LIMIT)
    with contextlib.suppress(ValueError, OverflowError):
        if (limit := int(float(text))) >= 0:
            return limit
    raise arguments.refusal(LIMIT_VARIABLE, "a number of bytes, such as 50e9", text)
