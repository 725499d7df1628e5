"""Queries that find a client's rows in TFF's SQLite layout, without a scan for each client.

Each query exists as text, for Python's SQLite, and as a string tensor, for TensorFlow's.
"""

from __future__ import annotations

import abc
import functools
import itertools
import sqlite3
from typing import Any

import numpy as np

from tff_clientdata.base.lazy import tf
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.clientdata.ids import Ids, tfdata
from tff_clientdata.formats.tff_layout import RECORD, Split, quote

CHANGED = "The database changed after it was opened: open it again."
_SCAN_ROWS = 1 << 16


class Queries(abc.ABC):
    """Finds the clients of a split, by position in `ids`."""

    def __init__(self, ids: Ids) -> None:
        self._ids = ids

    @abc.abstractmethod
    def records(self, position: int) -> str:
        """Returns the query for a client's serialized examples, in rowid order."""

    @abc.abstractmethod
    def graph_records(self, position: tf.Tensor) -> tf.Tensor:
        """Returns `records` of a position tensor."""

    @abc.abstractmethod
    def sizes(self, connection: sqlite3.Connection, positions: np.ndarray) -> np.ndarray:
        """Counts clients' rows. The file's own `num_examples` may be wrong, and is not used."""

    def _graph_id(self, position: tf.Tensor) -> tf.Tensor:
        """Returns `quote` of the id at a position tensor."""
        text = tf.strings.regex_replace(self._ids.graph_text(position), "'", "''")
        return tf.strings.join(
            ["'", tf.strings.regex_replace(text, r"\x00", quote("\0")[1:-1]), "'"]
        )


def for_split(split: Split, ids: Ids) -> Queries:
    """Returns queries that use the file's best index or, without one, the result of one scan."""
    wanted = [["client_id"]]
    if split.name is not None:
        wanted[:0] = [["split_name", "client_id"], ["client_id", "split_name"]]
    with split.connect() as connection:
        indexes = _indexes(connection)
        for leading in wanted:
            for name, columns in indexes.items():
                if columns[: len(leading)] == leading:
                    return _Indexed(split, ids, name)
        return _Scanned(split, ids, connection)


def _indexes(connection: sqlite3.Connection) -> dict[str, list[str | None]]:
    """Returns the columns of each whole index; `None` for one that cannot match exact text."""
    names = connection.execute("SELECT name FROM pragma_index_list('examples') WHERE NOT partial")
    columns = "SELECT iif(upper(coll) = 'BINARY', lower(name), NULL) FROM pragma_index_xinfo(?)"
    return {
        name: [column for (column,) in connection.execute(columns, [name])]
        for (name,) in names.fetchall()
    }


class _Indexed(Queries):
    def __init__(self, split: Split, ids: Ids, index: str) -> None:
        super().__init__(ids)
        name = index.replace('"', '""')
        self._rows = f'examples INDEXED BY "{name}" WHERE {split.condition} AND client_id = '
        # The inner query lets SQLite sort rowids, where it would otherwise sort the examples.
        self._head = f"SELECT {RECORD} FROM examples WHERE rowid IN (SELECT rowid FROM {self._rows}"
        self._tail = ") ORDER BY rowid"

    def records(self, position: int) -> str:
        return self._head + quote(self._ids.at(position)) + self._tail

    def graph_records(self, position: tf.Tensor) -> tf.Tensor:
        return tf.strings.join([self._head, self._graph_id(position), self._tail])

    def sizes(self, connection: sqlite3.Connection, positions: np.ndarray) -> np.ndarray:
        query, ids = f"SELECT count(*) FROM {self._rows}?", self._ids.take(positions)
        return np.array([connection.execute(query, [i]).fetchone()[0] for i in ids], np.int64)


class _Scanned(Queries):
    """Keeps each client's runs of adjacent rows: one run a client, in the files that TFF writes."""

    def __init__(self, split: Split, ids: Ids, connection: sqlite3.Connection) -> None:
        super().__init__(ids)
        owners, firsts, lasts, lengths = _scan(split, ids, connection)
        order = owners.argsort(kind="stable")
        self._firsts, self._lasts = firsts[order], lasts[order]
        self._offsets = offsets_of(np.bincount(owners, minlength=len(ids)))
        self._sizes = np.bincount(owners, lengths, len(ids)).astype(np.int64)
        # A graph outlives this scan, and rowids mean nothing in a file that was replaced since. A
        # bad JSON path is the one way for a SELECT to fail with a message of its own.
        end = "(SELECT ifnull(max(rowid), 0) FROM examples)"
        (last,) = connection.execute(f"SELECT {end}").fetchone()
        fail = f"json_extract('{{}}', {quote(CHANGED)} || substr(client_id, 1, 0))"
        self._parts = (
            "SELECT iif(client_id = ",
            f" AND {split.condition} AND {end} = {last}, {RECORD}, {fail}) FROM examples WHERE "
            "rowid IN (SELECT e.rowid FROM (VALUES (1,0)",  # An empty run: VALUES needs one.
            ") AS run CROSS JOIN examples AS e ON e.rowid BETWEEN run.column1 AND run.column2) "
            "ORDER BY rowid",
        )

    def records(self, position: int) -> str:
        own = slice(*self._offsets[position : position + 2])
        runs = map(",({},{})".format, self._firsts[own].tolist(), self._lasts[own].tolist())
        head, middle, tail = self._parts
        return "".join([head, quote(self._ids.at(position)), middle, *runs, tail])

    @functools.cached_property
    def _graph(self) -> list[Any]:
        return list(map(tfdata.GraphArray, (self._offsets, self._firsts, self._lasts)))

    def graph_records(self, position: tf.Tensor) -> tf.Tensor:
        offsets, *ends = self._graph
        start, stop = tf.unstack(offsets.window(position, 2), 2)
        firsts, lasts = (tf.strings.as_string(end.window(start, stop - start)) for end in ends)
        runs = tf.strings.reduce_join(tf.strings.join([",(", firsts, ",", lasts, ")"]), 0)
        head, middle, tail = self._parts
        return tf.strings.join([head, self._graph_id(position), middle, runs, tail])

    def sizes(self, connection: sqlite3.Connection, positions: np.ndarray) -> np.ndarray:
        return self._sizes[positions]


def _scan(split: Split, ids: Ids, connection: sqlite3.Connection) -> np.ndarray:
    """Returns four vectors: each run's client, first rowid, last rowid and number of rows."""
    positions = dict(zip(ids.take(), itertools.count()))
    cursor = connection.execute(
        f"SELECT rowid, iif({split.condition}, client_id, NULL) FROM examples NOT INDEXED "
        "ORDER BY rowid"
    )
    found = [np.empty((4, 0), np.int64)]
    while rows := cursor.fetchmany(_SCAN_ROWS):
        rowids = np.array([row[0] for row in rows])
        owners = np.array([positions.get(row[1], -1) for row in rows])
        starts = np.flatnonzero(np.diff(owners, prepend=-2))
        stops = np.append(starts[1:], len(rows))
        runs = np.stack([owners[starts], rowids[starts], rowids[stops - 1], stops - starts])
        found.append(runs[:, runs[0] >= 0])
    return np.concatenate(found, axis=1)
