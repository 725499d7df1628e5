"""Finding a row of totals at a table's end. Its numbers must add up: a label is not enough."""

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables.headers import Row

LAST_ROWS = 3
"""How many of the last rows may hold totals, which notes often follow."""
_MEAN = "average|avg|mean"
_WORD = f"(sub)?totals?|sum|summe|gesamt|{_MEAN}"
_LABEL = rf"(?i)^\W*(\S+ ){{0,2}}({_WORD})(\W*|\s*\(.*\)|( \S+){{1,3}})$"
_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?$"
_ROUNDED = 1e-3
_ADORNMENTS = "[\\s\u00a0\u202f$€£¥₹%+]"


def refuse(
    source: str, last: pa.Table, count: int, read: Callable[[], Iterable[pa.RecordBatch]]
) -> None:
    """Raises if one of a table's last rows holds the sums or means of the rows above it.

    Args:
        source: What to call the table.
        last: Its last rows, as text.
        count: How many rows it has.
        read: Reads all of them again, which is done only for a row that may hold totals.
    """
    rows = list(zip(*(column[-LAST_ROWS:].to_pylist() for column in last.columns), strict=True))
    for back, row in enumerate(rows[::-1][: count - 1], 1):
        at, label = _label(row)
        if label:
            sign = f"starts with {label!r} and holds the sums or means of the rows above"
            tests = (
                _Sums(row, mark, read(), count - back, at).fit_label(label) for mark in _marks(last)
            )
        elif back == 1 and _is_large(rows) and not (len(last) == count and _is_no_sum(last)):
            gaps = any(
                not cell.strip() and not pc.any(pc.equal(column[:-1], "")).as_py()
                for cell, column in zip(row, last.columns, strict=True)
            )
            if len(last) < count and not gaps:
                continue
            sign = "looks like the sum of the others"
            tests = (_Sums(row, mark, read(), count - 1).beat_chance(gaps) for mark in _marks(last))
        else:
            continue
        if any(tests):
            which = "The last row" if back == 1 else f"Row {back} from the end"
            raise InputError(
                f"{which} of {source} {sign}, so it may hold totals. Pass skip_footer={back} to "
                "leave it out (and remove any others), or skip_footer=0 if it is data."
            )


def are_possible(last: Sequence[Row]) -> bool:
    """Tells, quickly, whether `refuse` might raise for a table that ends with these rows."""
    return any(_label(row)[1] for row in last) or _is_large(last)


class _Sums:
    """A row's numbers, beside what the first `count` rows of their columns add up to."""

    def __init__(
        self,
        row: Row,
        mark: str,
        batches: Iterable[pa.RecordBatch],
        count: int,
        labels: int | None = None,
    ) -> None:
        own = _numbers(pa.array(row), mark)
        places = np.flatnonzero(np.isfinite(own)).tolist()
        self._own = own[places]
        decimals = [len(re.sub(r"\D.*", "", row[at].partition(mark)[2])) for at in places]
        self._rounding = np.minimum(0.5 * 0.1 ** np.array(decimals), 0.05 * np.abs(self._own))
        # Totals may count every row, those that are no totals, or those since the last totals.
        self._every, self._plain, self._section = np.zeros((3, len(places)))
        self._count, self._nonzero, self._largest, self._fractions = np.zeros((4, len(places)))
        for batch in batches if places else ():
            batch, count = batch[:count], max(count - len(batch), 0)
            is_label = np.zeros(len(batch), bool)
            if labels is not None:
                is_label = np.asarray(pc.match_substring_regex(batch[labels], _LABEL))
            self._add(np.stack([_numbers(batch[at], mark) for at in places], 1), is_label)

    def _add(self, values: np.ndarray, is_label: np.ndarray) -> None:
        self._count += np.isfinite(values[~is_label]).sum(0)
        values = np.nan_to_num(values)
        self._every += values.sum(0)
        self._plain += values[~is_label].sum(0)
        since = np.flatnonzero(is_label).max(initial=-1) + 1
        self._section = self._section * (not since) + values[since:].sum(0)
        self._nonzero += (values != 0).sum(0)
        self._largest = np.maximum(self._largest, np.abs(values).max(0, initial=0))
        self._fractions += (values % 1 != 0).sum(0)

    def _equal(self, sums: np.ndarray) -> np.ndarray:
        """Allows for fractions that were rounded after they were added up."""
        return np.abs(self._own - sums) <= np.where(self._fractions, _ROUNDED, 1e-12) * np.abs(sums)

    def fit_label(self, label: str) -> bool:
        """Tells whether a third of the numbers are sums or means. Others may be ids or ratios."""
        fits = np.abs(self._own - self._plain / self._count.clip(1)) <= self._rounding
        fits &= bool(re.search(_MEAN, label.lower())) | (self._own % 1 != 0)  # Or a fraction.
        for sums in (self._every, self._plain, self._section):
            fits |= self._equal(sums) | (np.abs(self._own - sums) <= self._rounding)
        telling = self._nonzero > 0
        return 0 < 3 * fits[telling].sum() >= telling.sum()

    def beat_chance(self, has_gaps: bool) -> bool:
        """Tells whether an unlabelled row's numbers are all sums, too many to be so by chance."""
        telling = self._nonzero[(self._nonzero > 1) & (np.abs(self._own) > self._largest)]
        if not len(telling) or not self._equal(self._every).all():
            return False
        most = int(telling.max())
        return (most > 2 or has_gaps) and len(telling) + has_gaps + (most >= 20) > 1


def _label(row: Row) -> tuple[int, str]:
    """Returns the position of a row's first value, and that value if it is a label of totals."""
    at, cell = next((pair for pair in enumerate(row) if pair[1].strip()), (0, ""))
    return at, cell.strip() if re.match(_LABEL, cell) else ""


def _marks(rows: pa.Table) -> str:
    """Returns the decimal marks that the rows may use."""
    has_commas = (pc.any(pc.match_substring(column, ",")).as_py() for column in rows.columns)
    return ".," if any(has_commas) else "."


def _numbers(cells: pa.Array, mark: str) -> np.ndarray:
    """Returns what cells spell under a decimal mark, with NaN for those that are no numbers."""
    thousands = "," if mark == "." else r"\."
    text = pc.replace_substring_regex(cells, f"{_ADORNMENTS}|{thousands}", "")
    text = pc.replace_substring(text, ",", ".")
    numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)


def _is_large(last: Sequence[Row]) -> bool:
    """Tells whether each number of the last row is large enough to be a sum of those before."""
    if len(last) < LAST_ROWS or len(last[-1]) < 2:
        return False
    for column in zip(*last, strict=True):
        *before, total = map(_number, column)
        if total < sum(before) * 0.999 and min(before) >= 0:
            return False
    return True


def _is_no_sum(table: pa.Table) -> bool:
    """Tells, quickly, whether a column of plain numbers ends with one that is not their sum."""
    for column in table.columns:
        if math.isfinite(total := _number(column[-1].as_py())):
            with contextlib.suppress(pa.ArrowInvalid):
                own = pc.sum(column[:-1].cast(pa.float64())).as_py()
                return not math.isclose(total, own, rel_tol=_ROUNDED)
    return False


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan
