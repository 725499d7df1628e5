"""Whether a row of cells holds names or data, told from the rows below it."""

import itertools
import re
from collections.abc import Sequence

from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import cells
from tff_clientdata.ingest.tables.options import Options, folded

MISSING = frozenset(cells.MISSING) - {"Na", "nA"}  # As names, these are sodium and a unit.
Row = Sequence[str]


def kind(cell: str, options: Options) -> str | None:
    """Returns `"number"`, `"bool"`, `"date"` or `"word"`, or `None` if the cell is missing."""
    return None if cell in MISSING or cell in (options.missing or ()) else cells.kind(cell)


def is_named(row: Row, options: Options) -> bool:
    """Tells whether a row holds the names that the caller used."""
    if options.column_names is not None:
        return list(map(folded, filter(None, row))) == list(map(folded, options.column_names))
    return any(options.expects(cell) and not cells.is_typed(cell) for cell in row)


def typed_columns(rows: Sequence[Row], options: Options) -> set[int]:
    """Returns the positions of the columns whose first values are mostly not words."""
    found = set()
    for at, column in enumerate(itertools.zip_longest(*rows, fillvalue="")):
        head = list(itertools.islice(filter(None, (kind(cell, options) for cell in column)), 5))
        if head.count("word") * 2 < len(head):
            found.add(at)
    return found


def against(row: Row, body: Sequence[Row], options: Options) -> tuple[int, int]:
    """Counts the signs that a row is a header, and the signs that it is data.

    They are its words, and its numbers, booleans and dates, that stand above columns of such types.
    """
    kinds = {at: found for at, cell in enumerate(row) if (found := kind(cell, options))}
    if "word" not in kinds.values():
        return 0, len(kinds)
    above = [kinds[at] for at in typed_columns(body, options) & kinds.keys()]
    return above.count("word"), len(above) - above.count("word")


def could_be_data(header: Row, body: Sequence[Row], options: Options) -> bool:
    """Tells whether a row of data might equal a header: one of few words, none above numbers."""
    words = sum(kind(cell, options) == "word" for cell in header)
    return words < 3 and not against(header, [row for row in body if row != header], options)[0]


def is_header(source: str, top: Row, body: Sequence[Row], options: Options) -> bool:
    """Tells whether the table's first row holds names, and raises if it may be either."""
    if is_named(top, options):
        return True
    words, typed = against(top, body, options)
    if options.column_names is not None:
        pairs = zip(top, options.column_names, strict=False)
        has_own_name = any(len(name) > 1 and cell == name for cell, name in pairs)
        if not (words or (has_own_name and typed)) or (words > 1 and not typed):
            return words > 0
    elif words > typed or (words and _counts_up(top)) or _is_indexed(top, body):
        return True
    elif not words and any(map(cells.is_typed, top)):
        is_unnamed = all(top) and any(re.fullmatch(r"column\d+", n) for n in options.expected)
        if is_unnamed or not _may_be_numbered(top, body, options):
            return False
    elif not words and not _recurs(top, body):  # No word stands above a typed column.
        numbers = typed_columns(body, options)
        if not numbers or (numbers == {0} and not top[0]):  # As pandas writes its index.
            return True
    raise InputError(
        f"The first row of {source}, {list(top[:8])}, may be names or data. Pass header=True or "
        "header=False."
    )


def _is_indexed(top: Row, body: Sequence[Row]) -> bool:
    """Tells whether the rows count from 0 below an empty corner, as pandas writes them."""
    return not top[0] and bool(body) and all(row[0] == str(at) for at, row in enumerate(body))


def _recurs(top: Row, body: Sequence[Row]) -> bool:
    """Tells whether a cell comes again in its column, as a name would not."""
    pairs = (pair for row in body if row != top for pair in zip(top, row, strict=False))
    return any(name and name == cell for name, cell in pairs)


def _counts_up(row: Row) -> bool:
    """Tells whether a row's numbers are like the names 0, 1, 2 or 2023, 2024."""
    numbers = _integers([cell for cell in row if cells.is_typed(cell)])
    if len(numbers) < 2 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return False
    return len(numbers) > 2 or numbers[0] == 0 or 1900 <= numbers[0] <= 2100


def _integers(row: Row) -> list[int]:
    """Returns the cells as numbers if all are small integers, and otherwise none."""
    return list(map(int, row)) if all(c.isdecimal() and len(c) < 9 for c in row) else []


def _is_ordered(numbers: Row) -> bool:
    """Tells whether numbers only rise or only fall."""
    try:
        steps = [float(b) - float(a) for a, b in itertools.pairwise(numbers)]
    except ValueError:
        return False
    return all(step > 0 for step in steps) or all(step < 0 for step in steps)


def _may_be_numbered(top: Row, body: Sequence[Row], options: Options) -> bool:
    """Tells whether a row with no word above numbers may yet be names, as in `name,10,20`."""
    body = [row for row in body if len(row) >= len(top)]
    if _counts_up(top) and not (body and _counts_up(body[0])):
        return True
    if not body:
        return False
    names, values, has_word, is_like_data = [], [], False, False
    for cell, column in zip(top, zip(*body, strict=True), strict=False):
        own, below = kind(cell, options), [other for other in column if other not in MISSING]
        if own and below and all(cells.kind(other) != own for other in below):
            return True
        if own == "number":
            names.append(cell)
            values += below
        elif own == "word":
            has_word = True
            is_like_data |= _shape(cell) in map(_shape, below)
        else:
            is_like_data |= bool(cell)
    if not names or len(set(names)) < len(names):
        return False
    integers, is_ordered = _integers(names), _is_ordered(names)
    if (
        is_ordered
        and len(integers) > (not has_word)
        and 1900 <= min(integers) <= max(integers) <= 2100
    ):
        return sum(bool(re.fullmatch(r"(19|20)\d\d", v)) for v in values) * 2 < len(values)
    if has_word:  # An integer and a fraction are in order by chance.
        is_series = is_ordered and (len(names) > 2 or not any(map(str.isdecimal, names)))
        return not is_like_data and (bool(integers) or is_series)
    if list(top) == ["0"]:  # The name that pandas gives a single column.
        return "0" not in values and values[:1] != ["1"]
    return is_ordered and len(integers) > 2 and sum(map(str.isdecimal, values)) * 10 < len(values)


def _shape(word: str) -> str:
    """Returns a word, or the same for all codes with digits, such as `u7`."""
    return "0" if re.search(r"\d", word) else word
