"""The dtype `"json"`, which keeps a column's values, whatever their forms, as JSON text."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables.chunk import Chunk, Ready
from tff_clientdata.ingest.tables.options import Options


def in_record(record: Any, names: Sequence[str]) -> Any:
    """Returns a row, or a list of rows, with JSON text at the paths `names`."""
    return _replaced(record, names, _text)


def in_columns(columns: Any, names: Sequence[str]) -> Any:
    """Returns a dict of columns with JSON text at the paths `names`."""
    return _replaced(columns, names, _column)


def in_chunks(chunks: Iterable[Chunk], options: Options) -> Iterator[Chunk]:
    """Yields chunks of Arrow columns with JSON text in those whose dtype asks for it."""
    for chunk in chunks:
        yield dataclasses.replace(chunk, columns=in_columns(chunk.columns, options.json_columns))


def _replaced(value: Any, names: Sequence[str], convert: Callable[[Any], Any]) -> Any:
    if not names:
        return value
    if isinstance(value, pa.StructArray):
        parts = in_columns(dict(zip(value.type.names, value.flatten(), strict=True)), names)
        return pa.StructArray.from_arrays(list(parts.values()), list(parts))
    if isinstance(value, pa.Array) and pa.types.is_nested(value.type):
        raise InputError(f"The dtype 'json' cannot reach {names[0]!r} in a list. Name the list.")
    if not isinstance(value, Mapping):  # The paths go on inside each of its items.
        is_rows = isinstance(value, list) or getattr(value, "dtype", None) == "O"
        return [in_record(item, names) for item in value] if is_rows else value
    parts = dict(value)
    for key, part in value.items():
        inner = [name[len(f"{key}/") :] for name in names if name.startswith(f"{key}/")]
        parts[key] = convert(part) if str(key) in names else _replaced(part, inner, convert)
    return parts


def _column(values: Any) -> pa.Array | None:
    if values is None:  # The column is not read.
        return None
    if isinstance(values, Ready):
        raise InputError(f"The dtype 'json' is not for {values.feature} tensors. Change dtypes=.")
    if isinstance(values, Mapping):
        values = pa.table(dict(values))
    rows = values.to_pylist() if hasattr(values, "to_pylist") else values
    return pa.array(map(_text, rows), pa.large_string())


def _text(value: Any) -> str | None:
    if value is None or (isinstance(value, float) and value != value):
        return None
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(
        f"The dtype 'json' cannot hold a value of the type {type(value).__name__}. Convert it, or "
        "change dtypes=."
    )
