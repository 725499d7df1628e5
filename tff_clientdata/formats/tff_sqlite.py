"""TFF's SQLite layout: reading one split of a file, and writing a file."""

import contextlib
import os
import pathlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from tff_clientdata.base.errors import DatabaseFormatError, InputError, MissingFileError

_COLUMNS = {
    "examples": {"split_name": "TEXT", "client_id": "TEXT", "serialized_example_proto": "BLOB"},
    "client_metadata": {"client_id": "TEXT", "split_name": "TEXT", "num_examples": "INTEGER"},
}
_INDEXES = {
    "idx_examples_client_id_split": "examples (client_id, split_name)",
    "idx_metadata_client_id": "client_metadata (client_id)",
}
RECORD = "CAST(serialized_example_proto AS BLOB)"
"""The SQL for an example's bytes."""

JOURNALS = ("-wal", "-journal")
"""Suffixes of the files in which SQLite keeps changes that the database does not hold yet."""

_BATCH_BYTES = 32 << 20
_BATCH_ROWS = 1 << 16


class MissingDatabaseError(MissingFileError, DatabaseFormatError):
    """A database that does not exist, which TFF reports as one without tables."""


class UnreadableDatabaseError(DatabaseFormatError, sqlite3.DatabaseError):
    """A file that SQLite cannot read."""


def quote(text: str) -> str:
    """Returns the SQL for a text value."""
    return "'" + text.replace("'", "''").replace("\0", "'||char(0)||'") + "'"


def read_only_uri(path: str) -> str:
    """Returns what opens any SQLite file without writing to it, or next to it."""
    path = os.path.realpath(path)
    # Merely read-only, SQLite makes two files next to a database that is in WAL mode.
    settled = not any(os.path.exists(path + suffix) for suffix in JOURNALS)
    return f"{pathlib.Path(path).as_uri()}?mode=ro{'&immutable=1' if settled else ''}"


