"""Writing a store whose clients a partitioner makes."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import partition, store
from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.partition.base import ByColumn
from tff_clientdata.sources import origins, stored
from tff_clientdata.sources.source import Source


def write(
    element: Any,
    batches: Iterable[pa.RecordBatch],
    partitioner: Any,
    target: store.Target,
    outside: dict[str, tuple[store.Feature, list[pa.Array]]] | None = None,
) -> store.Store:
    """Writes rows as the clients that a partitioner, or a user's function, assigns them to.

    `outside` has the columns that only the partitioner reads, complete once `batches` ends.
    """
    unkept = outside or {}
    partitioner = partition.as_partitioner(partitioner)
    features = dict(zip(store.feature.schema(element).names, nested.leaves(element), strict=True))
    for name in partitioner.columns:
        if name not in features and name not in unkept:
            raise InputError(
                f"The partitioner reads the column {name!r}, but the columns are {list(features)}."
            )

    named = features | {name: feature for name, (feature, _) in unkept.items()}
    for name, assumed in partitioner.class_names.items():
        store.feature.common_classes(name, [assumed, named[name].class_names])

    def assign(table: pa.Table) -> Any:
        kept = (name for name in partitioner.columns if name not in unkept)
        columns = {name: _values(features[name], table[name]) for name in kept}
        for name, (feature, arrays) in unkept.items():
            columns[name] = _values(feature, pa.chunked_array(arrays))
        if isinstance(partitioner, ByColumn):
            columns = {name: _masked_where_empty(values) for name, values in columns.items()}
        return partitioner.assign(len(table), columns)

    origin = {**target.origin, "partitioner": partitioner.describe()}
    target = dataclasses.replace(target, origin=origin)
    return store.write_partitioned(element, batches, assign, target, partitioner.row_order)


def _values(feature: store.Feature, column: pa.ChunkedArray) -> np.ndarray:
    if feature.dtype == "string" and feature.shape == ():
        encoded = column.dictionary_encode().combine_chunks()  # One object per distinct label.
        return encoded.dictionary.to_numpy(zero_copy_only=False)[encoded.indices.to_numpy()]
    return store.to_arrays(feature, pa.record_batch({"values": column.combine_chunks()}))


def _masked_where_empty(values: Any) -> Any:
    """Marks missing text, which a store holds as empty text, so that it is not taken as a label."""
    is_text = isinstance(values, np.ndarray) and isinstance(next(values.flat, 0), str | bytes)
    return np.ma.masked_array(values, ~values.astype(bool)) if is_text else values


def repartition(
    source: Source,
    partitioner: Any,
    *,
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
) -> store.Store:
    """Does `ClientData.repartition`."""
    source = stored.with_known_text(source)
    batches = (source.gatherer.batch(chunk.columns) for chunk in source.chunks())
    step = {"step": "repartition", "partitioner": partition.as_partitioner(partitioner).describe()}
    origin = origins.after(source.origin, step, ["hierarchies"])
    target = store.Target(path, overwrite, memory_limit, origin)
    return write(source.features, batches, partitioner, target)
