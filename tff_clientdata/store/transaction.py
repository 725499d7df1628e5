"""One write to a store's folder: all of it happens, or none."""

import contextlib
import dataclasses
import errno
import math
import numbers
import os
import secrets
import shutil
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from absl import logging

from tff_clientdata.base import arguments, limits
from tff_clientdata.base.errors import InputError, StoreError, StoreExistsError
from tff_clientdata.files import staging
from tff_clientdata.files.locks import Lock
from tff_clientdata.files.temporary import TemporaryFolder
from tff_clientdata.store import manifest
from tff_clientdata.store.files import Attributes

_LOCK = ".tff_clientdata.lock"


@dataclasses.dataclass(frozen=True)
class Target:
    """Where and how to write a store.

    Attributes:
        path: Its folder, or `None` for a temporary store.
        overwrite: Whether to replace a store that is there.
        memory_limit: Bytes of examples to hold in memory; `None` for 1 GiB.
        origin: Plain data to record in the manifest, such as the partitioner.
        attributes: Returns facts about the clients, given their ids in the store's order. It is
            called last, once all rows are written.
        source_rows: Likewise returns each example's row in its table, client after client.
    """

    path: str | os.PathLike[str] | None = None
    overwrite: bool = False
    memory_limit: int | None = None
    origin: dict[str, Any] = dataclasses.field(default_factory=dict)
    attributes: Callable[[pa.Array], Attributes] | None = None
    source_rows: Callable[[pa.Array], np.ndarray | None] | None = None

    def __post_init__(self) -> None:
        limit = self.memory_limit
        if limit is not None and not (
            isinstance(limit, numbers.Real) and 1 << 16 <= float(limit) < math.inf
        ):
            raise InputError(
                f"memory_limit must be a number of bytes, at least 65,536, not {limit!r}. "
                "For 2 GiB pass 2 * 2**30."
            )
        arguments.flag("overwrite", self.overwrite)
        if self.path is not None:
            staging.local(self.path)

    @property
    def memory(self) -> int:
        """The memory limit in force."""
        return int(self.memory_limit or limits.DEFAULT_MEMORY_LIMIT)


def new_name(kind: str, suffix: str = ".arrow") -> str:
    """Returns a name for a store's file that was never used before."""
    return f"{kind}-{secrets.token_hex(16)}{suffix}"


class Transaction:
    """A context in which new files are written beside the old store, if any, until `commit`.

    Leaving it removes every file of ours that the manifest then in place does not name: the old
    store's after a commit, the new ones otherwise, and the debris of killed writers in both cases.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.temporary = TemporaryFolder() if target.path is None else None
        self.folder = self.temporary.path if self.temporary else staging.local(target.path)
        self._created = not os.path.lexists(self.folder)

    def __enter__(self) -> "Transaction":
        self._check_folder()
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove_if_empty)
            try:
                os.makedirs(self.folder, exist_ok=True)
                if not self.temporary:
                    stack.enter_context(Lock(os.path.join(self.folder, _LOCK), self.folder))
            except OSError as error:
                raise StoreError(f"Cannot write a store at {self.folder}: {error}") from error
            self._check_folder()  # Another writer may have finished meanwhile.
            self._clear_debris()
            stack.callback(self._clear_debris)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            self._stack.close()
        finally:
            if error is not None and self.temporary:
                self.temporary.release()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise StoreError(
                f"There is no room for the store at {self.folder} ({error}). Nothing "
                "was changed: free some space, or choose another path."
            ) from error

    def scratch(self) -> str:
        """Makes a folder for spill files beside the store, which is removed with the debris."""
        path = os.path.join(self.folder, new_name("scratch", ""))
        os.mkdir(path)
        return path

    def commit(self, new: manifest.Manifest) -> None:
        """Flushes the files that `new` names, then puts it in place."""
        text = new.to_bytes()
        if len(text) > limits.MAX_MANIFEST_BYTES:
            raise StoreError(
                f"The manifest is over the limit of {limits.MAX_MANIFEST_BYTES:,} bytes."
            )
        final = os.path.join(self.folder, manifest.NAME)
        if self.temporary:  # Nobody else knows of it, and it need not survive a power cut.
            staging.write_read_only(final, text)
        else:
            draft = os.path.join(self.folder, new_name("manifest", ""))
            staging.write_read_only(draft, text)
            for file in new.files:
                staging.sync(os.path.join(self.folder, file.name))
            staging.sync(self.folder)
            staging.publish(draft, final)
            if self._created:
                staging.sync(os.path.dirname(self.folder))
        logging.vlog(1, "Wrote %d clients to %s", new.num_clients, self.folder)

    def _remove_if_empty(self) -> None:
        if self._created:
            with contextlib.suppress(OSError):
                os.rmdir(self.folder)

    def _check_folder(self) -> None:
        if self.temporary or not os.path.lexists(self.folder):
            return
        if os.path.isdir(self.folder):
            names = os.listdir(self.folder)
            if manifest.NAME not in names:
                if all(n.startswith(_LOCK) or manifest.OWN_NAME.fullmatch(n) for n in names):
                    return
            elif self._named_files() is not None:
                if self.target.overwrite:
                    return
                raise StoreExistsError(
                    f"There is a store at {self.folder}: pass overwrite=True to replace it."
                )
        raise StoreExistsError(
            f"{self.folder} exists and is not a store that this release can open, so it is never "
            "overwritten. Choose another path, or remove it yourself."
        )

    def _named_files(self) -> set[str] | None:
        """Returns the files that the manifest names, or `None` if it cannot be understood."""
        try:
            return {file.name for file in manifest.read(self.folder).files}
        except FileNotFoundError:
            return set()
        except StoreError:
            return None

    def _clear_debris(self) -> None:
        named = self._named_files()
        for entry in list(os.scandir(self.folder)):
            if (
                named is not None
                and entry.name not in named
                and manifest.OWN_NAME.fullmatch(entry.name)
            ):
                if entry.is_dir(follow_symlinks=False):
                    shutil.rmtree(entry.path, ignore_errors=True)
                else:
                    # Windows keeps a file that a reader has mapped; a later write removes it.
                    with contextlib.suppress(PermissionError):
                        os.remove(entry.path)


def check_free(target: Target) -> None:
    """Refuses, before any work is done, a path at which the result could not be written."""
    if target.path is not None:
        with Transaction(target):
            pass
