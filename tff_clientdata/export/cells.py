"""A table as the cells of a CSV file: one value each, and none that a spreadsheet would run."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from absl import logging

from tff_clientdata.base import limits
from tff_clientdata.base.errors import InputError

# Text that already looks escaped is escaped again, so that no two values become one.
_FORMULA = r"^'*(?:[\t\r\n]|[\s\p{Z}]*[-+=@\x{ff0d}\x{ff0b}\x{ff1d}\x{ff20}])"
_NUMBER = r"^[-+]\d+(?:\.\d+)?$"


class FormulaGuard:
    """Puts `'` before text that a spreadsheet would run, and counts the cells that it changed."""

    def __init__(self) -> None:
        self._count, self._example = 0, ""

    def escaped(self, text: pa.Array) -> pa.Array:
        """Returns the text with its formulas escaped."""
        risky = pc.match_substring_regex(text, _FORMULA)
        if risky.true_count:
            risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
        if not risky.true_count:
            return text
        self._count += risky.true_count
        self._example = self._example or text.filter(risky)[0].as_py()[:80]
        return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)

    def report(self) -> None:
        """Tells the user if any cell was changed."""
        if self._count:
            logging.warning(
                "Changed %d cells, such as %r: each got a ' in front, so that a spreadsheet does "
                "not run it as a formula, and reads back with it. To keep them exact, pass "
                "escape_formulas=False or use to_parquet.",
                self._count,
                self._example,
            )


def of(batch: pa.RecordBatch, guard: FormulaGuard | None) -> pa.RecordBatch:
    """Returns a batch of `natural` columns with a column per value."""
    columns: dict[str, pa.Array] = {}
    for feature, column in zip(batch.schema.names, batch.columns, strict=True):
        for name, cells in _spread(feature, column):
            if name in columns or len(columns) > limits.MAX_FEATURES:
                raise _unfit(feature, "needs too many columns, or another feature's name")
            is_text = cells.type == pa.large_string()
            columns[name] = guard.escaped(cells) if guard and is_text else cells
    return pa.record_batch(columns)


def _spread(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_fixed_size_list(column.type):
        size, values = column.type.list_size, column.flatten()
        for index in range(size):
            yield from _spread(f"{name}/{index}", values.take(np.arange(index, len(values), size)))
    elif pa.types.is_nested(column.type):
        raise _unfit(name, "is an image, is complex, or varies in shape")
    elif column.type == pa.large_binary():
        try:
            yield name, column.cast(pa.large_string())
        except pa.ArrowInvalid:
            raise _unfit(name, "holds bytes that are not UTF-8 text") from None
    else:
        yield name, column


def _unfit(name: str, problem: str) -> InputError:
    return InputError(
        f"A CSV file cannot hold the feature {name!r}, which {problem}. Leave it out with select, "
        "or use to_parquet."
    )
