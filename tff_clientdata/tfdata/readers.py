"""The reader of each kind of source."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_clientdata.base import nested
from tff_clientdata.sources.combined import Concatenation, Zip
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source
from tff_clientdata.sources.sql import SqlSource
from tff_clientdata.tfdata import checks, compose, convert, mapped, sql
from tff_clientdata.tfdata.gate import wrap
from tff_clientdata.tfdata.reader import DatasetReader
from tff_clientdata.tfdata.specs import spec_of
from tff_clientdata.tfdata.steps import PIECE_BYTES, Steps
from tff_clientdata.tfdata.view_tables import table_of


def reader_of(source: Source) -> DatasetReader:
    """Returns what makes a source's datasets. Any static source has one, a new backend too."""
    if isinstance(source, DatasetReader):  # It is defined by its datasets.
        return source
    if not source.has_index:  # Its datasets are made from those of what it reads.
        if isinstance(source, Selection) and source.rows is None:
            return _SelectionReader(source)
        for kind, reader in _READERS:
            if isinstance(source, kind):
                return reader(source)
    return _TableReader(source)


class _TableReader(DatasetReader):
    """Slices what `take` finds, and in a graph what the source's table reads."""

    def __init__(self, source: Source) -> None:
        self._source, self.ids, self.spec = source, source.ids, spec_of(source.features)
        self._features = tuple(source.gatherer.features)

    def eager(self, position: int) -> tf.data.Dataset:
        gatherer, columns = self._source.gatherer, self._source.client(position)
        if columns.num_rows * self._source.row_bytes > 4 * PIECE_BYTES:  # Too large for a tensor.
            return wrap(self._in_pieces(position), self.layout).keeping(self._in_pieces)
        runs = gatherer.runs(columns)
        return convert.from_runs(self._features, self.layout, runs, columns.num_rows)

    @functools.cached_property
    def _in_pieces(self) -> Callable[[int], Any]:
        signature = [tf.TensorSpec([], tf.int64)]
        return tf.function(self._steps.client, input_signature=signature, autograph=False)

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        return self._steps.client(position)

    @functools.cached_property
    def _steps(self) -> Steps:
        table = table_of(self._source, range(len(self._features)))
        return Steps(table, self.layout, len(self.ids))

    @property
    def steps(self) -> Steps | None:
        return self._steps if self._steps.can_unbatch else None


class _SelectionReader(DatasetReader):
    def __init__(self, source: Selection) -> None:
        self._source, self._parent, self.ids = source, reader_of(source.parent), source.ids
        self.spec = source.arrange(self._parent.spec)

    def _arranged(self, dataset: Any) -> Any:
        paths = self._source.paths
        return dataset if paths is None else compose.arranged(dataset, paths, self.layout)

    def eager(self, position: int) -> tf.data.Dataset:
        positions = self._source.positions
        there = position if positions is None else positions.item(position)
        return self._arranged(self._parent.dataset(there))

    @functools.cached_property
    def _positions(self) -> mapped.GraphArray | None:
        positions = self._source.positions
        return None if positions is None else mapped.GraphArray(positions)

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        there = position if self._positions is None else self._positions.take(position)
        return self._arranged(self._parent.graph_dataset(there))


class _ZipReader(DatasetReader):
    def __init__(self, source: Zip) -> None:
        self._source, self.ids = source, source.ids
        self._readers = nested.map_leaves(reader_of, source.structure)
        self.spec = nested.map_leaves(lambda reader: reader.spec, self._readers)

    def eager(self, position: int) -> tf.data.Dataset:
        datasets = nested.map_leaves(lambda reader: reader.dataset(position), self._readers)
        if self._source.is_static:
            return compose.joined(datasets, self.layout)
        if tf.executing_eagerly():
            self._source.sizes(self._source.only(position))
        # It is checked again while reading, since a part with a random filter has no fixed size.
        return compose.joined(datasets, self.layout, str(self.ids.at(position)))

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        datasets = nested.map_leaves(lambda reader: reader.graph_dataset(position), self._readers)
        client = None if self._source.is_static else self.graph_ids.text(position)
        return compose.joined(datasets, self.layout, client)


class _ConcatenationReader(DatasetReader):
    def __init__(self, source: Concatenation) -> None:
        self._source, self.ids = source, source.ids
        self._readers = [*map(reader_of, source.parts)]
        self.spec = self._readers[0].spec

    def eager(self, position: int) -> tf.data.Dataset:
        part, there = self._source.locate(position)
        return self._readers[part].dataset(there)

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        starts = self._source.starts.tolist()

        def read(part: int) -> Any:
            dataset = self._readers[part].graph_dataset(position - starts[part])
            return checks.checked(dataset, self.layout, position)

        return compose.choose(position, starts, read, self.layout)


_READERS: list[tuple[type, Any]] = [
    (Zip, _ZipReader),
    (Concatenation, _ConcatenationReader),
    (SqlSource, sql.RecordReader),
    (sql.ParsedRecords, sql.ParsedRecordReader),
]
