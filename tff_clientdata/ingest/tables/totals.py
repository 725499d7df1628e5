"""A row of totals at the end of a table, told by its label or by its sums."""

import math
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import cells
from tff_clientdata.ingest.tables.headers import Row

LAST_ROWS = 3
"""How many of the last rows may hold totals, which notes often follow."""
_LABEL = re.compile(r"(?i)\W*((grand |sub)?totals?|sum|summe|gesamt|average|mean)(\W*|\s*\(.*\))")


def refuse(source: str, rows: pa.Table, is_whole: bool) -> None:
    """Raises if a table's last rows, or all of them if `is_whole`, seem to end in totals."""
    if rows.num_columns < 2:
        return
    last = list(zip(*(column[-LAST_ROWS:].to_pylist() for column in rows.columns), strict=True))
    for count, row in enumerate(last[::-1][: len(rows) - 1], 1):
        at, label = _first_value(row)
        if _LABEL.fullmatch(label.strip()) and (
            "subtotal" in label.lower() or pc.index(rows[at], label).as_py() == len(rows) - count
        ):
            sign = f"starts with {label.strip()!r}"
        elif count == 1 and _is_large(last) and _is_sum(row, rows[:-1], is_whole):
            sign = "looks like the sum of the others"
        else:
            continue
        which = "The last row" if count == 1 else f"Row {count} from the end"
        raise InputError(
            f"{which} of {source} {sign}, so it may hold totals. Pass skip_footer={count} to "
            "leave it out (and remove any others), or skip_footer=0 if it is data."
        )


def are_possible(last: Sequence[Row]) -> bool:
    """Tells, quickly, whether `refuse` might raise for a table that ends with these rows."""
    return any(_LABEL.fullmatch(_first_value(row)[1].strip()) for row in last) or _is_large(last)


def _first_value(row: Row) -> tuple[int, str]:
    return next((pair for pair in enumerate(row) if pair[1].strip()), (0, ""))


def _number(cell: str) -> float:
    """Returns what a cell spells, with either decimal mark, or NaN."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _is_large(last: Sequence[Row]) -> bool:
    """Tells whether each number of the last row is large enough to be a sum of those before."""
    if len(last) < LAST_ROWS:
        return False
    for column in zip(*last, strict=True):
        *before, total = map(_number, column)
        if total < sum(before) * 0.999 and min(before) >= 0:
            return False
    return True


def _is_sum(row: Row, above: pa.Table, is_whole: bool) -> bool:
    """Tells whether a row's numbers are the columns' sums, by more signs than chance would give.

    If the rows above are only the last ones, it is enough to pass their sum.
    """
    sums = gaps = most = 0
    for cell, column in zip(row, above.columns, strict=True):
        if not cell.strip():
            gaps += not pc.any(pc.equal(column, "")).as_py()
        elif math.isfinite(total := _number(cell)):
            if not is_whole and all(map(str.strip, row)):
                return False
            try:
                text = pc.replace_substring(column, ",", ".").combine_chunks()
                values = cells.Cells(None).tidy(text).cast(pa.float64()).drop_null().to_numpy()
            except pa.ArrowInvalid:
                return False
            own, count = sum(values.tolist()), int((values != 0).sum())
            rounding = 0 if (values == values.round()).all() else 1e-3
            if not (math.isclose(total, own, rel_tol=rounding) or (not is_whole and total > own)):
                return False
            if count > 1 and abs(total) > abs(values).max():
                sums, most = sums + 1, max(most, count)
    return sums > 0 and (most > 2 or gaps > 0) and sums + bool(gaps) + (most >= 20) > 1
