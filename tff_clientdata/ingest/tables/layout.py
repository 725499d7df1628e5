"""Where the table is in a sheet of cells: what is above it, its header, and what is below it."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.errors import InputError
from tff_clientdata.ingest.tables import cells
from tff_clientdata.ingest.tables.chunk import CELLS, Keep
from tff_clientdata.ingest.tables.options import Options

SAMPLE_ROWS = 100
FOOTER_ROWS = 3
"""How many of the last rows may hold totals, which notes often follow."""
_TOTALS = re.compile(r"(?i)\W*((grand |sub)?totals?|sum|summe|gesamt|average|mean)(\W*|\s*\(.*\))")
_MISSING = frozenset(cells.MISSING)
Row = Sequence[str]


class Layout(NamedTuple):
    """A sheet's table.

    Attributes:
        start: The position of its first row of data.
        names: The names of its columns.
        width: The cells in a row. Those past the names must be empty.
        header: The cells of its header, if it has one.
    """

    start: int
    names: list[str]
    width: int
    header: Row = ()


def common_width(rows: Iterable[Row]) -> tuple[int, int]:
    """Returns the most common number of cells above one, and how many rows have it."""
    widths = collections.Counter(map(len, filter(any, rows)))
    del widths[1]
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def find(source: str, sample: Sequence[Row], options: Options) -> Layout:
    """Returns the layout of a sheet that starts with these rows, of which some are not empty."""
    filled = {at: [c.strip() for c in row] for at, row in enumerate(sample) if "".join(row).strip()}
    positions, rows = list(filled), list(filled.values())
    width = common_width(rows)[0]
    first = 0 if options.skip_rows is not None else _first_row(source, rows, width, options)
    top, body = rows[first], rows[first + 1 :]
    has_header = options.header
    if has_header is None:
        has_header = _is_header(source, top, body, options)
    if not has_header and any(not row[0].startswith("#") for row in rows[:first]):
        raise InputError(
            f"{source} starts with {list(rows[0][:8])}, which does not fit the {width} columns "
            f"below it. Correct that row, or pass skip_rows={positions[first]} to leave it out."
        )
    if has_header and options.header is None and body:
        words, typed = _against(body[0], body[1:], options)
        if words >= max(2, sum(_typed_columns(body[1:], options).values()) // 2) and not typed:
            raise InputError(
                f"{source} has a second row of words, {list(body[0][:8])}, above columns of "
                f"numbers. If it holds units or names, pass skip_rows={positions[first + 1] + 1} "
                "and column_names=; if it is data, pass header=True."
            )
    used = max(map(_used, [top, *(row for row in body if len(row) == width)]))
    header = (sample[positions[first]] if options.strip is False else top) if has_header else ()
    if has_header and used > width:  # The rows are at fault, not the header.
        width = len(top)
    elif has_header and body and used <= len(body[0]):  # Either may end with a separator.
        width = common_width(body)[0] if width > 1 else 1
        width = max(width, used)
    if has_header and len(top) < used:
        raise InputError(
            f"The header of {source} has {len(top)} names, but its rows have {used} cells. Pass "
            f"skip_rows={positions[first] + 1} and column_names= with a name for each."
        )
    used = used if has_header else max(used, min(width, len(options.column_names or ())))
    names = [name or f"column{at}" for at, name in enumerate([*header, *[""] * used][:used])]
    if options.column_names is not None:
        names = list(options.column_names)
        if not used <= len(names) <= max(width, used):
            raise InputError(
                f"column_names has {len(names)} names, but {source} has {used} columns. Give one "
                "name for each, or pass delimiter= if the columns were not told apart."
            )
    return Layout(positions[first] + has_header, names, max(width, len(names)), header)


def _used(row: Row) -> int:
    """Returns the number of cells up to the last that is not empty."""
    if row[-1]:
        return len(row)
    return next((len(row) - at for at, cell in enumerate(reversed(row)) if cell), 0)


def _first_row(source: str, rows: list[list[str]], width: int, options: Options) -> int:
    """Returns the position of the header, or of the first data, below any titles."""
    counts = [len(row) - row.count("") for row in rows]
    most = 0
    for at, row in enumerate(rows if options.header is not False else ()):
        if counts[at] > most and _used(row) <= width and (counts[at] > 1 or width == 1):
            is_full = counts[at] * 2 > max(counts) and counts[at] + 1 >= min(width, max(counts))
            if _is_named(row, options) and counts[at] * 2 > max(counts):
                return at
            if is_full:
                words, typed = _against(row, rows[at + 1 :], options)
                if not at or (words > typed and not _MISSING.intersection(filter(None, row))):
                    return at
        if any(map(cells.is_typed, row[:1])) and len(row) == width:
            break
        most = max(most, counts[at] if len(row) >= width else 0)
    first = next((at for at, row in enumerate(rows) if len(row) > 1), 0)
    is_alone = counts[first] == 1 < max(counts) and _kind(rows[first][0], options) is False
    if is_alone and options.header is not False:
        raise InputError(
            f"{source} starts with {rows[first][0][:80]!r} alone in a row, which may be a title. "
            "Pass skip_rows= with the number of rows above the table, or 0."
        )
    return first


def _is_named(row: Row, options: Options) -> bool:
    """Tells whether a row holds the names that the caller used."""
    if options.column_names is not None:
        return [c.casefold() for c in row if c] == [n.casefold() for n in options.column_names]
    return any(name in row and not cells.is_typed(name) for name in options.expected)


def _kind(cell: str, options: Options) -> bool | None:
    """Returns whether a cell is typed, or `None` if it is missing."""
    return None if cell in _MISSING or cell in (options.missing or ()) else cells.is_typed(cell)


def _typed_columns(rows: Sequence[Row], options: Options) -> dict[int, bool]:
    """Returns, for each column with values, whether most of its first ones are typed."""
    found = {}
    for at, column in enumerate(itertools.zip_longest(*rows, fillvalue="")):
        kinds = (kind for cell in column if (kind := _kind(cell, options)) is not None)
        if head := list(itertools.islice(kinds, 5)):
            found[at] = sum(head) * 2 > len(head)
    return found


def _against(row: Row, body: Sequence[Row], options: Options) -> tuple[int, int]:
    """Counts a row's words, and its typed cells, that stand above typed columns."""
    kinds = [_kind(cell, options) for cell in row]
    if False not in kinds:
        return 0, kinds.count(True)
    typed = _typed_columns(body, options)
    above = [kind for at, kind in enumerate(kinds) if typed.get(at)]
    return above.count(False), above.count(True)


