"""Opening a store."""

import os
from typing import Any

from tff_clientdata.base import lazy
from tff_clientdata.clientdata.base import ArrowClientData


def load(
    path: str | os.PathLike[str], *, storage_options: dict[str, Any] | None = None
) -> ArrowClientData:
    """Opens a store, at a cost that does not grow with the number of clients.

    Args:
        path: Its folder, or a URL that fsspec opens, from which it is copied once to a local cache.
        storage_options: For a URL, arguments of its fsspec filesystem, such as credentials.

    Raises:
        StoreError: If there is no store, a file is missing or cut short, or its format is newer.
    """
    if "://" in os.fspath(path):
        path = lazy.module("tff_clientdata.store.remote").fetch(os.fspath(path), storage_options)
    return ArrowClientData(path)
