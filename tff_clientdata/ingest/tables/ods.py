"""How far the sheets of an ods file reach. Its reader expands every repeat as it opens the file."""

import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables.streams import File

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def extents(file: File) -> Iterator[tuple[str, int, int, int]]:
    """Yields each sheet's name, rows, columns, and values written out; none for other formats."""
    if not file.head.startswith(b"PK"):
        return
    with file.seekable() as source, zipfile.ZipFile(source) as archive:
        if "content.xml" in archive.namelist():
            try:
                with archive.open("content.xml") as stream:
                    yield from _measure(element for _, element in ElementTree.iterparse(stream))
            except (ElementTree.ParseError, ValueError) as error:
                raise InputError(f"{file.path} cannot be read as a spreadsheet: {error}") from error


def _measure(closed: Iterator[ElementTree.Element]) -> Iterator[tuple[str, int, int, int]]:
    row = rows = columns = filled = 0
    for element in closed:
        if element.tag == f"{_TABLE}table-row":
            row += max(0, int(element.get(f"{_TABLE}number-rows-repeated", 1)))
            column = 0
            for cell in element:
                column += max(0, int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
                if len(cell) or any(key.endswith(("value", "formula")) for key in cell.attrib):
                    rows, columns, filled = row, max(columns, column), filled + 1
            element.clear()
        elif element.tag == f"{_TABLE}table":
            yield element.get(f"{_TABLE}name", ""), rows, columns, filled
            row = rows = columns = filled = 0
