"""CSV, TSV and other delimited text. Every cell is read as text; its type comes later."""

import collections
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tff_clientdata.base import arrow, limits
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import body, strays
from tff_clientdata.ingest.tables import dialect as dialects
from tff_clientdata.ingest.tables import layout as layouts
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, Span, from_batches
from tff_clientdata.ingest.tables.dialect import QuoteError
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.streams import File

_END = "\x01"


def read(file: File, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields the file's rows as cells."""
    table = Table(file, options)
    if table.find_layout():
        names = table.layout.names
        batches = body.read(file.path, table.layout, table.batches, keep, options)
        semicolons = table.dialect.delimiter == ";"
        yield from from_batches(file.path, names, batches, keep, semicolons=semicolons)
    elif options.column_names is not None:
        yield Chunk(options.column_names, {}, [Span(file.path, 0, 0)])
    else:
        raise InputError(f"{file.path} is empty: it has no header and no rows. Export it again.")


class Table:
    """One text file, whose layout is found from its first lines.

    Attributes:
        ending: The characters that end each row without being part of its last cell, if any.
    """

    dialect: dialects.Dialect
    layout: layouts.SheetLayout

    def __init__(self, file: File, options: Options) -> None:
        self._file, self._options = file, options
        self.lines_above = self._bytes_above = 0
        self.ending = ""
        self._rows: list[list[str]] | None = None  # Every row, if the sample was the whole file.
        self._is_checked = False

    def find_layout(self) -> bool:
        """Sets `dialect` and `layout`, unless the file is empty."""
        size = 1 << 15
        while True:
            lines, is_whole = self._head(size)
            declared = re.fullmatch(r'(?i)"?sep=(.)"?[,;\s]*', lines[0]) if lines else None
            above = max(self._options.skip_rows or 0, bool(declared))
            self.dialect = dialects.sniff(
                lines[above : above + 2 * layouts.SAMPLE_ROWS],
                self._options,
                declared[1] if declared else None,
            )
            if self.dialect.delimiter == " " and self._options.skip_rows is None:
                above += len(list(itertools.takewhile(lambda s: s[:2] == "# ", lines[above:])))
            ends, rows = self._sample(lines[above:], above, is_whole)
            filled = sum(any(row) for row in rows)
            if is_whole or filled >= 30 or (filled >= 3 and size >= 1 << 22):
                break
            if size > limits.MAX_ROW_BYTES:
                raise self._too_long()
            size = min(8 * size, limits.MAX_ROW_BYTES + 1)
        if not any("".join(row).strip() for row in rows):
            return False
        self.ending = dialects.row_ending(rows, self.dialect, self._options)
        rows = [[*row[:-1], row[-1].rstrip(self.ending)] if row else row for row in rows]
        self.layout = layouts.find(self._file.path, rows, self._options)
        self.lines_above = above + [0, *ends][self.layout.start]
        self._bytes_above = len("".join(lines[: self.lines_above]).encode())
        self._is_checked = is_whole and ends[-1] == len(lines) - above
        if self._is_checked:
            self._rows = rows[self.layout.start :]
        return True

    def _head(self, size: int) -> tuple[list[str], bool]:
        with self._file.utf8(self._options.encoding) as stream:
            data = stream.read(size)
            is_whole = not stream.read(1)
        if data.count(0) * 4 > len(data):
            raise UnicodeError("much of it is NUL bytes")
        lines = data.splitlines(keepends=True)
        return [line.decode() for line in (lines if is_whole else lines[:-1])], is_whole

    def _sample(self, lines: list[str], above: int, is_whole: bool) -> tuple[list[int], list[Any]]:
        ends, rows, filled = [], [], 0
        try:
            for end, row in self.dialect.rows(lines):
                ends.append(end)
                rows.append(row)
                if (filled := filled + any(row)) == layouts.SAMPLE_ROWS:
                    break
        except QuoteError as error:
            if is_whole or not error.is_open:
                raise error.explained(self._file.path, above) from error
        return ends, rows

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yields the rows below the header."""
        if self._rows is not None:
            batches = self._batched(enumerate(self._rows, 1))
        elif not self.dialect.suits_arrow:
            batches = self._batched(self._python_rows())
        else:
            batches = self._arrow_batches()
        last = self.layout.width - 1
        for batch in batches:
            if self.ending:
                batch = batch.set_column(last, str(last), pc.utf8_rtrim(batch[last], self.ending))
            yield batch

    def _python_rows(self) -> Iterator[tuple[int, list[str]]]:
        with self._file.utf8(self._options.encoding) as stream:
            stream.read(self._bytes_above)
            try:
                yield from self.dialect.rows(io.TextIOWrapper(stream, "utf-8", newline=""))
            except QuoteError as error:
                raise error.explained(self._file.path, self.lines_above) from error

    def _batched(self, rows: Iterator[tuple[int, list[str]]]) -> Iterator[pa.RecordBatch]:
        width = self.layout.width
        step = max(1, self._options.block_bytes // (16 * width))
        while block := list(itertools.islice(rows, step)):
            kept = [row for line, row in block if len(row) == width or self._check(line, row)]
            columns = [
                arrow.from_texts(column).cast(pa.string()) for column in zip(*kept, strict=True)
            ]
            if columns:
                yield pa.record_batch(columns, list(map(str, range(width))))

    def _check(self, line: int, row: list[str]) -> bool:
        """Refuses a row with the wrong number of cells, unless it is empty."""
        if not "".join(row).strip():
            return False
        raise InputError(
            f"Line {line + self.lines_above} of {self._file.path} has {len(row)} cells where the "
            f"table has {self.layout.width}: {self.dialect.delimiter.join(row)[:120]!r}. Correct "
            f"or remove it, or pass delimiter= if {self.dialect.delimiter!r} is not the separator."
        )

    def _check_all(self) -> None:
        """Reads the file with Python's strict parser, which can name the line at fault."""
        if not self._is_checked:
            self._is_checked, width = True, self.layout.width
            rows = self._python_rows()
            collections.deque((self._check(*pair) for pair in rows if len(pair[1]) != width), 0)

    def _arrow_batches(self) -> Iterator[pa.RecordBatch]:
        """Parses the file a block at a time.

        Arrow's own streaming reader takes no row longer than its block, and drops the LF of a
        quoted CRLF that falls between two blocks.
        """
        with self._file.utf8(self._options.encoding) as stream:
            stream.read(self._bytes_above)
            data = more = stream.read(self._options.block_bytes)
            while data:
                cuts = _cuts(data, self.dialect.quote.encode()) if more else [len(data)]
                tries = ((cut, self.parse(data, cut)) for cut in cuts)
                cut, batch = next((pair for pair in tries if pair[1] is not None), (0, None))
                if batch is None or (not self._is_checked and self._may_be_misquoted(batch)):
                    self._check_all()
                if batch is not None:
                    yield batch
                elif not more:
                    raise pa.ArrowInvalid("its last rows cannot be parsed")
                elif len(data) > limits.MAX_ROW_BYTES:
                    raise self._too_long()
                more = stream.read(max(self._options.block_bytes, len(data) - cut))
                data = data[cut:] + more

    def parse(self, data: bytes, stop: int) -> pa.RecordBatch | None:
        """Returns the rows before `stop`, or `None` if one is malformed or does not end there."""
        dialect, names = self.dialect, list(map(str, range(self.layout.width)))
        blank = f' \t"{dialect.delimiter}'
        # A marker row goes last. If the block ends inside a quote, the marker does not come out.
        last_row = f"\n{_END}{dialect.delimiter * (len(names) - 1)}\n"
        block = b"".join([b"\n", memoryview(data)[:stop], last_row.encode()])
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=len(block) + 1, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote or False,
                    escape_char=dialect.escape or False,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if not len(table) or table[0][-1].as_py() != _END:
            return None
        return table.combine_chunks().to_batches()[0][:-1]

    def _may_be_misquoted(self, batch: pa.RecordBatch) -> bool:
        """Looks for what a stray quote leaves, since Arrow's parser lets those pass."""
        for column in batch.columns if self.dialect.quote else ():
            data = strays.raw(column)[1]
            if data.min() > ord('"'):
                continue
            if (data == ord("\\")).any() and pc.match_substring(column, '\\"').true_count:
                return True
            if (data == ord("\n")).any():
                broken = column.filter(pc.match_substring(column, "\n"))
                most = pc.max(pc.count_substring(broken, self.dialect.delimiter)).as_py() or 0
                if most >= self.layout.width - 1:
                    return True
        return False

    def _too_long(self) -> InputError:
        return InputError(
            f"A row of {self._file.path} is longer than {limits.MAX_ROW_BYTES:,} bytes. If a "
            "quote in it is plain text, pass quote=''."
        )


def _cuts(data: bytes, quote: bytes) -> Iterator[int]:
    """Yields where the last whole row may end: after an even number of quotes, or else an odd."""
    end = b"\n" if b"\n" in data else b"\r"
    cut = last = data.rfind(end) + 1
    is_even = not quote or quote not in data or data.count(quote, 0, last) % 2 == 0
    if last and is_even:
        yield last
    is_flipped = False
    while quote and cut and not is_flipped:
        before = data.rfind(end, 0, max(data.rfind(quote, 0, cut), 0)) + 1
        is_flipped, cut = data.count(quote, before, cut) % 2 == 1, before
    if quote and cut:
        yield cut
    if last and not is_even:
        yield last
