"""What the reader of ods files does not tell: how far sheets reach, and their merged cells."""

import zipfile
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree

from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables.streams import File

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class Outline(NamedTuple):
    """A sheet, measured without expanding its repeated rows and cells as its reader does.

    Attributes:
        name: The sheet's name.
        extent: Its rows, its columns, and the values that the file writes out.
        merged: The first and last (row, column) of each value that is merged over rows.
    """

    name: str
    extent: tuple[int, int, int]
    merged: list[tuple[tuple[int, int], tuple[int, int]]]


def outlines(file: File) -> Iterator[Outline]:
    """Yields the outline of each sheet, or none if the file has another format."""
    if not file.head.startswith(b"PK"):
        return
    with file.seekable() as source, zipfile.ZipFile(source) as archive:
        if "content.xml" in archive.namelist():
            try:
                with archive.open("content.xml") as stream:
                    yield from _measure(element for _, element in ElementTree.iterparse(stream))
            except (ElementTree.ParseError, ValueError) as error:
                raise InputError(f"{file.path} cannot be read as a spreadsheet: {error}") from error


def _measure(closed: Iterator[ElementTree.Element]) -> Iterator[Outline]:
    row = rows = columns = filled = 0
    merged = []
    for element in closed:
        if element.tag == f"{_TABLE}table-row":
            row += max(0, int(element.get(f"{_TABLE}number-rows-repeated", 1)))
            column = 0
            for cell in element:
                column += max(0, int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
                if len(cell) or any(key.endswith(("value", "formula")) for key in cell.attrib):
                    rows, columns, filled = row, max(columns, column), filled + 1
                    if (span := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                        merged.append(((row - 1, column - 1), (row + span - 2, column - 1)))
            element.clear()
        elif element.tag == f"{_TABLE}table":
            yield Outline(element.get(f"{_TABLE}name", ""), (rows, columns, filled), merged)
            row = rows = columns = filled = 0
            merged = []
