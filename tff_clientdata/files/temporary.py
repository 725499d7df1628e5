"""Temporary folders that last as long as any process uses them.

Each user holds a shared lock on a file in the folder; a forked child inherits its parent's. The
last to let go removes the folder. A pickle is a user too, by a ticket file that loading it removes.
"""

import contextlib
import fcntl
import glob
import multiprocessing.util
import os
import secrets
import shutil
import tempfile
import time
import weakref
from typing import Any

from tff_clientdata.base.errors import MissingStoreError

ROOT_VARIABLE = "TFF_CLIENTDATA_TMPDIR"
_PREFIX = "tff_clientdata-"
_LOCK = "users.lock"
_TICKET_SECONDS = 24 * 3600


class TemporaryFolder:
    """A use of a temporary folder, under `$TFF_CLIENTDATA_TMPDIR` or else the system's."""

    def __init__(self, path: str | None = None, ticket: str | None = None) -> None:
        """Makes a new folder or, when unpickling, joins the users of the one at `path`."""
        if path is None:
            root = os.path.abspath(os.environ.get(ROOT_VARIABLE) or tempfile.gettempdir())
            os.makedirs(root, exist_ok=True)
            for abandoned in glob.glob(os.path.join(glob.escape(root), _PREFIX + "*")):
                _remove_if_unused(abandoned)
            path = tempfile.mkdtemp(prefix=_PREFIX, dir=root)
            # The lock gets its name only once it is held, so that no sweep takes the folder.
            descriptor, new = tempfile.mkstemp(dir=path)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.rename(new, os.path.join(path, _LOCK))
        else:
            descriptor = _join(path)
        self.path = path
        self.release = weakref.finalize(self, _leave, descriptor, path)
        self._release_when_a_worker_ends()
        multiprocessing.util.register_after_fork(self, TemporaryFolder._release_when_a_worker_ends)
        if ticket:
            with contextlib.suppress(FileNotFoundError):
                os.remove(ticket)

    def _release_when_a_worker_ends(self) -> None:
        # A forked worker of `multiprocessing` ends without running Python's exit hooks.
        multiprocessing.util.Finalize(self, self.release, exitpriority=-1)

    def __reduce__(self) -> tuple[Any, ...]:
        ticket = os.path.join(self.path, f"ticket-{secrets.token_hex(8)}")
        open(ticket, "x").close()
        return TemporaryFolder, (self.path, ticket)


def _join(path: str) -> int:
    try:
        descriptor = os.open(os.path.join(path, _LOCK), os.O_RDONLY)
    except FileNotFoundError:
        raise MissingStoreError(
            f"The temporary store {path} is gone. To keep data, call save(path) or import it with "
            "path=, and pickle what load(path) returns."
        ) from None
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def _leave(descriptor: int, path: str) -> None:
    os.close(descriptor)
    _remove_if_unused(path)


def _remove_if_unused(path: str) -> None:
    with contextlib.suppress(OSError), open(os.path.join(path, _LOCK), "r+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        tickets = glob.glob(os.path.join(glob.escape(path), "ticket-*"))
        if all(time.time() - os.path.getmtime(ticket) > _TICKET_SECONDS for ticket in tickets):
            shutil.rmtree(path)
