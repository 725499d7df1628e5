"""What every reader yields: some rows of a table, with their columns as the source has them."""

import dataclasses
import difflib
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import limits, nested
from tff_clientdata.base.errors import InputError

CELLS = pa.opaque(pa.string(), "cells", "tff_clientdata")
"""The type of text that has no declared type, and may spell numbers, booleans or dates."""

BINARY = (pa.binary(), pa.large_binary())

Keep = Callable[[str], bool]
"""Tells whether a column is needed."""


Classes = Mapping[str, tuple[str, ...]]
"""For some columns, by their paths' names, what the integers 0, 1 and so on stand for."""


@dataclasses.dataclass(frozen=True)
class Ready:
    """A column that is in the store's layout already."""

    feature: store.Feature
    array: pa.Array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice) -> "Ready":
        return Ready(self.feature, self.array[rows])


class Span(NamedTuple):
    """Consecutive rows of one file, or of a table in memory."""

    source: str
    start: int
    size: int


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Some rows. A reader yields at least one chunk, so that even an empty table has names.

    Attributes:
        names: All of the table's columns.
        columns: The needed ones: Arrow arrays or `Ready`, perhaps nested in dicts and tuples.
        spans: Where the rows come from.
        is_open: Whether other rows may have other columns, as in JSON.
        semicolons: Whether semicolons separate the cells, as they do where decimals have commas.
        like: If the columns came in a tuple, that tuple, whose type the element then gets.
        images: The columns that hold image files, with their channels if those are declared.
        classes: The class names that the source declares.
    """

    names: Sequence[str]
    columns: dict[str, Any]
    spans: Sequence[Span]
    is_open: bool = False
    semicolons: bool = False
    like: Any = None
    images: dict[str, int | None] = dataclasses.field(default_factory=dict)
    classes: Classes = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return sum(span.size for span in self.spans)

    def pieces(self, rows: int) -> Iterator["Chunk"]:
        """Yields the same rows, at most so many at a time."""

        done = 0
        for source, first, size in self.spans:
            for start in range(0, size, rows):
                span = Span(source, first + start, min(rows, size - start))
                cut = operator.itemgetter(slice(done, done := done + span.size))
                columns = nested.map_leaves(cut, self.columns)
                yield dataclasses.replace(self, columns=columns, spans=[span])

    def where(self, row: int) -> str:
        """Names a row, for a message."""
        for span in self.spans:
            if row < span.size:
                break
            row -= span.size
        return f"row {span.start + row + 1} of {span.source} (its first row of data is row 1)"


Reader = Callable[[Keep], Iterator[Chunk]]
"""Starts reading a table. It may be called several times."""


def from_batches(
    source: str, names: Sequence[str], batches: Iterable[pa.RecordBatch], keep: Keep, **flags: Any
) -> Iterator[Chunk]:
    """Yields the chunks of a table whose batches hold at least the needed columns."""
    kept = needed(source, names, keep)
    start = 0
    for batch in batches:
        if len(batch):
            columns = {name: batch.column(name) for name in kept}
            yield Chunk(names, columns, [Span(source, start, len(batch))], **flags)
            start += len(batch)
    if not start:
        yield Chunk(names, {}, [Span(source, 0, 0)], **flags)


def needed(source: str, names: Sequence[str], keep: Keep) -> list[str]:
    """Returns the names to read, each of which must be that of one column only."""
    if len(names) > limits.MAX_FEATURES:
        raise InputError(f"{source} has {len(names):,} columns, over {limits.MAX_FEATURES:,}.")
    kept: dict[str, None] = {}
    for name in filter(keep, names):
        if name in kept:
            raise InputError(
                f"Two columns of {source} are named {name!r}. Rename one (for a CSV or Excel file, "
                "pass column_names=), or leave both out with columns=."
            )
        kept[name] = None
    return list(kept)


def check_depth(name: str, depth: int) -> None:
    """Raises if a column is past the limit on nesting."""
    if depth > limits.MAX_NESTING:
        raise InputError(f"The column {name!r} is nested over {limits.MAX_NESTING} deep.")


def is_too_sparse(rows: int, columns: int, filled: int) -> bool:
    """Tells whether a table with so few values is past the limit on empty cells."""
    return rows * columns - filled > max(limits.MAX_EMPTY_CELLS, 99 * filled)


def no_column(argument: str, name: str, names: Sequence[str]) -> InputError:
    """Returns the error for a name that is not a column's."""
    folded = {other.casefold(): other for other in names}
    close = difflib.get_close_matches(name.casefold(), folded, 1)
    hint = f"Did you mean {folded[close[0]]!r}?" if close else "Name one of those."
    if list(names[:2]) == ["column0", "column1"]:
        hint = "The first row was read as data: pass column_names=, or header=True."
    shown = ", ".join(repr(other[:60]) for other in names[:40]) + ", ..." * (len(names) > 40)
    return InputError(f"{argument} names {name!r}, but the columns are [{shown}]. {hint}")
