"""Queries that find a client's rows in TFF's SQLite layout, without a scan for each client."""

import itertools
import sqlite3

import numpy as np
import pyarrow as pa

from tff_clientdata.base.spans import offsets_of
from tff_clientdata.formats.tff_sqlite import RECORD, Split, quote

CHANGED = "The database changed after it was opened: open it again."
_SCAN_ROWS = 1 << 16
# What a query can cheaply see of a file. In those that `tff_sqlite.write` made, `user_version` is a
# checksum of all rows.
_STAMP = (
    "(SELECT user_version FROM pragma_user_version) || ' ' || "
    "(SELECT page_count FROM pragma_page_count) || ' ' || "
    f"ifnull((SELECT rowid || ' ' || hex(substr({RECORD}, -64)) FROM examples "
    "ORDER BY rowid DESC LIMIT 1), '')"
)


class Queries:
    """Finds a split's clients, by their positions in `ids`.

    It uses the file's best index. A file without one is scanned once, for each client's runs of
    adjacent rows. In the files that TFF writes, a client has one run.

    Attributes:
        parts: The query's text before the quoted id, before the runs, and after them.
        runs: `None` with an index. Otherwise three vectors: where each client's runs start in the
            other two, each run's first rowid, and its last.
    """

    runs: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def __init__(self, split: Split, ids: pa.Array) -> None:
        self._ids = ids
        with split.connect() as connection:
            (stamp,) = connection.execute(f"SELECT {_STAMP}").fetchone()
            # A graph outlives `Queries`, and cannot ask for a file's time. So each query starts
            # with this one, which has no rows, or fails if the file has changed.
            self._check = (
                f"SELECT {_failure('stamp')} FROM (SELECT {_STAMP} AS stamp) "
                f"WHERE stamp != {quote(stamp)} UNION ALL"
            )
            if index := _best_index(split, connection):
                self._use_index(split, index)
            else:
                self._use_scan(split, connection)

    def records(self, position: int) -> str:
        """Returns the query for a client's serialized examples, in rowid order."""
        head, middle, tail = self.parts
        runs = ""
        if self.runs:
            offsets, firsts, lasts = self.runs
            own = slice(*offsets[position : position + 2])
            runs = "".join(map(",({},{})".format, firsts[own].tolist(), lasts[own].tolist()))
        return head + quote(self._ids[position].as_py()) + middle + runs + tail

    def sizes(self, connection: sqlite3.Connection, positions: np.ndarray) -> np.ndarray:
        """Counts clients' rows. The file's own `num_examples` may be wrong, and is not used."""
        if self.runs:
            return self._sizes[positions]
        query, ids = f"SELECT count(*) FROM {self._rows}?", self._ids.take(positions).to_pylist()
        return np.array([connection.execute(query, [i]).fetchone()[0] for i in ids], np.int64)

    def _use_index(self, split: Split, index: str) -> None:
        name = index.replace('"', '""')
        self._rows = f'examples INDEXED BY "{name}" WHERE {split.condition} AND client_id = '
        # The inner query lets SQLite sort rowids, where it would otherwise sort the examples.
        rowids = f"{self._check} SELECT rowid FROM {self._rows}"
        head = f"SELECT {RECORD} FROM examples WHERE rowid IN ({rowids}"
        self.parts = head, "", ") ORDER BY rowid"

    def _use_scan(self, split: Split, connection: sqlite3.Connection) -> None:
        owners, firsts, lasts, lengths = _scan(split, self._ids, connection)
        order, count = owners.argsort(kind="stable"), len(self._ids)
        self.runs = offsets_of(np.bincount(owners, minlength=count)), firsts[order], lasts[order]
        self._sizes = np.bincount(owners, lengths, count).astype(np.int64)
        self.parts = (
            "SELECT iif(client_id = ",
            f" AND {split.condition}, {RECORD}, {_failure('client_id')}) FROM examples WHERE "
            f"rowid IN ({self._check} SELECT e.rowid "
            "FROM (VALUES (1,0)",  # An empty run: VALUES needs one.
            ") AS run CROSS JOIN examples AS e ON e.rowid BETWEEN run.column1 AND run.column2) "
            "ORDER BY rowid",
        )


def _failure(column: str) -> str:
    """Returns SQL that fails with `CHANGED`. It uses a column so that it is not run in advance."""
    # A bad JSON path is the one way for a SELECT to fail with a message of its own.
    return f"json_extract('{{}}', {quote(CHANGED)} || substr({column}, 1, 0))"


def _best_index(split: Split, connection: sqlite3.Connection) -> str | None:
    """Returns the name of the whole index that best matches a split's clients by exact text."""
    wanted = [["client_id"]]
    if split.name is not None:
        wanted[:0] = [["split_name", "client_id"], ["client_id", "split_name"]]
    names = connection.execute("SELECT name FROM pragma_index_list('examples') WHERE NOT partial")
    query = "SELECT iif(upper(coll) = 'BINARY', lower(name), NULL) FROM pragma_index_xinfo(?)"
    indexes = {
        name: [column for (column,) in connection.execute(query, [name])]
        for (name,) in names.fetchall()
    }
    for leading, (name, columns) in itertools.product(wanted, indexes.items()):
        if columns[: len(leading)] == leading:
            return name
    return None


def _scan(split: Split, ids: pa.Array, connection: sqlite3.Connection) -> np.ndarray:
    """Returns four vectors: each run's client, first rowid, last rowid and number of rows."""
    positions = dict(zip(ids.to_pylist(), itertools.count()))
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
