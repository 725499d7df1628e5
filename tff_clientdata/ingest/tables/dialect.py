"""How a text file separates and quotes its cells, told from its first lines."""

import csv
import itertools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tff_clientdata.base import limits
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import cells, headers, layout
from tff_clientdata.ingest.tables.options import Options

_DELIMITERS = (",", "\t", ";", "|", "::")
_ANY_DELIMITER = re.compile("|".join(map(re.escape, _DELIMITERS)))
_ENDINGS = ";,|"
_STAND_IN = "\x1f"
_NUL_STAND_IN = "\ud800"  # No decoded text holds it.


class Dialect(NamedTuple):
    """A way to write cells.

    Attributes:
        delimiter: What separates them.
        quote: What may enclose one, or `""`.
        escape: What stands before a quote that is plain text, or `""` if quotes are doubled.
        spaced: Whether spaces follow each delimiter.
    """

    delimiter: str
    quote: str = '"'
    escape: str = ""
    spaced: bool = False

    @property
    def suits_arrow(self) -> bool:
        """Whether Arrow's reader can parse it."""
        return len(self.delimiter.encode()) == 1 and not self.spaced

    def rows(self, lines: Iterable[str], strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Yields the number of lines read so far, and the row that they end with."""
        csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_BYTES))
        delimiter = self.delimiter
        if len(delimiter) > 1:
            lines = (line.replace(self.delimiter, _STAND_IN) for line in lines)
            delimiter = _STAND_IN  # Python's reader takes only one character.
        elif delimiter == " " and self.spaced:
            lines = (line.strip() + "\n" for line in lines)
        if hides_nul := sys.version_info < (3, 11):  # That reader refuses a NUL.
            lines = (line.replace("\0", _NUL_STAND_IN) for line in lines)
        reader = csv.reader(
            lines,
            delimiter=delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
            skipinitialspace=self.spaced,
            strict=strict,
        )
        done = 0
        try:
            for row in reader:
                done = reader.line_num
                if len(self.delimiter) > 1:
                    row = [cell.replace(_STAND_IN, self.delimiter) for cell in row]
                if hides_nul:
                    row = [cell.replace(_NUL_STAND_IN, "\0") for cell in row]
                yield done, row
        except csv.Error as error:
            raise QuoteError(done + 1, "end of data" in str(error)) from error


class QuoteError(Exception):
    """A quote that is not closed, or that closes in the middle of a cell."""

    def __init__(self, line: int, is_open: bool) -> None:
        self.line, self.is_open = line, is_open

    def explained(self, source: str, lines_above: int) -> InputError:
        """Returns the error for the user."""
        return InputError(
            f"Line {self.line + lines_above} of {source} has a quote that "
            f"{'is never closed' if self.is_open else 'ends inside a cell'}. Correct it; or pass "
            "quote='' if quotes are plain text there, or escape='\\\\' if a backslash guards them."
        )


def sniff(lines: Sequence[str], options: Options, declared: str | None) -> Dialect:
    """Returns the dialect under which the first lines make the most regular table."""
    text = "".join(lines)
    given = options.delimiter or declared
    quote = '"' if options.quote is None else options.quote
    for mark in () if given else _ENDINGS:  # A mark that only ever ends lines separates nothing.
        bare = [line.rstrip().rstrip(mark) + "\n" for line in lines]
        if mark in text and mark not in "".join(bare):
            inner = sniff(bare, options, None)
            if _is_regular(_sample(bare, inner)):
                return inner
    found = []
    for delimiter in [given] if given else [d for d in _DELIMITERS if d in text]:
        dialect = Dialect(delimiter, quote, options.escape or "")
        if options.strip is not False and _is_spaced(lines, dialect):
            dialect = dialect._replace(spaced=True)
        if options.escape is None and quote and f"\\{quote}" in text:
            guarded = dialect._replace(escape="\\")
            dialect = max(dialect, guarded, key=lambda d: _strict_lines(lines, d))
        found.append(dialect)
    if not given:
        found = [dialect for dialect in found if not _is_incidental(lines, dialect)]
    if len(found) > 1:
        found.sort(key=lambda dialect: _score(lines, dialect, options), reverse=True)
    best = _sample(lines, found[0]) if found else []
    count = layout.common_width(best)[1]
    if given or _is_regular(best):
        return found[0]
    aligned = Dialect(" ", quote, options.escape or "", spaced=True)
    uncommented = list(itertools.dropwhile(lambda line: line.startswith("#"), lines))
    rows = [row for row in _sample(uncommented, aligned) if any(row)]
    last = rows[-1] if _is_regular(rows) else []
    if any(map(cells.is_typed, last)) and not cells.is_typed(" ".join(last)):
        return aligned
    return found[0] if count else Dialect(",", quote, options.escape or "")


def row_ending(rows: Sequence[list[str]], dialect: Dialect, options: Options) -> str:
    """Returns the characters to remove from the ends of rows such as `1,A,2.5;`, or `""`.

    Text may well end in such a mark. So it must follow numbers, or follow the header too.
    """
    width = layout.common_width(rows)[0]
    rows = [row for row in rows if len(row) == width > 1]
    for mark in _ENDINGS.replace(dialect.delimiter, ""):
        ending = f"{mark} "
        ended = [row[-1].rstrip(ending) for row in rows if row[-1].rstrip().endswith(mark)]
        if ended and len(ended) * 2 >= len(rows):
            below, top = ended[1:] or ended, rows[0]
            words = sum(headers.kind(cell.strip(), options) == "word" for cell in below)
            is_header = headers.is_named(top, options) or headers.against(top, rows[1:], options)[0]
            if words * 2 < len(below) or (is_header and top[-1].rstrip().endswith(mark)):
                return ending
    return ""


def _is_regular(rows: Sequence[list[str]]) -> bool:
    """Tells whether all rows that hold anything have the same number of cells, above one."""
    return layout.common_width(rows)[1] >= max(1, sum(map(any, rows)))


def _sample(lines: Sequence[str], dialect: Dialect) -> list[list[str]]:
    rows = itertools.islice(dialect.rows(lines, strict=False), layout.SAMPLE_ROWS)
    return [row for _, row in rows]


def _is_incidental(lines: Sequence[str], dialect: Dialect) -> bool:
    """Tells whether a delimiter is only in some of the text of a table with one column."""
    rows = _sample(lines, dialect)
    width, count = layout.common_width(rows)
    above = list(itertools.takewhile(lambda row: len(row) != width, rows))
    if not count or not above or len(above[0]) != 1 or not above[-1]:  # A gap sets off a title.
        return False
    rows = rows[len(above) :]
    has_values = any(cells.is_typed(cell) for row in rows if len(row) == width for cell in row)
    return not has_values and sum(len(row) == 1 and any(row) for row in rows) >= count


def _is_spaced(lines: Sequence[str], dialect: Dialect) -> bool:
    """Tells whether every delimiter outside quotes has a space, or else a quote, after it."""
    if dialect.delimiter == " ":
        return True
    text = "".join(lines[: layout.SAMPLE_ROWS])
    if f"{dialect.delimiter} " not in text:
        return False
    text = re.sub(r'"[^"]*("|$)', '"', text)
    mark = re.escape(dialect.delimiter)
    is_usual = text.count(f"{dialect.delimiter} ") > text.count(f'{dialect.delimiter}"')
    return is_usual and not re.search(rf'{mark}(?![\s"]|{mark}|$)', text)


def _strict_lines(lines: Sequence[str], dialect: Dialect) -> int:
    """Returns how many lines a dialect reads before it meets a misplaced quote."""
    try:
        return max((done for done, _ in dialect.rows(lines)), default=0)
    except QuoteError as error:
        return error.line - 1


def _score(lines: Sequence[str], dialect: Dialect, options: Options) -> tuple[bool, float, float]:
    """Ranks a dialect: by finding the caller's names, by even rows, then by well-split cells."""
    rows = [row for row in _sample(lines, dialect) if any(row)]
    width, count = layout.common_width(rows)
    table = [[cell.strip() for cell in row] for row in rows if len(row) == width]
    if not count:
        return False, 0, 0
    is_named = any(options.expects(cell) for row in table[:20] for cell in row)
    is_named |= len(options.column_names or ()) == width
    tail = [cell for row in table[-5:] for cell in row]
    clean = sum(cells.is_typed(cell) or not _ANY_DELIMITER.search(cell) for cell in tail)
    return is_named, count / len(rows), clean / len(tail)
