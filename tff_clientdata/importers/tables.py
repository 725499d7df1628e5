"""`from_table`: a table's rows as clients."""

import collections
import os
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tff_clientdata import nested, store
from tff_clientdata.clientdata.arrow import ArrowClientData
from tff_clientdata.errors import InputError
from tff_clientdata.importers import partitioned
from tff_clientdata.ingest.tables import arrays


def from_table(
    source: Any,
    client_column: str | None = None,
    *,
    partitioner: Any = None,
    columns: Any = None,
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
) -> ArrowClientData:
    """Makes clients of a table's rows, by a column's values or by a partitioner."""
    if (client_column is None) == (partitioner is None):
        raise InputError("Pass exactly one of client_column= and partitioner=.")
    if not isinstance(source, Mapping):
        if os.fspath(source).endswith(".parquet"):
            table = pyarrow.parquet.read_table(source)
        else:
            types = {client_column: pa.string()} if client_column else {}
            options = pyarrow.csv.ConvertOptions(column_types=types)
            table = pyarrow.csv.read_csv(source, convert_options=options)
        source = {name: table[name].to_numpy() for name in table.column_names}
    names = columns or [name for name in source if name != client_column]
    chosen = collections.OrderedDict((name, source[name]) for name in names)
    features, values = zip(*map(arrays.column, nested.leaves(chosen)), strict=True)
    element = nested.pack(chosen, features)
    batch = pa.RecordBatch.from_arrays(list(values), schema=store.feature.schema(element))
    target = store.Target(path, overwrite, memory_limit)
    if partitioner is not None:
        return partitioned.write(element, [batch], partitioner, target)
    keys = arrays.column(source[client_column])[1]
    return ArrowClientData(store.write_rows(element, [(keys, batch)], target))
