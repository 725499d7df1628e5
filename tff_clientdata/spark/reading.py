"""A `ClientData` as a Spark DataFrame, whose partitions read the stores' own files."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tff_clientdata import export
from tff_clientdata.base import lazy, limits
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.clientdata.base import ClientData, ClientDataView
from tff_clientdata.pipelines import inputs
from tff_clientdata.sources.selection import RowMap, Selection
from tff_clientdata.sources.source import SCAN_BYTES, Source, source_of, span_of
from tff_clientdata.spark import attempts
from tff_clientdata.spark.mapping import dumps, loaded

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Spark has no unsigned integers and no half floats, and takes only the usual strings.
_SPARK_TYPES = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.large_string(): pa.string(),
    pa.large_binary(): pa.binary(),
}


def read(spark: SparkSession, data: ClientData, client_column: str = "client_id") -> DataFrame:
    """Returns the table of `export.to_arrow` as a DataFrame, which executors read when it is used.

    Its rows are in the order of `client_ids`, and an empty client has none. Unsigned integers and
    half floats become the next type of Spark's that holds them.

    Args:
        spark: The session. Its executors need this package too.
        data: The clients. Their stores must be on a filesystem that every executor mounts.
        client_column: The name of the first column, which holds each row's client id as text.
    """
    attempts.check_session(spark)
    source = inputs.Reader(source_of(data), limits.DEFAULT_MEMORY_LIMIT).source
    # This keeps a temporary store alive as long as the session, in which DataFrames may read it.
    weakref.finalize(spark, id, source)
    pickled, offsets = dumps(source), _offsets(source)
    first = _table(source, offsets, 0, min(1, offsets[-1]), client_column)
    schema = pa.schema([(field.name, _for_spark(field.type)) for field in first.schema])
    total, step = offsets.item(-1), max(1, SCAN_BYTES // (source.row_bytes + 64))

    def task(starts: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        own = loaded(pickled)
        own_offsets = _offsets(own)
        for start in (start for batch in starts for start in batch[0].to_pylist()):
            table = _table(own, own_offsets, start, min(start + step, total), client_column)
            yield from table.cast(schema).to_batches()

    partitions = total * source.row_bytes // attempts.TASK_BYTES + 1
    spark_schema = lazy.require("pyspark.sql.pandas.types", "spark").from_arrow_schema(schema)
    return spark.range(0, total, step, partitions).mapInArrow(task, spark_schema)


def _offsets(source: Source) -> np.ndarray:
    return offsets_of(source.sizes(source.all_positions()))


def _table(source: Source, offsets: np.ndarray, start: int, stop: int, column: str) -> pa.Table:
    """Returns a range of the rows of `export.to_arrow`."""
    span = span_of(offsets, start, stop)
    filled = span.sizes.nonzero()[0] if stop > start else slice(None)
    rows = RowMap.of(span.sizes[filled], span.rows.indices)
    view = Selection(source, None, span.positions[filled], rows)
    return export.to_arrow(ClientDataView(view), column)


def _for_spark(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _for_spark(field.type)) for field in kind])
    if pa.types.is_nested(kind):
        return pa.list_(_for_spark(kind.value_type))
    return _SPARK_TYPES.get(kind, kind)
