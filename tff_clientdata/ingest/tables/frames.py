"""Data frames: pandas, Polars, and whatever else can give an Arrow table."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tff_clientdata.ingest.tables import arrays, hugging_face
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, from_batches, needed
from tff_clientdata.ingest.tables.options import Options


def read_pandas(frame: Any, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields a `DataFrame`. The levels of its index that have names count as columns."""
    names = ["/".join(map(str, c)) if isinstance(c, tuple) else str(c) for c in frame.columns]
    levels = {
        str(name): frame.index.get_level_values(at)
        for at, name in enumerate(frame.index.names)
        if name is not None and str(name) not in names
    }
    needed(arrays.SOURCE, names, keep)
    series = {name: frame.iloc[:, at] if keep(name) else None for at, name in enumerate(names)}
    yield from arrays.read(levels | series, options, keep)


def read_polars(frame: Any, keep: Keep) -> Iterator[Chunk]:
    """Yields a Polars `DataFrame`."""
    kept = {name: arrays.from_polars(name, frame[name]) for name in frame.columns if keep(name)}
    yield from from_batches(arrays.SOURCE, frame.columns, pa.table(kept).to_batches(), keep)


def read_arrow(table: pa.Table, keep: Keep) -> Iterator[Chunk]:
    """Yields an Arrow table, batch by batch."""
    names, classes = column_names(table.schema), hugging_face.declared_classes(table.schema)
    yield from from_batches(arrays.SOURCE, names, table.to_batches(), keep, classes=classes)


def column_names(schema: pa.Schema) -> list[str]:
    """Returns a schema's names, but for those under which pandas saves an index without one."""
    return [name for name in schema.names if not name.startswith("__index_level_")]
