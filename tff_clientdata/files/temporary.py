"""Temporary folders that last as long as any process uses them.

Each use of a folder is an empty file in it, which names the *lease* of the user's process. A lease
is a lock beside the folders, so a process holds one descriptor however many it uses, and the uses
of a killed process can be told from live ones. The last user to leave removes the folder.

Pickling and forking write a *ticket* file, which keeps the folder until the other side has joined.
"""

import contextlib
import functools
import glob
import multiprocessing.util
import os
import secrets
import shutil
import tempfile
import threading
import time
import weakref
from typing import Any

from tff_clientdata.base.errors import MissingStoreError, StoreError
from tff_clientdata.files.locks import Lock

ROOT_VARIABLE = "TFF_CLIENTDATA_TMPDIR"
_PREFIX = "tff_clientdata-"
_TICKET_SECONDS = 24 * 3600


def root_folder() -> str:
    """Returns where temporary files go."""
    return os.path.abspath(os.environ.get(ROOT_VARIABLE) or tempfile.gettempdir())


class TemporaryFolder:
    """A use of a temporary folder, under `$TFF_CLIENTDATA_TMPDIR` or else the system's."""

    def __init__(self, path: str | None = None, ticket: str | None = None) -> None:
        """Makes a new folder or, when unpickling, joins the users of the one at `path`."""
        if path is None:
            root = root_folder()
            lease = _Lease.of(root)
            lease.sweep_if_due()
            path = tempfile.mkdtemp(prefix=_PREFIX, dir=root)
        self.path, key = path, secrets.token_hex(8)
        _join(key, path, ticket)
        self.release = weakref.finalize(self, _leave, key)
        self._release_when_a_worker_ends()
        multiprocessing.util.register_after_fork(self, TemporaryFolder._release_when_a_worker_ends)

    def _release_when_a_worker_ends(self) -> None:
        # A forked worker of `multiprocessing` ends without running Python's exit hooks.
        multiprocessing.util.Finalize(self, self.release, exitpriority=-1)

    def __reduce__(self) -> tuple[Any, ...]:
        return TemporaryFolder, (self.path, _new_ticket(self.path))


class _Lease:
    """The lock by which this process shows that its uses of the folders under `root` are live."""

    def __init__(self, root: str) -> None:
        self.root, self.name, self._until_sweep = root, secrets.token_hex(8), 0
        weakref.finalize(self, Lock(_lease_path(root, self.name), root, wait=True).release)
        _watch_forks()

    @classmethod
    def of(cls, root: str) -> "_Lease":
        return _leases.get(root) or _leases.setdefault(root, cls(root))

    def is_live(self, name: str) -> bool:
        """Tells whether a process holds the lease of this name, and removes it if none does."""
        if name != self.name:
            with contextlib.suppress(StoreError, OSError):
                Lock(_lease_path(self.root, name), self.root).release()
                return False
        return True

    def sweep_if_due(self) -> None:
        """Removes what killed processes left. The more folders there are, the less often."""
        self._until_sweep -= 1
        if self._until_sweep < 0:
            found = glob.glob(os.path.join(glob.escape(self.root), _PREFIX + "*"))
            self._until_sweep = len(found) // 8
            for path in found:
                if path.endswith(".lease"):
                    self.is_live(path.removesuffix(".lease").rpartition("-")[2])
                elif claims := _claims(path):  # A folder without any is still being made.
                    self.remove_unless_claimed(path, claims)

    def remove_unless_claimed(self, path: str, claims: list[str]) -> None:
        with contextlib.suppress(OSError):
            for claim in claims:
                if claim.startswith("user-"):
                    if self.is_live(claim.split("-")[1]):
                        return
                elif time.time() - os.path.getmtime(os.path.join(path, claim)) < _TICKET_SECONDS:
                    return
            shutil.rmtree(path, ignore_errors=True)
            # Windows keeps files that are still mapped. This claim leaves them to a later sweep.
            open(os.path.join(path, "user-none"), "w").close()


_leases: "weakref.WeakValueDictionary[str, _Lease]" = weakref.WeakValueDictionary()
_uses: dict[str, tuple[str, _Lease]] = {}  # Each use's folder and lease, by the use's key.
_forking = threading.local()


def _lease_path(root: str, name: str) -> str:
    return os.path.join(root, f"{_PREFIX}{name}.lease")


def _claims(path: str) -> list[str]:
    """Returns the names of a folder's uses and tickets."""
    try:
        return [name for name in os.listdir(path) if name.startswith(("user-", "ticket-"))]
    except OSError:
        return []


def _new_ticket(path: str) -> str:
    ticket = os.path.join(path, f"ticket-{secrets.token_hex(8)}")
    open(ticket, "x").close()
    return ticket


def _join(key: str, path: str, ticket: str | None) -> None:
    if not os.path.isdir(path):
        raise MissingStoreError(
            f"The temporary store {path} is gone. To keep data, call save(path) or import it with "
            "path=, and pickle what load(path) returns."
        )
    lease = _Lease.of(os.path.dirname(path))
    open(os.path.join(path, f"user-{lease.name}-{key}"), "x").close()
    _uses[key] = path, lease
    if ticket:
        with contextlib.suppress(FileNotFoundError):
            os.remove(ticket)


def _leave(key: str) -> None:
    with contextlib.suppress(KeyError, OSError):
        path, lease = _uses.pop(key)
        os.remove(os.path.join(path, f"user-{lease.name}-{key}"))
        lease.remove_unless_claimed(path, _claims(path))


def _before_fork() -> None:
    _forking.uses = []
    for key, (path, _) in _uses.copy().items():
        with contextlib.suppress(OSError):
            _forking.uses.append((key, path, _new_ticket(path)))


def _in_forked_child() -> None:
    _leases.clear()
    _uses.clear()
    for use in _forking.uses:
        _join(*use)


@functools.cache
def _watch_forks() -> None:
    # A lock has been taken by now, so `filelock` resets itself in a child before the child joins.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
