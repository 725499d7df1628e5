"""Clients in TFF's SQLite layout: serialized `tf.train.Example`s, a row each."""

from __future__ import annotations

import contextlib
import functools
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.backend import Backend
from tff_clientdata.clientdata.ids import IndexedIds, hash_arrays, tfdata
from tff_clientdata.clientdata.sql_queries import GraphQueries
from tff_clientdata.files.temporary import TemporaryFolder
from tff_clientdata.formats.tff_queries import CHANGED, Queries
from tff_clientdata.formats.tff_sqlite import MissingDatabaseError, Split
from tff_clientdata.store.decode import Run

_RECORD = store.Feature("string")


class SqlClientData(Backend):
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

    _is_static = True

    def __init__(
        self, database_filepath: str | os.PathLike[str], split_name: str | None = None
    ) -> None:
        path, self._copy = check_path(database_filepath), None
        if is_remote(path):
            if not tf.io.gfile.exists(path):
                raise MissingDatabaseError(f"No such file: {path}. Give the path of a database.")
            self._copy = TemporaryFolder()
            tf.io.gfile.copy(path, path := os.path.join(self._copy.path, "database"))
        self._split = Split(path, split_name)
        self._check_unchanged()
        self._own_ids = IndexedIds.of(self._split.client_ids())

    @property
    def element_type_structure(self) -> Any:
        return tf.TensorSpec([], tf.string)

    @functools.cached_property
    def _feature_tree(self) -> Any:
        return _RECORD

    @functools.cached_property
    def _version(self) -> tuple[int, int]:
        """That of the file when this process first saw it."""
        return _version_of(self._split.path)

    def _check_unchanged(self) -> None:
        if self._version != _version_of(self._split.path):
            raise InputError(f"{self._split.path}: {CHANGED}")

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with self._split.connect() as connection:
            self._check_unchanged()
            yield connection

    @functools.cached_property
    def _queries(self) -> Queries:
        self._check_unchanged()
        return Queries(self._split, self._own_ids.text())

    @functools.cached_property
    def _graph_queries(self) -> GraphQueries:
        return GraphQueries(self._queries)

    @property
    def _content_hash(self) -> int:
        sizes = self._sizes_at(np.arange(0, len(self._own_ids), len(self._own_ids) // 64 + 1))
        return seeds.derive(self._own_ids.identity, str(self._split.name), hash_arrays(sizes))

    @property
    def _known_total(self) -> int | None:
        return None  # Counting could scan the file, which `repr` must not do.

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        with self._connect() as connection:
            return self._queries.sizes(connection, positions)

    def _chunks(self, connection: sqlite3.Connection, position: int) -> Iterator[np.ndarray]:
        """Yields a client's records in one or more vectors of bounded size."""
        batches = self._split.batches(connection.execute(self._queries.records(position)))
        yield np.array([record for (record,) in next(batches, [])], object)
        for batch in batches:
            yield np.array([record for (record,) in batch], object)

    def _small_client(self, position: int) -> np.ndarray | None:
        """Returns a client's records, unless they are too many to hold at once."""
        with self._connect() as connection:
            chunks = self._chunks(connection, position)
            first = next(chunks)
            return first if next(chunks, None) is None else None

    def _arrays_at(self, position: int) -> Any:
        with self._connect() as connection:
            return np.concatenate(list(self._chunks(connection, position)))

    def _rows_at(self, positions: np.ndarray) -> Iterator[store.Rows]:
        with self._connect() as connection:
            for position in positions.tolist():
                for number, chunk in enumerate(self._chunks(connection, position)):
                    yield store.Rows(store.to_batch(_RECORD, chunk), [len(chunk)], number > 0)

    def _read(self, position: int) -> tf.data.Dataset:
        layout, records = self._record_layout, self._small_client(position)
        if records is not None:
            return tfdata.from_runs((_RECORD,), layout, [Run(records)], len(records))
        size = self._sizes_at(np.array([position]))[0]
        streamed = self._query(self._queries.records(position))
        streamed._file = self._copy  # Which lasts as long as this refers to it.
        return streamed.apply(tf.data.experimental.assert_cardinality(size))

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        self._check_unchanged()
        tfdata.keep_alive(position.graph, self._copy)
        client_id = self._own_ids.graph_text(position)
        return self._query(self._graph_queries.records(position, client_id))

    def _query(self, query: Any) -> tf.data.Dataset:
        return tf.data.experimental.SqlDataset("sqlite", self._split.uri, query, tf.string)

    @functools.cached_property
    def _record_layout(self) -> Any:
        return tfdata.layout_of(tfdata.spec_of(_RECORD))


def _version_of(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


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
