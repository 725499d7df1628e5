"""Counting distinct values in Arrow, in memory that grows with how many there are."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

_LEAST_PENDING = 1 << 16


def summed(tables: Iterable[pa.Table]) -> pa.Table:
    """Returns one row for each distinct row of the tables, with the sum of its `count`."""
    table = pa.concat_tables(tables)
    keys = table.column_names[:-1]
    found = table.group_by(keys, use_threads=False).aggregate([("count", "sum")])
    return found.select([*keys, "count_sum"]).rename_columns(table.column_names)


def counted(values: pa.Array, owners: np.ndarray | None = None) -> pa.Table:
    """Returns each `value`, or each pair of a `client` and a `value`, and last its `count`."""
    if owners is None:
        found = values.value_counts()
        return pa.table({"value": found.field("values"), "count": found.field("counts")})
    ones = np.ones(len(values), np.int64)
    return summed([pa.table({"client": owners, "value": values, "count": ones})])


class Tally:
    """Adds up tables from `counted`. Each row is merged a constant number of times on average."""

    def __init__(self) -> None:
        self._tables: list[pa.Table] = []
        self._pending = 0

    def add(self, table: pa.Table) -> None:
        """Adds some counts."""
        if len(table):
            self._tables.append(table)
            self._pending += len(table)
            if self._pending > max(_LEAST_PENDING, 2 * len(self._tables[0])):
                self.total()

    def total(self) -> pa.Table | None:
        """Returns all counts so far, or `None` if there are none."""
        if len(self._tables) > 1:
            self._tables, self._pending = [summed(self._tables)], 0
        return self._tables[0] if self._tables else None
