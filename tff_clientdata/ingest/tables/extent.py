"""Refuses a sheet whose few values lie so far apart that the cells between would fill memory."""

import re
import zipfile
from typing import IO
from xml.etree import ElementTree

from tff_clientdata import limits
from tff_clientdata.errors import InputError
from tff_clientdata.ingest.tables.chunk import is_too_sparse
from tff_clientdata.ingest.tables.streams import File

_DIMENSION = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
_FILLED = re.compile(rb'[<:]c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>/]*><(?!/)')


def check(file: File, sheet: str, rows: int, columns: int, filled: int) -> None:
    """Raises if a sheet of this size, with at most `filled` values, is past the limit."""
    if is_too_sparse(rows, columns, filled):
        raise InputError(
            f"The sheet {sheet!r} of {file.path} reaches row {rows:,} and column {columns:,}, but "
            f"is nearly empty; the limit is {limits.MAX_EMPTY_CELLS:,} empty cells. Delete the "
            "values that lie far from the table, or pass another sheet=."
        )


def check_xlsx(file: File, sheet: str) -> None:
    """Checks a sheet before it is loaded, which takes memory for every cell. Others pass."""
    if not file.head.startswith(b"PK"):
        return
    with file.seekable() as source, zipfile.ZipFile(source) as archive:
        if (part := _part(archive, sheet)) is None:
            return
        with archive.open(part) as stream:
            declared = _DIMENSION.search(stream.read(4096))
            if not declared or is_too_sparse(int(declared[2]), _number(declared[1]), 0):
                stream.seek(0)  # The declared size counts cells that have only a style.
                check(file, sheet, *_measure(stream))


def _part(archive: zipfile.ZipFile, sheet: str) -> str | None:
    try:
        book, links = (
            ElementTree.fromstring(archive.read(name))
            for name in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
        )
        entry = next(e for e in book.iterfind(".//{*}sheet") if e.get("name") == sheet)
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        target = next(e.attrib["Target"] for e in links if e.get("Id") == link)
        return archive.getinfo(target[1:] if target.startswith("/") else f"xl/{target}").filename
    except (KeyError, StopIteration, ElementTree.ParseError):
        return None


def _measure(stream: IO[bytes]) -> tuple[int, int, int]:
    rows = columns = filled = 0
    rest = b""
    while more := stream.read(1 << 22):
        block = rest + more
        rest = block[-256:]  # So that no cell is lost between two blocks.
        if found := _FILLED.findall(block):
            letters, numbers = map(set, zip(*found, strict=True))
            rows, columns = max(rows, *map(int, numbers)), max(columns, *map(_number, letters))
            filled += len(found)
    return rows, columns, filled


def _number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**at for at, letter in enumerate(reversed(letters)))
