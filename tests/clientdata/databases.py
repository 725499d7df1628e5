"""Databases in TFF's layout, written without this library."""

import contextlib
import sqlite3

SCHEMA = """
CREATE TABLE examples (split_name TEXT, client_id TEXT, serialized_example_proto BLOB);
CREATE TABLE client_metadata (client_id TEXT, split_name TEXT, num_examples INTEGER);
"""


def run(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def database(path, rows, empty=(), script=""):
    """Writes (split, id, record) rows and empty (split, id) clients, all with wrong sizes."""
    run(path, SCHEMA)
    listed = dict.fromkeys([*(row[:2] for row in rows), *empty])
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.executemany("INSERT INTO examples VALUES (?, ?, ?)", rows)
        connection.executemany(
            "INSERT INTO client_metadata VALUES (?, ?, 999)", [k[::-1] for k in listed]
        )
    return run(path, script)
