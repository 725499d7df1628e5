"""What an xlsx sheet's XML tells about it, but its reader does not, or only at a high cost."""

import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from tff_clientdata.ingest.tables.chunk import is_too_sparse
from tff_clientdata.ingest.tables.streams import File

_DIMENSION = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')
_CELL = rb'[<:]c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"'
_FILLED = re.compile(_CELL + rb"[^<>/]*><(?!/)")
_UNSAVED = re.compile(_CELL + rb'(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def extent(file: File, sheet: str) -> tuple[int, int, int]:
    """Returns the rows, columns and values of a sheet that may be too sparse to load, or zeros."""
    declared = _DIMENSION.search(next(_blocks(file, sheet, 4096), b""))
    if declared and not is_too_sparse(int(declared[2]), _number(declared[1]), 0):
        return 0, 0, 0
    rows = columns = filled = 0  # The declared size counts cells that have only a style.
    for block in _blocks(file, sheet):
        if found := _FILLED.findall(block):
            letters, numbers = map(set, zip(*found, strict=True))
            rows, columns = max(rows, *map(int, numbers)), max(columns, *map(_number, letters))
            filled += len(found)
    return rows, columns, filled


def blanks(file: File, sheet: str) -> tuple[bool, list[tuple[int, int]]]:
    """Returns why cells may only seem empty.

    That is whether any may be merged, and the row and column of each formula with no saved result.
    """
    is_xlsx, has_merged, formulas = False, False, []
    for block in _blocks(file, sheet):
        is_xlsx, has_merged = True, has_merged or b"mergeCell " in block
        if b"</f>" in block:
            formulas += [(int(row) - 1, _number(at) - 1) for at, row in _UNSAVED.findall(block)]
    return has_merged or not is_xlsx, formulas


def has_binary_merges(file: File) -> bool:
    """Tells whether a sheet of an xlsb file has a BrtBeginMergeCells and a BrtMergeCell record."""
    with file.seekable() as source, zipfile.ZipFile(source) as archive:
        sheets = (archive.read(name) for name in archive.namelist() if "/worksheets/" in name)
        return any(re.search(rb"(?s)\xb1\x01\x04.{4}\xb0\x01\x10", sheet) for sheet in sheets)


def _blocks(file: File, sheet: str, size: int = 1 << 22) -> Iterator[bytes]:
    """Yields the XML, or nothing if the workbook has another format."""
    if not file.head.startswith(b"PK"):
        return
    with file.seekable() as source, zipfile.ZipFile(source) as archive:
        if (part := _part(archive, sheet)) is not None:
            with archive.open(part) as stream:
                block = b""
                while more := stream.read(size):
                    yield (block := block[-256:] + more)  # So that no cell is lost between two.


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


def _number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**at for at, letter in enumerate(reversed(letters)))
