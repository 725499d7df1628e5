"""Clients in TFF's SQLite layout: serialized `tf.train.Example`s, a row each."""

from __future__ import annotations

import collections
import os
from collections.abc import Mapping
from typing import Any

from tff_clientdata.base import lazy
from tff_clientdata.base.errors import ElementSpecCompatibilityError, InputError
from tff_clientdata.base.lazy import tf, tfdata
from tff_clientdata.clientdata.base import ClientData, ClientDataView
from tff_clientdata.files.temporary import TemporaryFolder
from tff_clientdata.formats.tff_sqlite import MissingDatabaseError, Split
from tff_clientdata.sources.sql import SqlSource

_protos = lazy.module("tff_clientdata.protos")

USE_SAVE = "Or use ClientData.save(path), whose store holds any element exactly."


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
        path, copy = check_path(database_filepath), None
        if is_remote(path):
            if not tf.io.gfile.exists(path):
                raise MissingDatabaseError(f"No such file: {path}. Give the path of a database.")
            copy = TemporaryFolder()
            tf.io.gfile.copy(path, path := os.path.join(copy.path, "database"))
        super().__init__(SqlSource(Split(path, split_name), copy))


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
    decoder = decoder_of(element_spec)
    records = SqlClientData(database_filepath, split_name)
    if all(spec.shape.is_fully_defined() for spec in element_spec.values()):
        spec = collections.OrderedDict(
            (name, tf.TensorSpec(own.shape, own.dtype)) for name, own in element_spec.items()
        )
        return ClientDataView(tfdata.ParsedRecords(records._own_source, spec, decoder_of(spec)))
    return records.preprocess(decoder)


def decoder_of(element_spec: Any) -> Any:
    """Returns the decoder of a spec, or raises `ElementSpecCompatibilityError`."""
    if not isinstance(element_spec, Mapping) or not all(
        isinstance(name, str) and isinstance(spec, tf.TensorSpec)
        for name, spec in element_spec.items()
    ):
        raise ElementSpecCompatibilityError(
            f"The element_spec must be a Mapping[str, tf.TensorSpec], and must not be nested, but "
            f"it is {element_spec}. Flatten it. {USE_SAVE}"
        )
    for name, spec in element_spec.items():
        if spec.dtype.is_bool:
            raise UnsupportedFeatureError(
                f"The feature {name!r} has the unsupported dtype bool: use an integer. {USE_SAVE}"
            )
    try:
        return _protos.example_decoder(element_spec)
    except InputError as error:
        raise UnsupportedFeatureError(f"{error} {USE_SAVE}") from None


def check_path(path: Any) -> str:
    """Returns the argument `database_filepath` as text."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"Expected str or a path, found {type(path).__name__}, as database_filepath."
        )
    return os.fsdecode(path)


def is_remote(path: str) -> bool:
    """Tells whether a path is a URL, which only `tf.io.gfile` can open."""
    return "://" in path
