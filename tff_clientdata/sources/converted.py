"""The view whose examples are made from a parent's, one for one, by code of this library's."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.sources.source import Rows, Source
from tff_clientdata.store import Columns, Wanted


class Converted(Source):
    """A static parent's examples, converted to other `features`.

    It casts them as they are. A subclass that does more overrides `convert`.
    """

    def __init__(self, parent: Source, features: Any) -> None:
        self.parent, self.ids, self.features = parent, parent.ids, features
        self.has_index, self.row_bytes = parent.has_index, parent.row_bytes
        self.is_remote = parent.is_remote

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


class Loosened(Converted):
    """A parent's examples under the shapes of another element, which leaves more sizes open."""

    def __init__(self, parent: Source, like: Any) -> None:
        def loosened(own: store.Feature, other: store.Feature) -> store.Feature:
            return dataclasses.replace(own, shape=other.shape) if own.kind == other.kind else own

        super().__init__(parent, nested.map_leaves(loosened, parent.features, like))

    def convert(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        features = zip(self.parent.gatherer.features, self.gatherer.features, strict=True)
        columns = [
            column
            if old.parts == new.parts
            else store.to_column(new, store.to_arrays(old, pa.record_batch({"values": column})))
            for (old, new), column in zip(features, batch.columns, strict=True)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self.gatherer.schema)
