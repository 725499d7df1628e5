"""Spreadsheets: xlsx, xlsm, xlsb, xls and ods. A sheet is held in memory whole."""

import datetime
import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.errors import InputError
from tff_clientdata.ingest.tables import extent, objects
from tff_clientdata.ingest.tables import layout as layouts
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, from_batches
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.streams import File
from tff_clientdata.lazy import require


def read(file: File, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields one sheet's values, as the cells of the CSV file that would hold them in full."""
    calamine = require("python_calamine")
    try:
        with file.seekable() as source, calamine.load_workbook(source) as workbook:
            sheet = _sheet(file, workbook, options)
            rows = sheet.to_python(skip_empty_area=False)[options.skip_rows :]
    except calamine.CalamineError as error:
        raise InputError(f"{file.path} cannot be read as a spreadsheet: {error}") from error
    margin = sheet.start[1] if sheet.start else 0
    sample, filled = [], 0
    for row in rows:
        sample.append([objects.to_cell(value) for value in row[margin:]])
        if (filled := filled + bool("".join(sample[-1]).strip())) == layouts.SAMPLE_ROWS:
            break
    if not filled:
        raise InputError(f"The sheet {sheet.name!r} of {file.path} is empty. Pass another sheet=.")
    layout = layouts.find(file.path, sample, options)
    columns = [_cells(values) for values in list(zip(*rows[layout.start :], strict=True))[margin:]]
    batches = [pa.record_batch(columns, list(map(str, range(len(columns)))))] if columns else []
    named = (
        layouts.as_cells(batch, layout.names, keep, options)
        for batch in layouts.body(file.path, layout, batches, options)
    )
    yield from from_batches(file.path, layout.names, named, keep)


def _sheet(file: File, workbook: Any, options: Options) -> Any:
    source, names, wanted = file.path, workbook.sheet_names, options.sheet

    def load(name: str) -> Any:
        extent.check_xlsx(file, name)
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.end:  # A value takes at least a byte of the file.
            extent.check(file, name, sheet.end[0] + 1, sheet.end[1] + 1, os.path.getsize(source))
        return sheet

    if wanted is None:
        shown = [s.name for s in workbook.sheets_metadata if str(s.visible).endswith(".Visible")]
        sheets = [s for s in map(load, shown or names) if s.height]
        if len(sheets) > 1:
            sheets = [s for s in sheets if _has_header(s, options.expected)] or sheets
        if len(sheets) > 1:
            raise InputError(
                f"{source} has the sheets {[s.name for s in sheets]}. Pass sheet= to choose one."
            )
        return sheets[0] if sheets else load(names[0])
    if wanted in names:
        return load(str(wanted))
    if wanted in range(len(names)):
        return load(names[wanted])
    raise InputError(f"sheet must be one of {names} in {source}, or a position, not {wanted!r}.")


def _has_header(sheet: Any, names: Sequence[str]) -> bool:
    rows = sheet.to_python(nrows=layouts.SAMPLE_ROWS)
    return bool(names) and any(set(names) <= {str(cell).strip() for cell in row} for row in rows)


def _cells(values: Sequence[Any]) -> pa.Array:
    types = set(map(type, values))
    if types == {str}:
        return pa.array(values, pa.string())
    if types == {float} and pc.max(pc.abs(numbers := pa.array(values))).as_py() < 1e9:
        return numbers.cast(pa.string())
    if datetime.datetime in types:  # A time of midnight arrives as a bare date.
        values = [f"{v} 00:00:00" if type(v) is datetime.date else v for v in values]
    if datetime.timedelta in types:
        microsecond = datetime.timedelta(microseconds=1)
        values = [v // microsecond * 1000 if type(v) is datetime.timedelta else v for v in values]
    return pa.array(map(objects.to_cell, values), pa.string())
