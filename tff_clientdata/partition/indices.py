"""A partition that is written out in full."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.partition import checks
from tff_clientdata.partition.base import Assignment, Columns, Partitioner, as_json, named
from tff_clientdata.partition.dealing import runs


class Indices(Partitioner):
    """Gives each client the rows that are listed for it, in that order.

    It rebuilds a published partition. Rows that are not listed are left out.

    Args:
        rows: For each client's id, text or an integer, the numbers of its rows, counting from 0.
            No row may be listed twice.
    """

    def __init__(self, rows: Mapping[Any, Sequence[int] | np.ndarray]) -> None:
        if not isinstance(rows, Mapping) or not rows:
            raise arguments.refusal("rows", "a dict from each client's id to its rows", rows)
        self._ids = checks.client_ids("rows", rows)
        listed = [_row_numbers(key, own) for key, own in rows.items()]
        self._sizes, self._rows = np.array(list(map(len, listed))), np.concatenate(listed)
        self._rows.flags.writeable = False
        ordered = np.sort(self._rows)
        if len(twice := ordered[1:][ordered[1:] == ordered[:-1]]):
            first, second = (self._ids[i] for i in runs(self._sizes)[self._rows == twice[0]][:2])
            raise InputError(
                f"Row {twice[0]} is listed for client {first!r} and again for {second!r}, but a "
                "row can be used once. To repeat rows, repeat them in the table."
            )

    @property
    def row_order(self) -> np.ndarray:
        return self._rows

    def assign(self, num_rows: int, columns: Columns) -> Assignment:
        if (last := self._rows.max(initial=-1)) >= arguments.integer("num_rows", num_rows):
            raise InputError(
                f"Row {last} is listed, but the table has only {num_rows} rows, counting from 0. "
                "Pass the table that the partition was made for."
            )
        clients = np.full(num_rows, -1, np.int32)
        clients[self._rows] = runs(self._sizes)
        return named(self._ids, clients)

    def describe(self) -> dict[str, Any]:
        parts = {"client_ids": self._ids, "sizes": self._sizes, "rows": self._rows}
        return {**super().describe(), "parameters": {k: as_json(v) for k, v in parts.items()}}


def _row_numbers(key: Any, rows: Any) -> np.ndarray:
    array = np.asarray(rows)
    if array.ndim == 1 and (array.dtype.kind in "iu" or not len(array)):
        numbers = array.astype(np.int64)
        if (numbers >= 0).all():
            return numbers
    raise arguments.refusal(f"The rows of client {key!r}", "a list of integers from 0", rows)
