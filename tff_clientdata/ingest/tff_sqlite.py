"""Reads a split of a database in TFF's SQLite layout, in bulk."""

import os
from collections.abc import Iterator

import pyarrow as pa

from tff_clientdata.formats.tff_layout import RECORD, Split


def client_ids(path: str | os.PathLike[str], split_name: str | None) -> list[str]:
    """Returns a split's sorted ids, empty clients included. `None` merges all splits.

    Raises:
        FileNotFoundError: If there is no such file.
        DatabaseFormatError: If it does not have TFF's layout.
        InputError: If it has no such split.
    """
    return Split(path, split_name).client_ids()


def rows(
    path: str | os.PathLike[str], split_name: str | None
) -> Iterator[tuple[pa.Array, pa.Array]]:
    """Yields (ids, serialized examples) of the `client_ids`, in batches of bounded size.

    It is one pass over the file, in rowid order: a client's examples keep their order, but need
    not be adjacent. Ids are `large_string`, and examples `large_binary`.
    """
    split = Split(path, split_name)
    listed = set(split.client_ids())
    query = (
        f"SELECT client_id, {RECORD} FROM examples NOT INDEXED WHERE {split.condition} "
        "ORDER BY rowid"
    )
    with split.connect() as connection:
        for batch in split.batches(row for row in connection.execute(query) if row[0] in listed):
            ids, records = zip(*batch, strict=True)
            yield pa.array(ids, pa.large_string()), pa.array(records, pa.large_binary())
