"""How many bytes rows take, so that memory stays bounded however unequal the rows are."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

COLUMN_OVERHEAD = 512
"""What Arrow's own objects take for one column of one batch, whatever its length."""


class Weights:
    """The sizes of the rows of a batch in the store's layout, read from its offsets.

    Attributes:
        width: The bytes that every row has.
    """

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._varying: list[pa.Array] = []
        self.width = 0
        for column in batch.columns:
            if (width := _fixed_width(column.type)) is None:
                self._varying.append(column)
            else:
                self.width += width

    @property
    def is_fixed(self) -> bool:
        """Whether `width` is all that a row has."""
        return not self._varying

    def starts(self, rows: np.ndarray) -> np.ndarray:
        """Returns where rows start, in bytes from some origin. The batch's length is a row too."""
        rows = rows.astype(np.int64, copy=False)
        starts = rows * self.width
        for column in self._varying:
            starts += _starts(column, rows)
        return starts

    def between(self, start: int, stop: int) -> int:
        """Returns the bytes of a range of rows."""
        if self.is_fixed:
            return (stop - start) * self.width
        first, last = self.starts(np.array([start, stop])).tolist()
        return last - first

    def spans(
        self, start: int, stop: int, budget: int, extra: int = 0
    ) -> Iterator[tuple[int, int]]:
        """Cuts a range of rows, each `extra` bytes heavier, into single rows or spans in budget."""
        size = self.between(start, stop) + extra * (stop - start)
        if size <= budget or stop - start == 1:
            yield start, stop
        else:
            step = max(1, (stop - start) * budget // size)
            for at in range(start, stop, step):
                yield from self.spans(at, min(at + step, stop), budget, extra)


def _fixed_width(kind: pa.DataType) -> int | None:
    if pa.types.is_fixed_size_list(kind):
        width = _fixed_width(kind.value_type)
        return None if width is None else width * kind.list_size
    return kind.byte_width if pa.types.is_primitive(kind) else None


def _starts(column: pa.Array, rows: np.ndarray) -> np.ndarray:
    kind = column.type
    width = _fixed_width(kind) if len(column) else 0
    if width is not None:
        return rows * width
    if pa.types.is_struct(kind):
        return sum((_starts(child, rows) for child in column.flatten()), np.zeros_like(rows))
    if pa.types.is_fixed_size_list(kind):
        return _starts(column.values, (rows + column.offset) * kind.list_size)
    items = np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, column.offset * 8)[rows]
    return rows * 8 + (_starts(column.values, items) if pa.types.is_large_list(kind) else items)
