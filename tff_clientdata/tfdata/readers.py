"""The reader of each kind of source. A view makes its datasets from its parents'."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_clientdata.base import nested
from tff_clientdata.base.autograph import unconverted
from tff_clientdata.sources.combined import Concatenation, Zip
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source
from tff_clientdata.sources.sql import SqlSource
from tff_clientdata.tfdata import checks, convert, mapped, sql
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.gate import wrap
from tff_clientdata.tfdata.reader import DatasetReader
from tff_clientdata.tfdata.specs import SpecLayout, layout_of, spec_of
from tff_clientdata.tfdata.steps import PIECE_BYTES, Steps
from tff_clientdata.tfdata.table import branch
from tff_clientdata.tfdata.view_tables import table_of

_variant = tf.data.experimental.to_variant


def reader_of(source: Source) -> DatasetReader:
    """Returns what makes a source's datasets. Any static source has one, a new backend too."""
    match source:
        case DatasetReader():  # It is defined by its datasets.
            return source
        # Without an index, a source's datasets are made from those of what it reads.
        case Selection(has_index=False, rows=None):
            return _SelectionReader(source)
        case Zip(has_index=False):
            return _ZipReader(source)
        case Concatenation(has_index=False):
            return _ConcatenationReader(source)
        case SqlSource():
            return sql.RecordReader(source)
        case sql.ParsedRecords():
            return sql.ParsedRecordReader(source)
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
        """Returns a dataset of the parent's with the selection's features."""
        if (paths := self._source.paths) is None:
            return dataset
        numbered = nested.numbered(dataset.layout.spec)
        if tf.nest.flatten(numbered) == tf.nest.flatten(nested.arranged(numbered, paths)):
            return wrap(dataset, self.layout)  # The same components need no `map`.
        return wrap(dataset.map(_Arrange(paths, dataset.layout, self.layout)), self.layout)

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


class _Arrange:
    """The function that a selection maps. Its `trace_key` lets all clients share one trace."""

    def __init__(self, paths: Any, given: SpecLayout, layout: SpecLayout) -> None:
        self.trace_key = repr(paths), layout
        self._paths, self._given, self._layout = paths, given, layout

    @unconverted
    def __call__(self, *args: Any) -> Any:
        return self._layout.flatten(nested.arranged(self._given.element(args), self._paths))


class _ZipReader(DatasetReader):
    def __init__(self, source: Zip) -> None:
        self._source, self.ids = source, source.ids
        self._readers = nested.map_leaves(reader_of, source.structure)
        self.spec = nested.map_leaves(lambda reader: reader.spec, self._readers)

    def eager(self, position: int) -> tf.data.Dataset:
        datasets = nested.map_leaves(lambda reader: reader.dataset(position), self._readers)
        if self._source.is_static:
            return _zipped(datasets, self.layout)
        if tf.executing_eagerly():
            self._source.sizes(self._source.only(position))
        # It is checked again while reading, since a part with a random filter has no fixed size.
        return _zipped(datasets, self.layout, str(self.ids.at(position)))

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        datasets = nested.map_leaves(lambda reader: reader.graph_dataset(position), self._readers)
        client = None if self._source.is_static else self.graph_ids.text(position)
        return _zipped(datasets, self.layout, client)


def _zipped(datasets: Any, layout: SpecLayout, client: Any = None) -> ClientDataset:
    """Zips a structure of datasets. Given their client's id, it fails if their lengths differ."""
    if client is None:
        return wrap(tf.data.Dataset.zip(datasets), layout)
    parts = tuple(tf.nest.flatten(datasets))  # In the order of the result's components.
    lengths = tf.stack([part.cardinality() for part in parts])

    def by_length() -> tf.Tensor:
        return _if_all_equal(lengths, client, _variant(tf.data.Dataset.zip(parts)))

    def by_marking_ends() -> tf.Tensor:
        marked = tuple(map(_with_end_marked, parts))
        named = tf.data.Dataset.zip((tf.data.Dataset.from_tensors(client).repeat(), marked))
        return _variant(wrap(named).filter(_end_together).map(_values))

    variant = tf.cond(tf.reduce_all(lengths >= 0), by_length, by_marking_ends)
    return wrap(tf.data.experimental.from_variant(variant, layout.spec), layout).keeping(parts)


def _with_end_marked(dataset: ClientDataset) -> ClientDataset:
    """Puts each example's component tensors in an `Optional`, and adds an empty one at the end."""
    dtypes, shapes = dataset.layout.attributes.values()
    flat = wrap(dataset, layout_of(tuple(map(tf.TensorSpec, shapes, dtypes))))
    end = tf.data.Dataset.from_tensors(tf.experimental.Optional.empty(flat.element_spec))
    return flat.map(_present).concatenate(end)


def _present(*components: tf.Tensor) -> Any:
    return tf.experimental.Optional.from_value(components)


def _end_together(client: tf.Tensor, parts: tuple[Any, ...]) -> tf.Tensor:
    present = tf.stack([part.has_value() for part in parts])
    return _if_all_equal(present, client, present[0])


def _values(_: tf.Tensor, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part.get_value() for part in parts)


def _if_all_equal(values: tf.Tensor, client: Any, result: tf.Tensor) -> tf.Tensor:
    message = "zip needs equal numbers of examples in every part, but they differ for client"
    return checks.guarded(result, tf.reduce_all(tf.equal(values, values[0])), message, client)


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
            return _variant(checks.checked(dataset, self.layout, position))

        variant = branch(position, starts, read)
        return wrap(tf.data.experimental.from_variant(variant, self.layout.spec), self.layout)