def _is_header(source: str, top: Row, body: Sequence[Row], options: Options) -> bool:
    if _is_named(top, options):
        return True
    words, typed = _against(top, body, options)
    if options.column_names is not None:
        if not words or (words > 1 and not typed):
            return words > 0
    elif words > typed or (words and _counts_up(top)):
        return True
    elif not words and (typed or any(map(cells.is_typed, top))):
        is_run = _counts_up(top) and not (body and _counts_up(body[0]))
        if not is_run and not _is_scale(top, body):
            return False
    elif not words and not _recurs(top, body):  # Text over text; numbers have nothing above.
        numbers = [at for at, is_typed in _typed_columns(body, options).items() if is_typed]
        if not numbers or (numbers == [0] and not top[0]):  # As pandas writes its index.
            return True
    raise InputError(
        f"The first row of {source}, {list(top[:8])}, may be names or data. Pass header=True or "
        "header=False."
    )


def _recurs(top: Row, body: Sequence[Row]) -> bool:
    """Tells whether a cell comes again in its column, as a name would not."""
    pairs = (pair for row in body if row != top for pair in zip(top, row, strict=False))
    return any(name and name == cell for name, cell in pairs)


def _counts_up(row: Row) -> bool:
    """Tells whether a row's numbers are like the names 0, 1, 2 or 2023, 2024."""
    typed = list(filter(cells.is_typed, row))
    if len(typed) < 2 or not all(cell.isdecimal() and len(cell) < 9 for cell in typed):
        return False
    numbers = list(map(int, typed))
    is_run = numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    return is_run and (len(numbers) > 2 or numbers[0] == 0 or 1900 <= numbers[0] <= 2100)


def _is_scale(top: Row, body: Sequence[Row]) -> bool:
    """Tells whether a row has rising integers, such as years, unlike the numbers below them."""
    places = [at for at, cell in enumerate(top) if cells.is_typed(cell)]
    if len(places) < 2 or not all(top[at].isdecimal() and len(top[at]) < 9 for at in places):
        return False
    numbers = [int(top[at]) for at in places]
    below = [row[at] for row in body for at in places if at < len(row) and cells.is_typed(row[at])]
    if not below or numbers != sorted(set(numbers)):
        return False
    if numbers[0] >= 1900 and numbers[-1] <= 2100:
        return sum(bool(re.fullmatch(r"(19|20)\d\d", cell)) for cell in below) * 2 < len(below)
    return len(places) > 2 and sum(cell.isdecimal() for cell in below) * 10 < len(below)


def body(
    source: str, layout: Layout, batches: Iterable[pa.RecordBatch], options: Options
) -> Iterator[pa.RecordBatch]:
    """Yields batches of text without empty rows, repeats of the header, and the footer."""
    held: collections.deque[pa.RecordBatch] = collections.deque()
    footer, count = options.skip_footer or 0, 0
    for batch in batches:
        batch = data_rows(batch, layout)
        for at in range(len(layout.names), layout.width):
            if stray := batch[at].filter(pc.not_equal(pc.utf8_trim_whitespace(batch[at]), "")):
                raise InputError(
                    f"{source} holds {stray[0].as_py()[:80]!r} in column {at + 1}, which has no "
                    "name. Remove it, or pass column_names= with a name for every column."
                )
        if len(batch):
            held.append(batch)
            count += len(batch)
        while held and count - len(held[0]) > footer + FOOTER_ROWS:
            count -= len(held[0])
            yield held.popleft()
    if held and options.skip_footer is None:
        _refuse_totals(source, pa.Table.from_batches(held))
    if count > footer:
        yield from pa.Table.from_batches(held).slice(0, count - footer).to_batches()


def data_rows(batch: pa.RecordBatch, layout: Layout) -> pa.RecordBatch:
    """Returns a batch without empty rows and repeats of the header."""
    batch = _without(batch, [""] * layout.width)
    return _without(batch, layout.header) if len(layout.header) > 1 else batch


def word_positions(row: Row, options: Options) -> set[int]:
    """Returns the positions of the cells that are neither typed nor missing."""
    return {at for at, cell in enumerate(row) if _kind(cell.strip(), options) is False}


def starts_like_totals(row: Row) -> bool:
    """Tells whether a row's first value is a word such as `Total`."""
    return _TOTALS.fullmatch(next(filter(None, map(str.strip, row)), "")) is not None


def as_cells(
    batch: pa.RecordBatch, names: list[str], keep: Keep, options: Options
) -> pa.RecordBatch:
    """Returns the needed columns of a batch of text as cells, under their names."""
    columns = {name: batch[at] for at, name in enumerate(names) if keep(name)}
    if options.strip:
        columns = {name: pc.utf8_trim_whitespace(column) for name, column in columns.items()}
    if not columns:
        return batch
    return pa.record_batch({name: CELLS.wrap_array(column) for name, column in columns.items()})


def _without(batch: pa.RecordBatch, row: Row) -> pa.RecordBatch:
    same = None
    for at, cell in enumerate(row[: batch.num_columns]):
        if cell:
            matches = pc.equal(batch[at], cell)
            if not at:  # Files joined end to end keep their byte-order marks.
                matches = pc.or_(matches, pc.equal(batch[at], f"\ufeff{cell}"))
        else:
            matches = pc.or_(pc.equal(batch[at], ""), pc.ascii_is_space(batch[at]))
        same = matches if same is None else pc.and_(same, matches)
        if not same.true_count:
            return batch
    return batch.filter(pc.invert(same))


def _refuse_totals(source: str, rows: pa.Table) -> None:
    for count in range(1, min(FOOTER_ROWS, len(rows) - 1) + 1):
        last = len(rows) - count
        row = [column[last].as_py() for column in rows.columns]
        if starts_like_totals(row):
            at, cell = next((at, cell) for at, cell in enumerate(row) if cell.strip())
            if "subtotal" in cell.lower() or pc.index(rows[at], cell).as_py() == last:
                which = "The last row" if count == 1 else f"Row {count} from the end"
                raise InputError(
                    f"{which} of {source} starts with {cell.strip()!r}, so it may hold totals. "
                    f"Pass skip_footer={count} to leave it out (and remove any others), or "
                    "skip_footer=0 if it is data."
                )
