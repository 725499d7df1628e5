"""Spreadsheets: xlsx, xlsm, xlsb, xls and ods. A sheet is held in memory whole."""

import datetime
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import limits
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import require
from tff_clientdata.ingest.tables import body, objects, ods, xlsx
from tff_clientdata.ingest.tables import layout as layouts
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, from_batches, is_too_sparse
from tff_clientdata.ingest.tables.options import Options, folded
from tff_clientdata.ingest.tables.streams import File


def read(file: File, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields one sheet's values, as the cells of the CSV file that would hold them in full."""
    calamine = require("python_calamine")
    outlines = {outline.name: outline for outline in ods.outlines(file)}
    for outline in outlines.values():
        _check_size(file, outline.name, *outline.extent)
    try:
        with file.seekable() as source, calamine.load_workbook(source) as workbook:
            sheet = _sheet(file, workbook, options)
            rows = sheet.to_python(skip_empty_area=False)
            margin, above = sheet.start[1] if sheet.start else 0, options.skip_rows or 0
            layout = _layout(file, sheet.name, (row[margin:] for row in rows[above:]), options)
            above += layout.start
            if any("" in row[margin:] for row in rows[above:]):
                may_have_merged, formulas = xlsx.blanks(file, sheet.name)
                kept = {margin + at for at, name in enumerate(layout.names) if keep(name)}
                stop = len(rows) - options.skip_footer if options.skip_footer else math.inf
                _refuse_formulas(file, (f for f in formulas if above <= f[0] < stop), kept)
                if outlines:
                    _fill_down(rows, outlines[sheet.name].merged, above)
                elif may_have_merged:
                    _fill_down(rows, _merged(file, workbook, sheet.name), above)
    except calamine.CalamineError as error:
        raise InputError(f"{file.path} cannot be read as a spreadsheet: {error}") from error
    columns = [_cells(values) for values in list(zip(*rows[above:], strict=True))[margin:]]
    batches = [pa.record_batch(columns, list(map(str, range(len(columns)))))] if columns else []
    named = body.read(file.path, layout, lambda: batches, keep, options)
    yield from from_batches(file.path, layout.names, named, keep)


def _layout(
    file: File, sheet: str, rows: Iterable[list[Any]], options: Options
) -> layouts.SheetLayout:
    sample, filled = [], 0
    for row in rows:
        sample.append(list(map(objects.to_cell, row)))
        if (filled := filled + bool("".join(sample[-1]).strip())) == layouts.SAMPLE_ROWS:
            break
    if not filled:
        raise InputError(f"The sheet {sheet!r} of {file.path} is empty. Pass another sheet=.")
    return layouts.find(file.path, sample, options)


def _refuse_formulas(file: File, formulas: Iterable[tuple[int, int]], kept: set[int]) -> None:
    for row, column in formulas:
        if column in kept:
            raise InputError(
                f"Row {row + 1}, column {column + 1} of {file.path} has a formula whose result "
                "was not saved. Open and save the file in a spreadsheet program, or leave the "
                "column out with columns=."
            )


def _load(workbook: Any, name: str, merged: bool) -> Any:
    """Loads a sheet. Only newer python-calamine, not for Python 3.10, can skip merged cells."""
    can_choose = hasattr(require("python_calamine"), "MergedCellsNotLoaded")
    return workbook.get_sheet_by_name(name, **({"load_merged_cells": merged} if can_choose else {}))


def _merged(file: File, workbook: Any, sheet: str) -> list[Any]:
    ranges = _load(workbook, sheet, merged=True).merged_cell_ranges
    if ranges is None and xlsx.has_binary_merges(file):
        raise InputError(
            f"{file.path} has merged cells, which this python-calamine cannot read in xlsb. Save "
            "it as xlsx."
        )
    return ranges or []


def _fill_down(rows: list[list[Any]], merged: Iterable[Any], above: int) -> None:
    """Gives a cell that is merged over several rows of data to each of them."""
    done: dict[int, int] = {}  # Only a damaged file has ranges that overlap.
    for (top, column), (bottom, _) in sorted(merged):
        if max(above, done.get(column, 0)) <= top < len(rows) and column < len(rows[top]):
            done[column] = bottom + 1
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]


def _sheet(file: File, workbook: Any, options: Options) -> Any:
    source, names, wanted = file.path, workbook.sheet_names, options.sheet

    def load(name: str) -> Any:
        _check_size(file, name, *xlsx.extent(file, name))  # Loading takes memory for every cell.
        sheet = _load(workbook, name, merged=False)
        if sheet.end:  # A value takes at least a byte of the file.
            _check_size(file, name, sheet.end[0] + 1, sheet.end[1] + 1, os.path.getsize(source))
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


def _check_size(file: File, sheet: str, rows: int, columns: int, filled: int) -> None:
    if is_too_sparse(rows, columns, filled):
        raise InputError(
            f"The sheet {sheet!r} of {file.path} reaches row {rows:,} and column {columns:,}, but "
            f"is nearly empty; the limit is {limits.MAX_EMPTY_CELLS:,} empty cells. Delete the "
            "values that lie far from the table, or pass another sheet=."
        )


def _has_header(sheet: Any, names: Sequence[str]) -> bool:
    rows = sheet.to_python(nrows=layouts.SAMPLE_ROWS)
    wanted = set(map(folded, names))
    return bool(names) and any(wanted <= {folded(str(cell)) for cell in row} for row in rows)


def _cells(values: Sequence[Any]) -> pa.Array:
    types = set(map(type, values))
    if types == {str}:
        return pa.array(values, pa.string())
    if types == {float} and pc.max(pc.abs(numbers := pa.array(values))).as_py() < 1e9:
        return numbers.cast(pa.string())
    long = [v for v in values if type(v) is float and abs(v) >= 1e15] if float in types else []
    if long and not any(v % 10 for v in long):  # Excel keeps 15 digits of what is typed.
        values = [f"{v:.14e}" if type(v) is float and 1e15 <= abs(v) < 2**53 else v for v in values]
    if datetime.datetime in types:  # A time of midnight arrives as a bare date.
        values = [f"{v} 00:00:00" if type(v) is datetime.date else v for v in values]
    if datetime.timedelta in types:
        microsecond = datetime.timedelta(microseconds=1)
        values = [v // microsecond * 1000 if type(v) is datetime.timedelta else v for v in values]
    return pa.array(map(objects.to_cell, values), pa.string())
