"""Remembering, across processes, which files have passed their checksum.

A file is known by its *stamp*: a hash of its identity, size, times and checksum. The stamps are
kept in one table of a fixed size in the cache, where each has one possible slot. Nothing needs a
lock or pruning, because a stamp that is lost or overwritten only costs another check.
"""

import contextlib
import os
import time

import xxhash

from tff_clientdata.files import cache

_SLOTS = 1 << 20
_STAMP_BYTES = 8
# File times advance in steps: of at most this much, or of two seconds where they have no fraction.
_CLOCK_STEP_NS = 20_000_000
_SECOND_NS = 1_000_000_000


def stamp_of(status: os.stat_result, checksum: int) -> bytes | None:
    """Returns a file's stamp, or `None` if it is so new that a change might not alter its times."""
    times = status.st_mtime_ns, status.st_ctime_ns
    step = _CLOCK_STEP_NS if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    if any(abs(time.time_ns() - changed) <= step for changed in times):
        return None
    facts = status.st_dev, status.st_ino, status.st_size, *times, checksum
    return xxhash.xxh3_64_digest(repr(facts).encode())


def has(stamp: bytes | None) -> bool:
    """Tells whether the file with this stamp has passed."""
    if stamp:
        with contextlib.suppress(OSError), open(_path(), "rb", buffering=0) as table:
            table.seek(_offset(stamp))
            return table.read(_STAMP_BYTES) == stamp
    return False


def record(stamp: bytes | None, passed: bool) -> None:
    """Remembers or forgets a file, if the cache can be written."""
    if stamp:
        with contextlib.suppress(OSError):
            os.makedirs(cache.root(), exist_ok=True)
            open(_path(), "ab").close()
            with open(_path(), "r+b", buffering=0) as table:
                table.seek(_offset(stamp))
                table.write(stamp if passed else bytes(_STAMP_BYTES))


def _path() -> str:
    return os.path.join(cache.root(), "known-good")


def _offset(stamp: bytes) -> int:
    return int.from_bytes(stamp, "little") % _SLOTS * _STAMP_BYTES
