"""Datasets of the clients in a SQLite file: their records, and those records parsed."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.formats.tff_sqlite import quote
from tff_clientdata.sources.converted import Converted
from tff_clientdata.sources.sql import SqlSource
from tff_clientdata.store.decode import Run
from tff_clientdata.store.values import objects
from tff_clientdata.tfdata import convert, mapped
from tff_clientdata.tfdata.gate import wrap
from tff_clientdata.tfdata.reader import DatasetReader
from tff_clientdata.tfdata.specs import element_of, spec_of


class RecordReader(DatasetReader):
    """Makes datasets of serialized records."""

    def __init__(self, source: SqlSource) -> None:
        self._source, self.ids, self.spec = source, source.ids, spec_of(source.features)

    def small_client(self, position: int) -> np.ndarray | None:
        """Returns a client's records, unless they are too many to hold at once."""
        chunks = self._source.records(position)
        first = next(chunks, objects(()))
        return first if next(chunks, None) is None else None

    def eager(self, position: int) -> tf.data.Dataset:
        source = self._source
        if (records := self.small_client(position)) is not None:
            return convert.from_runs((source.features,), self.layout, [Run(records)], len(records))
        size = source.sizes(source.only(position))[0]
        streamed = wrap(self._query(source.queries.records(position))).keeping(source.copy)
        return streamed.apply(tf.data.experimental.assert_cardinality(size))

    @functools.cached_property
    def _runs(self) -> list[mapped.GraphArray]:
        return [*map(mapped.GraphArray, self._source.queries.runs or ())]

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        self._source.check_unchanged()
        mapped.keep_alive(position.graph, self._source.copy)
        return self._query(self.graph_query(position))

    def graph_query(self, position: tf.Tensor) -> tf.Tensor:
        """Builds the text of `Queries.records` in a graph."""
        text = tf.strings.regex_replace(self.graph_ids.text(position), "'", "''")
        text = tf.strings.regex_replace(text, r"\x00", quote("\0")[1:-1])
        runs = ""
        if self._runs:
            offsets, *ends = self._runs
            start, stop = tf.unstack(offsets.window(position, 2), 2)
            firsts, lasts = (tf.strings.as_string(end.window(start, stop - start)) for end in ends)
            runs = tf.strings.reduce_join(tf.strings.join([",(", firsts, ",", lasts, ")"]), 0)
        head, middle, tail = self._source.queries.parts
        return tf.strings.join([head, "'", text, "'", middle, runs, tail])

    def _query(self, query: Any) -> tf.data.Dataset:
        return tf.data.experimental.SqlDataset("sqlite", self._source.split.uri, query, tf.string)


class ParsedRecords(Converted):
    """A file's records, parsed to a spec of fixed shapes by a decoder of tensors and datasets."""

    parent: SqlSource

    def __init__(self, records: SqlSource, spec: Any, decoder: Callable[[Any], Any]) -> None:
        super().__init__(records, element_of(spec))
        self.decoder = decoder

    @functools.cached_property
    def parse(self) -> Callable[[tf.Tensor], list[tf.Tensor]]:
        """From a vector of records to each feature's values."""
        decoder = self.decoder
        function = tf.function(lambda records: [*decoder(records).values()], autograph=False)
        return function.get_concrete_function(tf.TensorSpec([None], tf.string))

    def convert(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        records = tf.constant(store.to_arrays(self.parent.features, batch), tf.string)
        arrays = nested.pack(self.features, [tensor.numpy() for tensor in self.parse(records)])
        return store.to_batch(self.features, arrays)


class ParsedRecordReader(DatasetReader):
    """Makes datasets of parsed records. A small client is parsed in one call."""

    def __init__(self, source: ParsedRecords) -> None:
        self._source, self._records = source, RecordReader(source.parent)
        self.ids, self.spec = source.ids, spec_of(source.features)

    def eager(self, position: int) -> tf.data.Dataset:
        records = self._records.small_client(position) if tf.executing_eagerly() else None
        if records is not None:
            # A bad record fails below instead: when it is reached, where `ignore_errors` sees it.
            with contextlib.suppress(tf.errors.InvalidArgumentError, tf.errors.DataLossError):
                runs = [*map(Run, self._source.parse(tf.constant(records, tf.string)))]
                features = tuple(self._source.gatherer.features)
                return convert.from_runs(features, self.layout, runs, len(records))
        return self._source.decoder(self._records.dataset(position))

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        return self._source.decoder(self._records.graph_dataset(position))
