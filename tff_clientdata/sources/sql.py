"""Clients in TFF's SQLite layout: serialized `tf.train.Example`s, a row each."""

from __future__ import annotations

import contextlib
import functools
import os
import sqlite3
from collections.abc import Iterator

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.files.temporary import TemporaryFolder
from tff_clientdata.formats.tff_queries import CHANGED, Queries
from tff_clientdata.formats.tff_sqlite import Split
from tff_clientdata.sources.clientwise import ClientwiseSource
from tff_clientdata.sources.ids import IndexedIds, hash_arrays
from tff_clientdata.store import Block
from tff_clientdata.store.values import objects


class SqlSource(ClientwiseSource):
    """A split of a database. `copy` is the temporary folder that holds the file, if one does."""

    features = store.Feature("string")

    def __init__(self, split: Split, copy: TemporaryFolder | None = None) -> None:
        self.split, self.copy = split, copy
        self.check_unchanged()
        self.ids = IndexedIds.of(split.client_ids())

    @functools.cached_property
    def _version(self) -> tuple[int, int]:
        """The file's size and time when this process first saw it."""
        return _version_of(self.split.path)

    def check_unchanged(self) -> None:
        """Raises `InputError` if the file has changed since it was opened."""
        if self._version != _version_of(self.split.path):
            raise InputError(f"{self.split.path}: {CHANGED}")

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with self.split.connect() as connection:
            self.check_unchanged()
            yield connection

    @functools.cached_property
    def queries(self) -> Queries:
        """What finds each client's rows."""
        self.check_unchanged()
        return Queries(self.split, self.ids.text())

    @functools.cached_property
    def row_bytes(self) -> int:  # type: ignore[override]
        with self._connect() as connection:
            (rows,) = connection.execute("SELECT ifnull(max(rowid), 1) FROM examples").fetchone()
        return self._version[0] // max(rows, 1) + 1

    @property
    def identity(self) -> int:
        sizes = self.sizes(np.arange(0, len(self), len(self) // 64 + 1))
        return seeds.derive(self.ids.identity, str(self.split.name), hash_arrays(sizes))

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        with self._connect() as connection:
            return self.queries.sizes(connection, positions)

    def records(self, position: int, start: int = 0, count: int = -1) -> Iterator[np.ndarray]:
        """Yields `count` of a client's records from `start`, or all, in vectors of bounded size."""
        with self._connect() as connection:
            query = f"{self.queries.records(position)} LIMIT {count} OFFSET {start}"
            for batch in self.split.batches(connection.execute(query)):
                yield objects(record for (record,) in batch)

    def read(self, position: int) -> Block:
        return self.read_range(position, 0, -1)[0]

    def read_range(self, position: int, start: int, stop: int) -> tuple[Block, int]:
        records = np.concatenate([objects(()), *self.records(position, start, stop - start)])
        return Block.of_batch([self.features], store.to_batch(self.features, records)), start


def _version_of(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns
