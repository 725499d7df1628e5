"""Where the table starts in a sheet of cells, and what its columns are named."""

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import cells, headers
from tff_clientdata.ingest.tables.headers import Row
from tff_clientdata.ingest.tables.options import Options

SAMPLE_ROWS = 100


class SheetLayout(NamedTuple):
    """A sheet's table.

    Attributes:
        start: The position of its first row of data.
        names: The names of its columns.
        width: The cells in a row. Those past the names must be empty.
        header: The cells of its header, if it has one.
        may_repeat: Whether a row of data might be the same as the header.
    """

    start: int
    names: list[str]
    width: int
    header: Row = ()
    may_repeat: bool = False


def common_width(rows: Iterable[Row]) -> tuple[int, int]:
    """Returns the most common number of cells above one, and how many rows have it."""
    widths = collections.Counter(map(len, filter(any, rows)))
    del widths[1]
    return max(widths.items(), key=lambda item: item[::-1], default=(1, 0))


def find(source: str, sample: Sequence[Row], options: Options) -> SheetLayout:
    """Returns the layout of a sheet that starts with these rows, of which some are not empty."""
    filled = {at: [c.strip() for c in row] for at, row in enumerate(sample) if "".join(row).strip()}
    positions, rows = list(filled), list(filled.values())
    width = common_width(rows)[0]
    first = 0 if options.skip_rows is not None else _first_row(source, rows, width, options)
    top, body = rows[first], rows[first + 1 :]
    has_header = options.header
    if has_header is None:
        has_header = headers.is_header(source, top, body, options)
    is_doubted = not has_header or (  # Text that happens to hold a separator looks the same.
        len(rows[first - 1]) == 1
        and positions[first - 1] + 1 == positions[first]
        and not (headers.is_named(top, options) or headers.typed_columns(body, options))
    )
    if is_doubted and any(not row[0].startswith("#") for row in rows[:first]):
        raise InputError(
            f"{source} starts with {list(rows[0][:8])}, which does not fit the {width} columns "
            f"below it. Correct that row, pass skip_rows={positions[first]} to leave it out, or "
            "pass delimiter= if the columns were told apart wrongly."
        )
    if has_header and options.header is None and body:
        words, typed = headers.against(body[0], body[1:], options)
        if words >= max(2, len(headers.typed_columns(body[1:], options)) // 2) and not typed:
            raise InputError(
                f"{source} has a second row of words, {list(body[0][:8])}, above columns of "
                f"numbers. If it holds units or names, pass skip_rows={positions[first + 1] + 1} "
                "and column_names=; if it is data, pass header=True."
            )
    used = max(map(_used, [top, *(row for row in body if len(row) == width)]))
    header = (sample[positions[first]] if options.strip is False else top) if has_header else ()
    if has_header and used > width:  # Keep the header's width, so short rows are named.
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
    names = _numbered(names)
    if options.column_names is not None:
        names = list(options.column_names)
        if not used <= len(names) <= max(width, used):
            raise InputError(
                f"column_names has {len(names)} names, but {source} has {used} columns. Give one "
                "name for each, or pass delimiter= if the columns were not told apart."
            )
    may_repeat = has_header and headers.could_be_data(top, body, options)
    return SheetLayout(
        positions[first] + has_header, names, max(width, len(names)), header, may_repeat
    )


def _numbered(names: list[str]) -> list[str]:
    """Renames repeats as pandas does: a second `Len` is `Len.1`, unless that name is taken."""
    taken, distinct = set(names), []
    counts: dict[str, int] = {}
    for name in names:
        own = name
        while name in counts and own in taken:
            counts[name] += 1
            own = f"{name}.{counts[name]}"
        counts.setdefault(name, 0)
        taken.add(own)
        distinct.append(own)
    return distinct


def _used(row: Row) -> int:
    """Returns the number of cells up to the last that is not empty."""
    if row[-1]:
        return len(row)
    return next((len(row) - at for at, cell in enumerate(reversed(row)) if cell), 0)


def _first_row(source: str, rows: list[list[str]], width: int, options: Options) -> int:
    """Returns the position of the header, or of the first data, below any titles."""

    def is_comment(row: Row) -> bool:
        return row[0].startswith("#") and not rows[-1][0].startswith("#")

    counts = [len(row) - row.count("") for row in rows]
    most = 0
    for at, row in enumerate(rows if options.header is not False else ()):
        if counts[at] > most and _used(row) <= width and (counts[at] > 1 or width == 1):
            is_full = counts[at] * 2 > max(counts) and counts[at] + 1 >= min(width, max(counts))
            if headers.is_named(row, options) and counts[at] * 2 > max(counts):
                return at
            if is_full:
                words, typed = headers.against(row, rows[at + 1 :], options)
                is_first = not at and not (is_comment(row) and _used(row) < width)
                if is_first or (
                    words > typed and not headers.MISSING.intersection(filter(None, row))
                ):
                    return at
        if any(map(cells.is_typed, row[:1])) and len(row) == width:
            break
        most = max(most, counts[at] if len(row) >= width else 0)
    fit = (len(row) == width if is_comment(row) else len(row) > 1 for row in rows)
    first = next((at for at, fits in enumerate(fit) if fits), 0)
    is_alone = counts[first] == 1 < max(counts) and headers.kind(rows[first][0], options) == "word"
    if is_alone and options.header is not False:
        raise InputError(
            f"{source} starts with {rows[first][0][:80]!r} alone in a row, which may be a title. "
            "Pass skip_rows= with the number of rows above the table, or 0."
        )
    return first
