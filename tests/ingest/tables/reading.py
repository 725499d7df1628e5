"""Shorthands for the tests of tables."""

import collections

import numpy as np

import tff_clientdata as cd
from tff_clientdata.base import nested

SMALL = 1 << 16
"""The least memory limit, under which a file of some hundred kilobytes is many chunks."""


def plain(value):
    """Returns arrays as lists, with `None` for NaN and `str` for text."""
    if isinstance(value, cd.RaggedValue):
        value = value.to_list()
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return None if value != value else value


def contents(data):
    """Returns `{client: {feature: values}}`."""
    return {
        client: {nested.path_name(path): plain(v) for path, v in nested.items(data.arrays(client))}
        for client in data.client_ids
    }


def by_client(rows, key):
    """Returns what `contents` should give for rows that are dicts."""
    clients = collections.defaultdict(lambda: collections.defaultdict(list))
    for row in rows:
        own = clients[row.pop(key)]
        for name, value in row.items():
            own[name].append(value)
    return clients


def whole(source, **options):
    """Returns all of a table's columns as arrays, in the table's order."""
    data = cd.from_table(source, partitioner=cd.partition.IID(1), **options)
    return data.arrays("0")


def saved(folder, text, name="table.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path
