"""Parquet files."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tff_clientdata.ingest.tables import dates, frames, hugging_face
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, from_batches, needed
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.streams import File


def read(file: File, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields the needed columns, in batches of bounded size however large the row groups are."""
    with file.seekable() as source:
        reader = _open(source, "us")
        names = frames.column_names(reader.schema_arrow)
        kept = needed(file.path, names, keep)
        index = {n: rows for n, rows in _range_index(reader).items() if n not in names}
        size = _batch_size(reader, kept, 4 * options.block_bytes)
        batches = reader.iter_batches(size, columns=kept)
        if legacy := [
            c.path for c in reader.schema if c.physical_type == "INT96" and c.path in kept
        ]:
            nanoseconds = _open(source, "ns").iter_batches(size, columns=kept)
            batches = (_exact(*pair, legacy) for pair in zip(batches, nanoseconds, strict=True))
        for name, rows in index.items():
            batches = _numbered(batches, name, rows)
        chunks = from_batches(file.path, [*index, *names], batches, keep)
        yield from hugging_face.as_declared(chunks, reader.schema_arrow, options)


def _range_index(reader: pq.ParquetFile) -> dict[str, range]:
    """Returns a named index of evenly spaced integers, which pandas saves only as metadata."""
    try:
        (index,) = reader.schema_arrow.pandas_metadata["index_columns"]
        name, rows = index["name"], range(index["start"], index["stop"], index["step"])
        fits = len(rows) == reader.metadata.num_rows and max(abs(rows[0]), abs(rows[-1])) < 2**63
        return {str(name): rows} if fits and name is not None else {}
    except (TypeError, LookupError, ValueError, OverflowError):  # No such metadata.
        return {}


def _numbered(batches: Iterable[pa.RecordBatch], name: str, rows: range) -> Iterator[Any]:
    for batch in batches:
        own, rows = rows[: len(batch)], rows[len(batch) :]
        yield batch.append_column(name, pa.array(own, pa.int64()))


def _open(source: Any, int96_unit: str) -> pq.ParquetFile:
    return pq.ParquetFile(
        source,
        buffer_size=1 << 16,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
    )


def _batch_size(reader: pq.ParquetFile, names: list[str], budget: int) -> int:
    metadata = reader.metadata
    if metadata.num_rows <= 16:
        return 16
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    row_bytes = max(group.total_byte_size / max(group.num_rows, 1) for group in groups)
    if row_bytes * metadata.num_rows > 1 << 16 or metadata.num_rows > 4096:
        head = next(reader.iter_batches(16, columns=names))  # Dictionaries hide the true size.
        row_bytes = max(row_bytes, head.nbytes / len(head))
    return max(1, int(budget / max(row_bytes, 8)))


def _exact(micro: pa.RecordBatch, nano: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    """Reads INT96 times, which wrap as nanoseconds past 2262, and lose digits as microseconds."""
    for name in names:
        coarse, fine = micro[name].cast(pa.int64()), nano[name].cast(pa.int64())
        in_range = pc.less_equal(pc.abs(pc.subtract(pc.divide(fine, 1000), coarse)), 1)
        text = pc.if_else(in_range, *map(dates.from_temporal, (nano[name], micro[name])))
        micro = micro.set_column(micro.schema.get_field_index(name), name, text)
    return micro
