"""Reading and writing TFF's SQLite layout: serialized `tf.train.Example`s, a row each."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tff_clientdata.base import lazy, nested
from tff_clientdata.base.errors import ElementSpecCompatibilityError, InputError, SpecMismatchError
from tff_clientdata.base.lazy import tf, tfdata
from tff_clientdata.clientdata.base import ClientData, ClientDataView, ConcreteClientData
from tff_clientdata.clientdata.in_memory import NoClientsError
from tff_clientdata.files import staging, urls
from tff_clientdata.files.temporary import TemporaryFolder
from tff_clientdata.formats import example_records, tff_sqlite
from tff_clientdata.sources import bulk
from tff_clientdata.sources.ids import list_ids
from tff_clientdata.sources.source import Source, source_of
from tff_clientdata.sources.sql import SqlSource

_protos = lazy.module("tff_clientdata.protos")

_DEFAULT_SPLIT = "default_split"
_USE_SAVE = "Or use ClientData.save(path), whose store holds any element exactly."


class SqlClientData(ClientDataView):
    """The clients of a database in TFF's SQLite layout, sorted by id.

    Each example is a scalar string, a serialized `tf.train.Example`; a client's come in the order
    they were inserted. The file is only read. If it has no index on `client_id`, the first read
    scans it once. Sizes are counted, since the file's `num_examples` may be wrong. Opening it,
    sizes and `arrays` do not import TensorFlow.

    Args:
        database_filepath: The file, or a URL that `tf.io.gfile` opens, which is copied first.
        split_name: The split to read. By default all are merged.

    Raises:
        FileNotFoundError: If there is no such file.
        DatabaseFormatError: If it does not have TFF's layout.
        InputError: If it has no such split.
    """

    _own_source: SqlSource

    def __init__(
        self, database_filepath: str | os.PathLike[str], split_name: str | None = None
    ) -> None:
        path, copy = _check_path(database_filepath), None
        if urls.is_url(path):
            if not tf.io.gfile.exists(path):
                raise tff_sqlite.MissingDatabaseError(
                    f"No such file: {urls.without_secrets(path)}. Give the path of a database."
                )
            copy = TemporaryFolder()
            tf.io.gfile.copy(path, path := os.path.join(copy.path, "database"))
        super().__init__(SqlSource(tff_sqlite.Split(path, split_name), copy))


class UnsupportedFeatureError(ElementSpecCompatibilityError, InputError):
    """A feature that the layout cannot hold: to TFF's reader a `ValueError`, unlike its writer."""


def load_and_parse_sql_client_data(
    database_filepath: str | os.PathLike[str],
    element_spec: Mapping[str, tf.TensorSpec],
    split_name: str | None = None,
) -> ClientData:
    """Opens a database as `SqlClientData` does, and parses its examples.

    A client is parsed in one batch. A missing feature, a wrong shape, or a value that its dtype
    cannot hold exactly raises `tf.errors.InvalidArgumentError` when that example is read.

    Args:
        database_filepath: As for `SqlClientData`.
        element_spec: The features to read, since the file stores neither dtypes nor shapes.
            Each is of integers, floats or strings, and may have one unknown dimension.
        split_name: The split to read. By default all are merged.

    Returns:
        Clients sorted by id, whose examples are `OrderedDict`s in the order of `element_spec`.

    Raises:
        ElementSpecCompatibilityError: If the layout cannot hold `element_spec`.
    """
    decoder = _decoder_of(element_spec)
    records = SqlClientData(database_filepath, split_name)
    if all(spec.shape.is_fully_defined() for spec in element_spec.values()):
        spec = collections.OrderedDict(
            (name, tf.TensorSpec(own.shape, own.dtype)) for name, own in element_spec.items()
        )
        return ClientDataView(tfdata.ParsedRecords(records._own_source, spec, _decoder_of(spec)))
    return records.preprocess(decoder)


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
    path, ids = _check_path(database_filepath), list_ids(client_ids)
    check_is_free = functools.partial(_check_is_free, allow_overwrite=allow_overwrite)
    check_is_free(path)
    if not ids:
        raise NoClientsError("At least one client_id is needed, but client_ids is empty.")
    data = ConcreteClientData(ids, dataset_fn)
    _decoder_of(data.element_type_structure)
    splits = [_split_of(client_id, split_names_by_client_id) for client_id in ids]
    stage: Any = (
        functools.partial(staging.uploaded, tf.io.gfile) if urls.is_url(path) else staging.staged
    )
    # An old file's journals go with it, or SQLite would apply them to the new one.
    with stage(path, check_is_free, tff_sqlite.JOURNALS) as staged:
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


def _serialized(source: Source, ids: list[str]) -> Iterator[tuple[np.ndarray, list[bytes]]]:
    names = [name for (name,), _ in nested.items(source.features)]
    for owners, batch in bulk.batches(source, "Writing"):
        try:
            records = example_records.serialize(source.features, batch, names).to_pylist()
        except example_records.ChangedValueError as error:
            raise ElementSpecCompatibilityError(
                f"Client {ids[owners[error.row]]!r} cannot be written exactly. {error} "
                f"Cast it first. {_USE_SAVE}"
            ) from None
        yield owners, records


def _decoder_of(element_spec: Any) -> Any:
    """Returns the decoder of a spec, or raises `ElementSpecCompatibilityError`."""
    if not isinstance(element_spec, Mapping) or not all(
        isinstance(name, str) and isinstance(spec, tf.TensorSpec)
        for name, spec in element_spec.items()
    ):
        raise ElementSpecCompatibilityError(
            f"The element_spec must be a Mapping[str, tf.TensorSpec], and must not be nested, but "
            f"it is {element_spec}. Flatten it. {_USE_SAVE}"
        )
    for name, spec in element_spec.items():
        if spec.dtype.is_bool:
            raise UnsupportedFeatureError(
                f"The feature {name!r} has the unsupported dtype bool: use an integer. {_USE_SAVE}"
            )
    try:
        return _protos.example_decoder(element_spec)
    except InputError as error:
        raise UnsupportedFeatureError(f"{error} {_USE_SAVE}") from None


def _check_path(path: Any) -> str:
    """Returns the argument `database_filepath` as text."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"Expected str or a path, found {type(path).__name__}, as database_filepath."
        )
    return os.fsdecode(path)
