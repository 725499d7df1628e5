"""Opening a store."""

import os
from collections.abc import Callable
from typing import Any

from tff_clientdata.base import lazy
from tff_clientdata.clientdata.base import ArrowClientData, ClientData
from tff_clientdata.files import staging, urls
from tff_clientdata.files.locks import Lock
from tff_clientdata.sources import stored
from tff_clientdata.sources.source import source_of
from tff_clientdata.store import Target, manifest
from tff_clientdata.store.transaction import check_free


def load(
    path: str | os.PathLike[str], *, storage_options: dict[str, Any] | None = None
) -> ArrowClientData:
    """Opens a store, at a cost that does not grow with the number of clients.

    Args:
        path: Its folder, or a URL that fsspec opens, from which examples are fetched as they
            are read, through a cache on disk.
        storage_options: For a URL, arguments of its fsspec filesystem, such as credentials.

    Raises:
        StoreError: If there is no store, a file is missing or cut short, or its format is newer.
    """
    if urls.is_url(path):
        remote = lazy.module("tff_clientdata.store.remote")
        return ArrowClientData(remote.open_url(os.fspath(path), storage_options))
    return ArrowClientData(path)


def load_or_build(path: str | os.PathLike[str], build: Callable[[], ClientData]) -> ArrowClientData:
    """Opens the store at `path` or, if there is none, saves what `build()` returns there.

    Of many processes that call it at once, one builds and the others wait for it. If that one fails
    or is killed, the next takes over. The path alone identifies the store, so put the settings of
    `build` in it, as in `f"{partitioner}.clients"`.

    Args:
        path: The store's folder, on a filesystem that all the processes share.
        build: A function without arguments that returns the data. It may write them to `path`.

    Raises:
        StoreError: If the store is damaged, or `path` holds something else.
    """
    if not callable(build):
        raise TypeError(
            f"build must be a function, not {type(build).__name__}. Pass `lambda: ...`, so that "
            "the data are made only if they are needed."
        )
    folder = staging.local(path)

    def is_built() -> bool:
        return os.path.exists(os.path.join(folder, manifest.NAME))

    if not is_built():
        # A link to the folder must lead to the same lock as its real path.
        parent, name = os.path.split(os.path.realpath(folder))
        with Lock(os.path.join(parent, f".{name}.build.lock"), folder, wait=True):
            if not is_built():
                check_free(Target(folder))
                source = source_of(build(), "the result of build()")
                if not is_built():
                    stored.write(source, Target(folder))
                elif getattr(getattr(source, "store", None), "folder", None) != folder:
                    stored.write(source, Target(folder, overwrite=True))
    return ArrowClientData(folder)
