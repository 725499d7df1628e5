"""Asking the system for many parts of mapped files at once, while they are not in memory.

A page fault reads its surroundings and waits, so a cohort on disk would come a piece at a time.
"""

import ctypes
import mmap
import sys

import numpy as np

_REQUEST_BYTES = 128 << 10  # Linux cuts a request short at the disk's read-ahead, at least this.
_POPULATE_WRITE = 23  # Linux has it from 5.14, and earlier versions refuse it harmlessly.
_MAX_REQUESTS = 1 << 16
MIN_BYTES = 8 << 10  # Reading this much takes as long as making a request.

try:
    import resource

    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    _IS_SUPPORTED = True
except (ImportError, OSError, TypeError):  # On Windows, each page comes when it is read.
    _IS_SUPPORTED = False


def disk_reads() -> int:
    """Returns a count that grows whenever this process reads from a disk."""
    if not _IS_SUPPORTED:
        return 0
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock + usage.ru_majflt


def is_worthwhile(requests: int, file_bytes: int) -> bool:
    """Tells whether so many requests fit in memory, and cost less than reading the whole files."""
    return requests <= min(_MAX_REQUESTS, file_bytes // MIN_BYTES)


def allocate(view: np.ndarray) -> None:
    """Gives a view of blank memory its pages in one call, which costs less than a fault each."""
    if _IS_SUPPORTED and sys.platform == "linux":
        before = view.ctypes.data % mmap.PAGESIZE
        _madvise(view.ctypes.data - before, view.nbytes + before, _POPULATE_WRITE)


def request(view: np.ndarray) -> None:
    """Starts reading a contiguous view of a mapped file into memory, without waiting for it."""
    if not _IS_SUPPORTED:
        return
    start = view.ctypes.data
    stop = start + view.nbytes
    for at in range(start - start % mmap.PAGESIZE, stop, _REQUEST_BYTES):
        _madvise(at, min(_REQUEST_BYTES, stop - at), mmap.MADV_WILLNEED)
