"""Map-style datasets, such as PyTorch's, and lists of tuples: a length, and a row at each index."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import arrays
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, Ready, Span
from tff_clientdata.ingest.tables.options import Options

_SOURCE = "the dataset"
_FIRST_ROWS = 16  # They tell how many rows fit in a chunk.


def is_indexed(source: Any) -> bool:
    """Tells whether a value has rows by index, and is not just a string or one array."""
    kind = type(source)
    is_single = isinstance(source, str | bytes) or hasattr(kind, "__array__")
    return hasattr(kind, "__len__") and hasattr(kind, "__getitem__") and not is_single


def read(dataset: Any, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields the rows in order, holding only a chunk of them at a time."""
    start, size, keys = 0, _FIRST_ROWS, None
    if not len(dataset):
        yield Chunk([], {}, [Span(_SOURCE, 0, 0)], is_open=True)
    while start < len(dataset):
        rows = [_parts(dataset[index]) for index in range(start, min(start + size, len(dataset)))]
        keys = _keys(rows[0]) if keys is None else keys
        for index, row in enumerate(rows, start):
            if _keys(row) != keys:
                raise InputError(
                    f"Item {index} of {_SOURCE} has the parts {sorted(map(str, _keys(row)))}, but "
                    f"item 0 has {sorted(map(str, keys))}. Give every item the same parts."
                )
        (chunk,) = arrays.read(named(_transposed(rows), options.column_names), options, keep)
        yield dataclasses.replace(chunk, spans=[Span(_SOURCE, start, len(rows))])
        held = (c.array if isinstance(c, Ready) else c for c in nested.leaves(chunk.columns))
        row_bytes = sum(column.nbytes for column in held) // len(rows) + 128 * len(keys)
        start, size = start + len(rows), max(1, 4 * options.block_bytes // max(row_bytes, 1))


def named(columns: Any, names: Sequence[str] | None) -> Any:
    """Returns a tuple of columns as a dict, if there are names for them."""
    if names is None:
        return columns
    if not isinstance(columns, tuple):
        raise InputError(
            "column_names= names the items of tuples, but these have names. Remove it."
        )
    if not len(columns) == len(names) == len(set(names)):
        raise InputError(
            f"column_names must be {len(columns)} different names, one for each item of a tuple, "
            f"not {names}."
        )
    return dict(zip(names, columns, strict=True))


def _parts(item: Any) -> Any:
    if isinstance(item, Mapping | tuple):
        return item
    return tuple(item) if isinstance(item, list) else (item,)


def _keys(row: Any) -> set[Any]:
    return {key for key, _ in nested.children(row) or ()}


def _transposed(rows: list[Any]) -> Any:
    """Returns a column for each part of some rows. A nest of tensors is split further."""
    columns = []
    for key, first in nested.children(rows[0]) or ():
        values = [row[key] for row in rows]
        has_tensors = any(arrays.is_tensor(type(leaf)) for leaf in nested.leaves(first))
        is_nest = has_tensors and nested.children(first) is not None
        is_nest = is_nest and all(_keys(own) == _keys(first) for own in values)
        columns.append(_transposed(values) if is_nest else values)
    return nested.rebuild(rows[0], columns)