class Split:
    """One split of a database or, for the name `None`, all of them together.

    It holds no connection, so that threads, forks and pickles can share it.

    Attributes:
        path: The file's absolute path.
        name: The split's name.
        condition: The SQL that is true of the split's rows, in either table.
    """

    def __init__(self, path: str | os.PathLike[str], name: str | None) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"Expected str or None, found {type(name).__name__}, as split_name.")
        self.path, self.name = os.path.realpath(os.fsdecode(path)), name
        self.condition = "1" if name is None else f"split_name = {quote(name)}"
        with self.connect() as connection:
            self._check_layout(connection)

    @property
    def uri(self) -> str:
        """What opens the file, for reading only."""
        return read_only_uri(self.path)

    @contextlib.contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        """Opens the file, and names it in SQLite's errors."""
        if not os.path.isfile(self.path):
            raise MissingDatabaseError(f"No such file: {self.path}. Give the path of a database.")
        try:
            connection = sqlite3.connect(self.uri, uri=True, check_same_thread=False)
            with contextlib.closing(connection):
                yield connection
        except sqlite3.DatabaseError as error:
            raise UnreadableDatabaseError(
                f"{self.path} cannot be read as a database in TFF's layout: {error}. If it is "
                "compressed, unpack it; if it was cut short, fetch it again."
            ) from error

    def _check_layout(self, connection: sqlite3.Connection) -> None:
        for table, columns in _COLUMNS.items():
            found = {row[1].lower() for row in connection.execute(f"PRAGMA table_info({table})")}
            if not found:
                raise DatabaseFormatError(
                    f"The database {self.path} does not have the required table `{table}`."
                )
            if missing := sorted(columns.keys() - found - {"num_examples"}):
                raise DatabaseFormatError(
                    f"The table `{table}` of {self.path} is missing columns {missing}."
                )
        try:
            first = connection.execute("SELECT rowid FROM examples LIMIT 1").fetchone()
        except sqlite3.OperationalError:
            first = (None,)
        if first == (None,):
            raise DatabaseFormatError(
                f"`examples` in {self.path} has no rowid, which gives examples their order. Copy "
                "it to an ordinary table."
            )

    def client_ids(self) -> list[str]:
        """Returns the sorted ids that `client_metadata` lists, empty clients included."""
        with self.connect() as connection:
            query = f"SELECT client_id FROM client_metadata WHERE {self.condition}"
            ids = {client_id for (client_id,) in connection.execute(query)}
            if not ids:
                names = connection.execute("SELECT DISTINCT split_name FROM client_metadata")
                raise InputError(
                    f"{self.path} has no clients with split_name={self.name!r}. Its splits are "
                    f"{sorted(str(name) for (name,) in names)}."
                )
        for client_id in ids:
            if not isinstance(client_id, str):
                raise DatabaseFormatError(
                    f"{self.path} has the client id {client_id!r}, but ids must be stored as TEXT."
                )
        return sorted(ids)

    def rows(self) -> Iterator[tuple[pa.Array, pa.Array]]:
        """Yields (ids, serialized examples) of the `client_ids`, in batches of bounded size.

        It is one pass over the file, in rowid order: a client's examples keep their order, but need
        not be adjacent. Ids are `large_string`, and examples `large_binary`.
        """
        listed = set(self.client_ids())
        query = (
            f"SELECT client_id, {RECORD} FROM examples NOT INDEXED WHERE {self.condition} "
            "ORDER BY rowid"
        )
        with self.connect() as connection:
            for batch in self.batches(row for row in connection.execute(query) if row[0] in listed):
                ids, records = zip(*batch, strict=True)
                yield pa.array(ids, pa.large_string()), pa.array(records, pa.large_binary())

    def batches(self, rows: Iterator[Any]) -> Iterator[list[Any]]:
        """Groups rows, each of which ends with a `RECORD`, into lists of bounded size."""
        batch: list[Any] = []
        size = 0
        for row in rows:
            if row[-1] is None:
                raise DatabaseFormatError(f"{self.path} has a NULL in place of an example.")
            if size >= _BATCH_BYTES or len(batch) == _BATCH_ROWS:
                yield batch
                batch, size = [], 0
            batch.append(row)
            size += len(row[-1])
        if batch:
            yield batch


def write(
    path: str,
    ids: Sequence[str],
    splits: Sequence[str],
    examples: Iterable[tuple[np.ndarray, Sequence[bytes]]],
) -> None:
    """Writes a new, indexed database. If this fails, the caller must discard the file.

    Args:
        path: A local file that does not exist yet.
        ids: The clients.
        splits: Each client's split.
        examples: Batches of serialized examples, each after its rows' positions in `ids`.
    """
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN")
        for table, columns in _COLUMNS.items():
            declared = ", ".join(f"{name} {kind} NOT NULL" for name, kind in columns.items())
            connection.execute(f"CREATE TABLE {table} ({declared})")
        sizes = np.zeros(len(ids), np.int64)
        checksum = xxhash.xxh3_64()
        for owners, records in examples:
            rows = zip(owners.tolist(), records, strict=True)
            connection.executemany(
                "INSERT INTO examples VALUES (?, ?, ?)",
                ((splits[owner], ids[owner], record) for owner, record in rows),
            )
            np.add.at(sizes, owners, 1)
            for record in records:
                checksum.update(record)
        checksum.update(repr((ids, splits, sizes.tolist())).encode())
        # By this a graph tells the file from another that has replaced it.
        connection.execute(f"PRAGMA user_version = {checksum.intdigest() >> 33}")
        connection.executemany(
            "INSERT INTO client_metadata VALUES (?, ?, ?)",
            zip(ids, splits, sizes.tolist(), strict=True),
        )
        for name, indexed in _INDEXES.items():
            connection.execute(f"CREATE INDEX {name} ON {indexed}")
