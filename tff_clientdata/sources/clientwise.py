"""The base of backends that hold each client apart, as a block of its own."""

import abc

import numpy as np

from tff_clientdata.base.spans import groups
from tff_clientdata.sources.source import Rows, Source
from tff_clientdata.store import Block, Columns, Wanted
from tff_clientdata.store.columns import Piece


class ClientwiseSource(Source):
    """Does `take` with `read`, which is all that a simple backend needs to write."""

    @abc.abstractmethod
    def read(self, position: int) -> Block:
        """Returns all of a client's examples."""

    def read_range(self, position: int, start: int, stop: int) -> tuple[Block, int]:
        """Returns a block with at least these examples of a client, and the index of its first."""
        return self.read(position), 0

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        return np.array([self.read(p).num_rows for p in positions.tolist()], np.int64)

    def take(self, positions: np.ndarray, rows: Rows | None, wanted: Wanted) -> Columns:
        if rows is None:
            blocks = map(self.read, positions.tolist())
            return Columns.joined([Columns.of_block(block, wanted) for block in blocks])
        pieces = []
        for position, places in groups(rows.spread(positions)):
            own = rows.indices[places]
            block, first = self.read_range(position, int(own.min()), int(own.max()) + 1)
            pieces.append(Piece(block, wanted, own - first, places))
        return Columns(len(rows.indices), pieces)
