"""Rows that have been found, but not yet copied or decoded."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata.base.spans import as_indices, as_slice, groups
from tff_clientdata.store.block import Block
from tff_clientdata.store.feature import Feature

Wanted = Mapping[int, int]
"""Which features to read: for each column of the result, the number of the feature that fills it.

Features are numbered in the order of `nested.leaves`.
"""


class Piece(NamedTuple):
    """Some rows and columns of one block, and the part of a result that they fill.

    Attributes:
        block: What holds them.
        wanted: The block's column for each column of the result that this piece fills.
        rows: The block's rows, in any order.
        places: The result's row for each of those, ascending.
    """

    block: Block
    wanted: Wanted
    rows: slice | np.ndarray
    places: slice | np.ndarray

    def moved(self, places: slice | np.ndarray) -> "Piece":
        """Returns the piece as part of a larger result, where its own result fills `places`."""
        own = self.places
        if not isinstance(places, slice):
            own = as_slice(places[own])
        elif isinstance(own, slice):
            own = slice(own.start + places.start, own.stop + places.start)
        else:
            own = own + places.start
        return Piece(self.block, self.wanted, self.rows, own)


class Columns(NamedTuple):
    """A table of `num_rows` examples, still encoded. A `Gatherer` copies it out.

    Views only renumber its pieces, so examples are copied once however many views they pass.
    """

    num_rows: int
    pieces: list[Piece]

    @classmethod
    def of_block(cls, block: Block, wanted: Wanted, rows: np.ndarray | None = None) -> "Columns":
        """Returns these rows of a block, or all of them."""
        places = slice(0, block.num_rows if rows is None else len(rows))
        return cls(places.stop, [Piece(block, wanted, places if rows is None else rows, places)])

    @classmethod
    def of_batch(
        cls,
        features: list[Feature],
        batch: pa.RecordBatch,
        wanted: Wanted,
        rows: np.ndarray | None = None,
    ) -> "Columns":
        """Returns these rows, or all, of a batch that has these features in the store's layout."""
        return cls.of_block(Block.of_batch(features, batch), wanted, rows)

    @classmethod
    def joined(cls, tables: "list[Columns]") -> "Columns":
        """Returns the rows of each table in turn."""
        pieces, start = [], 0
        for table in tables:
            places = slice(start, start := start + table.num_rows)
            pieces += [piece.moved(places) for piece in table.pieces]
        return cls(start, pieces)


class RowFinder:
    """Finds any rows of a table by their numbers, at one cost however many views made the table."""

    def __init__(self, table: Columns) -> None:
        by_columns: dict[tuple[int, ...], list[Piece]] = {}  # The parts of a zip fill their own.
        for piece in table.pieces:
            by_columns.setdefault(tuple(piece.wanted), []).append(piece)
        self._layers = [_Layer(table.num_rows, pieces) for pieces in by_columns.values()]

    def find(self, numbers: np.ndarray) -> Columns:
        """Returns the rows with these numbers."""
        return Columns(len(numbers), [own for layer in self._layers for own in layer.find(numbers)])


class _Layer:
    """The block, and the row in it, of each of a table's rows, for pieces that fill one column."""

    def __init__(self, num_rows: int, pieces: list[Piece]) -> None:
        self._rows = np.zeros(num_rows, np.int64)
        # For each row, the number of its block in `_blocks`, or 0 if no piece here fills it.
        self._owners = np.zeros(num_rows, np.min_scalar_type(len(pieces)))
        numbers: dict[tuple[Block, tuple[int, ...]], int] = {}
        for block, wanted, rows, places in pieces:
            key = block, tuple(wanted.values())
            self._owners[places] = numbers.setdefault(key, len(numbers) + 1)
            self._rows[places] = as_indices(rows)
        self._blocks = {
            number: (block, dict(zip(pieces[0].wanted, columns, strict=True)))
            for (block, columns), number in numbers.items()
        }
        self._has_one_block = len(numbers) == 1 and self._owners.all()

    def find(self, numbers: np.ndarray) -> list[Piece]:
        rows = self._rows.take(numbers)
        if self._has_one_block:
            return [Piece(*self._blocks[1], rows, slice(0, len(rows)))]
        owned = groups(self._owners.take(numbers))
        return [Piece(*self._blocks[own], rows[places], places) for own, places in owned if own]
