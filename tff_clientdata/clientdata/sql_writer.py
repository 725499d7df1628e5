"""Writes clients in TFF's SQLite layout, exactly or not at all."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tff_clientdata.base import nested
from tff_clientdata.base.errors import ElementSpecCompatibilityError, InputError, SpecMismatchError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.base import ConcreteClientData
from tff_clientdata.clientdata.in_memory import NoClientsError
from tff_clientdata.clientdata.sql import USE_SAVE, check_path, decoder_of, is_remote
from tff_clientdata.files import staging
from tff_clientdata.formats import example_records, tff_sqlite
from tff_clientdata.sources import bulk
from tff_clientdata.sources.ids import list_ids
from tff_clientdata.sources.source import Source, source_of

_DEFAULT_SPLIT = "default_split"


class _MixedSpecsError(ElementSpecCompatibilityError, SpecMismatchError):
    """A client unlike the first, which TFF's writer reports as a `TypeError`."""


def save_to_sql_client_data(
    client_ids: Iterable[Any],
    dataset_fn: Callable[[Any], tf.data.Dataset],
    database_filepath: str | os.PathLike[str],
    allow_overwrite: bool = False,
    split_names_by_client_id: Mapping[Any, str] | None = None,
) -> None:
    """Writes an indexed database that `load_and_parse_sql_client_data` and TFF can read.

    The file appears only when it is complete, and a failed write leaves an old one as it was.
    The layout stores floats as float32 and integers as int64; a value that would change is refused.

    Args:
        client_ids: Distinct ids. Integers are written in decimal.
        dataset_fn: From an id to its dataset, whose elements are flat dicts of integers, floats
            and strings, each with at most one unknown dimension.
        database_filepath: The file, or a URL that `tf.io.gfile` writes. Folders are made as needed.
        allow_overwrite: Whether to replace a file that is there.
        split_names_by_client_id: Each client's split; `"default_split"` for all by default.

    Raises:
        FileExistsError: If the file exists, without `allow_overwrite`.
        ElementSpecCompatibilityError: If the clients' specs differ, or the layout cannot hold
            their examples exactly.
        InputError: If a client has no split.
    """
    path, ids = check_path(database_filepath), list_ids(client_ids)
    _check_is_free(path, allow_overwrite)
    if not ids:
        raise NoClientsError("At least one client_id is needed, but client_ids is empty.")
    data = ConcreteClientData(ids, dataset_fn)
    decoder_of(data.element_type_structure)
    splits = [_split_of(client_id, split_names_by_client_id) for client_id in ids]
    with _staged(path, allow_overwrite) as staged:
        try:
            names = source_of(data).ids.text().to_pylist()
            tff_sqlite.write(staged, names, splits, _serialized(source_of(data), names))
        except SpecMismatchError as error:
            raise _MixedSpecsError(f"All clients must have the same spec. {error}") from None


def _check_is_free(path: str, allow_overwrite: bool) -> None:
    if tf.io.gfile.exists(path) and not allow_overwrite:
        raise FileExistsError(f"File already exists at {path}: pass allow_overwrite=True.")
    if tf.io.gfile.isdir(path):
        raise IsADirectoryError(f"{path} is a folder: give database_filepath a file's name.")


def _split_of(client_id: Any, names: Mapping[Any, str] | None) -> str:
    name = _DEFAULT_SPLIT if names is None else names.get(client_id)
    if name is None:
        raise InputError(
            f"No split defined for client {client_id!r}: add it to split_names_by_client_id."
        )
    return name.decode() if isinstance(name, bytes) else str(name)


def _staged(path: str, allow_overwrite: bool) -> contextlib.AbstractContextManager[str]:
    """Yields a local path to write, and then gives that file the name `path` in one step."""
    check = functools.partial(_check_is_free, allow_overwrite=allow_overwrite)
    stale = tff_sqlite.JOURNALS  # SQLite would apply an old file's to the new one.
    if is_remote(path):
        return staging.uploaded(tf.io.gfile, path, check, stale)
    return staging.staged(path, check, stale)


def _serialized(source: Source, ids: list[str]) -> Iterator[tuple[np.ndarray, list[bytes]]]:
    names = [name for (name,), _ in nested.items(source.features)]
    for owners, batch in bulk.batches(source, "Writing"):
        try:
            records = example_records.serialize(source.features, batch, names).to_pylist()
        except example_records.ChangedValueError as error:
            raise ElementSpecCompatibilityError(
                f"Client {ids[owners[error.row]]!r} cannot be written exactly. {error} "
                f"Cast it first. {USE_SAVE}"
            ) from None
        yield owners, records
