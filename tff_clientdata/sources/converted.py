"""The view whose examples are made from a parent's, one for one, by code of this library's."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.sources.source import Rows, Source
from tff_clientdata.store import Columns, Wanted


class Converted(Source):
    """A static parent's examples, converted to other `features`.

    It casts them as they are. A subclass that does more overrides `convert`.
    """

    def __init__(self, parent: Source, features: Any) -> None:
        self.parent, self.ids, self.features = parent, parent.ids, features
        self.has_index, self.row_bytes = parent.has_index, parent.row_bytes

    def convert(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns a batch of the parent's examples as one of this source's."""
        return store.encode.conform(self.features, self.gatherer.schema, batch)

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.parent.sizes(positions)

    def take(self, positions: np.ndarray, rows: Rows | None, wanted: Wanted) -> Columns:
        gatherer = self.parent.gatherer
        batch = gatherer.batch(self.parent.take(positions, rows, gatherer.everything))
        return Columns.of_batch(self.gatherer.features, self.convert(batch), wanted)

    @property
    def identity(self) -> int:
        return self.parent.identity

    @property
    def origin(self) -> dict[str, Any]:
        return self.parent.origin

    @property
    def attributes(self) -> store.Attributes:
        return self.parent.attributes
