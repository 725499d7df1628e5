"""Many small CSV files under one header, parsed in one call.

This is only a short cut. Files that show anything that needs a closer look are read one by one.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import ranges
from tff_clientdata.ingest.tables import body, cells, delimited, headers, totals
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, Span, needed
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.paths import Files
from tff_clientdata.ingest.tables.streams import File

_SMALL_BYTES = 1 << 16


class FileRun(NamedTuple):
    """Consecutive small files with one first line and the same folder columns, or any one file."""

    paths: list[str]
    constants: dict[str, str | None]
    header: bytes
    bodies: list[bytes]


def runs(files: Files, budget: int) -> Iterator[FileRun]:
    """Yields the files in order, in runs of about `budget` bytes at most."""
    run, size = None, 0
    for path, constants in files:
        header, newline, rest = _whole(path).partition(b"\n")
        header = header + newline if newline else b""
        if run and not (header and size < budget and run[1:3] == (constants, header)):
            yield run
            run, size = None, 0
        run = run or FileRun([], constants, header, [])
        run.paths.append(path)
        run.bodies.append(rest if not rest or rest.endswith(b"\n") else rest + b"\n")
        size += len(rest)
    if run:
        yield run


def read(run: FileRun, options: Options, keep: Keep) -> Chunk | None:
    """Returns the rows of all of a run's files, or `None` if they must be read one by one."""
    if len(run.paths) < 2 or options.skip_rows or options.skip_footer or options.encoding:
        return None
    table = _first_table(run, options)
    data = b"".join(run.bodies)
    if table is None or not data or not _is_plain(run.header, data, table):
        return None
    layout, sizes = table.layout, np.array([own.count(b"\n") for own in run.bodies])
    batch = table.parse(data, len(data))
    if batch is None or len(batch) != sizes.sum():
        return None
    if len(body.data_rows("", batch, layout._replace(may_repeat=False))) < len(batch):
        return None
    starts = sizes.cumsum() - sizes
    words = [
        {at for at, cell in enumerate(top) if headers.kind(cell.strip(), options) == "word"}
        for top in _rows(batch, starts[sizes > 0])
    ]
    if any(len(own) > 1 and not (sizes[0] and own <= words[0]) for own in words):
        return None  # Perhaps a row of units.
    if options.skip_footer is None:
        _refuse_totals(run.paths, batch, starts, sizes)
    kept = needed(run.paths[0], layout.names, keep)
    named = body.as_cells(batch, layout.names, keep, options)
    spans = [Span(path, 0, size) for path, size in zip(run.paths, sizes.tolist(), strict=True)]
    columns = {name: named.column(name) for name in kept}
    return Chunk(layout.names, columns, spans, semicolons=table.dialect.delimiter == ";")


def _refuse_totals(
    paths: list[str], batch: pa.RecordBatch, starts: np.ndarray, sizes: np.ndarray
) -> None:
    counts = sizes.clip(max=totals.LAST_ROWS)
    last = iter(_rows(batch, ranges(starts + sizes - counts, counts)))
    for path, start, size, count in zip(paths, starts, sizes, counts, strict=True):
        if totals.are_possible(list(itertools.islice(last, count))):
            rows = pa.table(batch.slice(start, size))
            totals.refuse(path, rows, len(rows), rows.to_batches)


def _whole(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(_SMALL_BYTES)
    except OSError:  # Reading it alone will say why.
        return b""
    return data if len(data) < _SMALL_BYTES else b""


def _first_table(run: FileRun, options: Options) -> delimited.Table | None:
    """Returns the first file, if it is a CSV file whose first line names every column."""
    if b"\0" in run.header or b"\0" in run.bodies[0]:
        return None
    try:
        file = File(run.paths[0])
        if file.is_packed or (options.format or file.format(None)) != "csv":
            return None
        table = delimited.Table(file, options)
        if not table.find_layout() or table.lines_above != 1:
            return None
    except (InputError, UnicodeError):
        return None
    layout = table.layout
    is_full = 1 < layout.width == len(layout.names) == len(layout.header) and layout.header[-1]
    return table if is_full and not any(map(cells.is_typed, layout.header)) else None


def _is_plain(header: bytes, data: bytes, table: delimited.Table) -> bool:
    """Tells whether each of the files, read alone, would have this dialect and no stray quote."""
    dialect = table.dialect
    mark = dialect.delimiter.encode()
    if not dialect.suits_arrow or table.ending or dialect.escape or dialect.quote != '"':
        return False
    if b"\0" in data or b'\\"' in data or (b'"' in header and mark + b" " in data):
        return False
    if any(b"\r" in text and text.count(b"\r") != text.count(b"\r\n") for text in (header, data)):
        return False
    text = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(text == ord('"'))
    outside = text[np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])]  # The last byte is a LF.
    return len(quotes) % 2 == 0 and bool(np.isin(outside, list(mark + b'"\r\n')).all())


def _rows(batch: pa.RecordBatch, positions: np.ndarray) -> list[tuple[str, ...]]:
    return list(zip(*(column.to_pylist() for column in batch.take(positions).columns), strict=True))
