"""JSON Lines, and JSON files that hold one list of objects."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tff_clientdata.base import limits
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import cells, dates, json_text, objects
from tff_clientdata.ingest.tables.chunk import CELLS, Chunk, Keep, Span, is_too_sparse
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.streams import File

_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_KEY = re.compile(rb'"([^"]*)"\s*:')
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def read(file: File, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields the objects, a block of lines at a time. A key that one lacks is a missing value."""
    start, line = 0, 1
    schema = None
    is_guessed = not (options.format or file.is_named_json_lines)
    for block, is_last in _blocks(file, options):
        table = None if options.json_columns else _by_arrow(block, schema)
        if table is None:
            records = _by_python(file.path, block, line)
            records = json_text.in_record(records, options.json_columns)
            names = list(dict.fromkeys(key for record in records for key in record))
            columns, size = objects.by_key("", records, keep=keep), len(records)
        else:
            names, size, schema = table.column_names, len(table), table.schema
            columns = {name: table[name].combine_chunks() for name in names if keep(name)}
        if is_guessed and (start, size) == (0, 1) and is_last and block.lstrip()[:1] == b"{":
            _check_is_row(file.path, records[0] if table is None else table.to_pylist()[0])
        columns = {name: _with_times(column) for name, column in columns.items()}
        yield Chunk(names, columns, [Span(file.path, start, size)], is_open=True)
        start, line = start + size, line + block.count(b"\n")


def _with_times(column: pa.Array) -> pa.Array:
    """JSON has no type for times, so text that spells zoned ones is read for what it spells."""
    is_text = column.type in (pa.string(), pa.large_string()) and column.null_count < len(column)
    return CELLS.wrap_array(column.cast("string")) if is_text and dates.is_zoned(column) else column


def _check_is_row(source: str, record: dict[str, Any]) -> None:
    """Refuses a file's only object if it has no single value, or a list that may be the rows."""
    values = record.values()
    has_rows = any(isinstance(v, list) and len(v) > 1 and isinstance(v[0], dict) for v in values)
    if has_rows or all(isinstance(value, list | dict) for value in values):
        raise InputError(
            f"{source} is one JSON object, with the keys {list(record)[:10]}, and not a list of "
            "rows. Save it with an object for each row (in pandas, orient='records'), use "
            "from_leaf if it is LEAF's, or pass format='json' if it is a single row."
        )


def _blocks(file: File, options: Options) -> Iterator[tuple[bytes, bool]]:
    """Yields whole lines, or all of a file that is one list, and whether they are the last."""
    with file.utf8(options.encoding) as raw:
        stream = io.BufferedReader(raw)
        block = stream.read(options.block_bytes)
        if block.lstrip().startswith(b"["):
            file.check_fits()
            block += stream.read()
        while True:
            rest = stream.readline(limits.MAX_ROW_BYTES + 1)
            if len(rest) > limits.MAX_ROW_BYTES:
                raise InputError(
                    f"A line of {file.path} is longer than the limit of {limits.MAX_ROW_BYTES:,} "
                    "bytes. Save it as JSON Lines, with one row's object on each line."
                )
            lines, block = block + rest, stream.read(options.block_bytes)
            yield lines, not block
            if not block:
                return


def _by_arrow(block: bytes, previous: pa.Schema | None) -> pa.Table | None:
    """Parses lines fast, or returns `None` if Arrow cannot read them exactly."""
    if not re.match(rb"\s*\{", block):  # A leading null crashes some versions of Arrow.
        return None
    steps = np.frombuffer(block.translate(_DEPTH_STEPS, _NOT_BRACKETS), np.int8)
    if steps.cumsum().max(initial=0) > 1000:  # Deep nesting would overflow Arrow's stack.
        return None
    if _has_too_many_keys(block):
        return None

    def parse(schema: pa.Schema | None) -> pa.Table:
        return pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(block) + 1, 2**31 - 1)),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )

    try:
        # Arrow takes some text for timestamps, and would respell it.
        texts = [field for field in previous or () if field.type == pa.string()]
        table = parse(pa.schema(texts))
        schema = pa.schema([field.with_type(_untimed(field.type)) for field in table.schema])
        if schema != table.schema:
            table = parse(schema)
        table.validate(full=True)
    except (pa.ArrowException, UnicodeError):
        return None
    rounded = any(_may_be_rounded(chunk) for column in table.columns for chunk in column.chunks)
    return None if rounded else table


def _has_too_many_keys(block: bytes) -> bool:
    """Tells whether Arrow, which makes a column of every key, would be swamped."""
    usual = set(_KEY.findall(block, 0, max(block.find(b"\n"), 0)))
    windows = (_KEY.findall(block, at, at + 512) for at in range(0, len(block), 1 << 13))
    if len(usual) < 1024 and len(set().union(*windows) - usual) < 32:
        return False
    keys = _KEY.findall(block)
    count = len(set(keys))
    return count > limits.MAX_FEATURES or is_too_sparse(block.count(b"{"), count, len(keys))


def _untimed(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_untimed(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_untimed(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _may_be_rounded(array: pa.Array) -> bool:
    if pa.types.is_struct(array.type):
        return any(map(_may_be_rounded, array.flatten()))
    if pa.types.is_list(array.type):
        return _may_be_rounded(array.flatten())
    return array.type == pa.float64() and (pc.max(pc.abs(array)).as_py() or 0) >= cells.EXACT


def _by_python(source: str, block: bytes, first_line: int) -> list[dict[str, Any]]:
    text, decoder = block.decode(), json.JSONDecoder(object_pairs_hook=_without_repeats)
    records: list[Any] = []
    at = 0
    try:
        while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
            value, end = decoder.raw_decode(text, at)
            values = value if isinstance(value, list) else [value]
            if not all(isinstance(item, dict) for item in values):
                raise ValueError("it holds something other than an object")
            records += values
            at = end
    except (ValueError, RecursionError) as error:
        line = first_line + text.count("\n", 0, getattr(error, "pos", at))
        raise InputError(
            f"Line {line} of {source} is not a JSON object ({getattr(error, 'msg', error)}). "
            'Correct it: each line must be one, such as {"user": "a", "x": 1}.'
        ) from error
    return records


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError(f"a key is repeated among {[key for key, _ in pairs][:20]}")
    return record
