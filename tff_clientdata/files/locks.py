"""Locks between processes, each of which is a file that exists only while it is in use.

Where a filesystem has no `flock`, `filelock` records the holder's host and process in the file.
"""

import contextlib
import errno
import os
from typing import Any

from absl import logging

from tff_clientdata.base import lazy
from tff_clientdata.base.errors import StoreError

_filelock = lazy.module("filelock")  # Programs that only read never need it.


class LockedError(StoreError):
    """A lock that another process or thread holds."""


class Lock:
    """A lock that is held from its making until `release`, or the end of its `with` block."""

    def __init__(self, path: str, guarded: str, wait: bool = False) -> None:
        """Takes the lock at `path`, whose folder is made if need be.

        Args:
            path: The lock's file.
            guarded: What it protects, for messages.
            wait: Whether to wait for its holder, instead of raising `LockedError`.
        """
        self._path, self._owner = path, os.getpid()
        self._lock = _filelock.FileLock(path, thread_local=False)
        remedy = f"If that was killed on another machine, delete {path}."
        try:
            # A first try may only clear away the record of a holder that was killed.
            with contextlib.suppress(_filelock.Timeout):
                self._lock.acquire(timeout=0)
                return
            self._lock.acquire(timeout=1 if wait else 0)
        except _filelock.Timeout:
            if not wait:
                raise LockedError(
                    f"Another writer is using {guarded}: wait for it, or use another path. {remedy}"
                ) from None
            logging.warning("Waiting for another process that is preparing %s. %s", guarded, remedy)
            self._lock.acquire()
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise StoreError(
                f"The filesystem of {guarded} refuses locks ({error.strerror}). Mount it with "
                "locking on, or write on another one and copy the result there."
            ) from error

    def release(self) -> None:
        """Removes the file and lets go. In a forked child, the lock stays its parent's."""
        if os.getpid() == self._owner:
            # `filelock` itself removes a file that records its holder, and any file on Windows.
            with contextlib.suppress(OSError):
                if not os.path.getsize(self._path):
                    os.remove(self._path)
            self._lock.release()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: Any) -> None:
        self.release()
