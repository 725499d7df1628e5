"""The one adapter that makes a `Source` of whatever TensorFlow functions define."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import nested, seeds
from tff_clientdata.sources import origins
from tff_clientdata.sources.clientwise import ClientwiseSource
from tff_clientdata.sources.source import Chunk, Source
from tff_clientdata.store import Block, Columns, Gatherer, Wanted
from tff_clientdata.tfdata import checks, convert
from tff_clientdata.tfdata.reader import DatasetReader
from tff_clientdata.tfdata.specs import element_of


class DatasetSource(ClientwiseSource, DatasetReader):
    """Clients whose examples are known only by reading the datasets that a subclass makes."""

    is_static = False

    @functools.cached_property
    def features(self) -> Any:
        return element_of(self.spec)

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        return np.array([checks.size_of(self.dataset(p)) for p in positions.tolist()], np.int64)

    def expected_sizes(self, positions: np.ndarray) -> np.ndarray:
        # Counting would make every worker read every client, and they might disagree.
        return np.ones(len(positions), np.int64)

    def _batches(self, position: int) -> Iterator[pa.RecordBatch]:
        element = self.gatherer.as_bytes
        chunks = convert.to_chunks(self.dataset(position), element)
        return (store.to_batch(element, chunk) for chunk in chunks)

    def read(self, position: int) -> Block:
        first, *others = self._batches(position)
        batch = pa.concat_batches([first, *others]) if others else first
        return Block.of_batch(self.gatherer.features, batch)

    def scan(self, positions: np.ndarray, wanted: Wanted, gatherer: Gatherer) -> Iterator[Chunk]:
        for position in positions.tolist():
            for number, batch in enumerate(self._batches(position)):
                columns = Columns.of_batch(self.gatherer.features, batch, wanted)
                yield Chunk(columns, np.array([len(batch)]), number > 0)


class DerivedDatasets(DatasetSource):
    """Clients that a user's function makes from a parent's.

    Attributes:
        parent: What the function is given.
        step: What the origin records.
    """

    parent: Source
    step: dict[str, Any]

    @functools.cached_property
    def features(self) -> Any:
        """TensorFlow does not tell text from bytes, so strings are text if what went in was."""
        element = element_of(self.spec)
        try:
            given = nested.items(self.parent.features)
        except ValueError:  # The parent's examples have no NumPy form.
            return element
        is_text = {path: own.text for path, own in given if own.dtype == "string"}
        all_are = bool(is_text) and all(is_text.values())
        found = (
            f.as_text if is_text.get(path, all_are) else f for path, f in nested.items(element)
        )
        return nested.pack(element, found)

    @property
    def identity(self) -> int:
        return seeds.derive(self.parent.identity, self.ids.identity)

    @property
    def origin(self) -> origins.Origin:
        return {"steps": [*origins.steps(self.parent.origin), self.step]}

    @property
    def attributes(self) -> store.Attributes:
        return self.parent.attributes
