"""Arrow files (Feather) and Arrow streams."""

from collections.abc import Iterator

import pyarrow as pa

from tff_clientdata.ingest.tables import frames, hugging_face
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, from_batches
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.streams import File


def read(file: File, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields the file's batches, cut to a bounded size."""
    with file.seekable(mapped=True) as source:
        if file.head.startswith(b"ARROW1"):
            reader = pa.ipc.open_file(source)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = batches = pa.ipc.open_stream(source)
        pieces = (piece for batch in batches for piece in _cut(batch, 4 * options.block_bytes))
        chunks = from_batches(file.path, frames.column_names(reader.schema), pieces, keep)
        yield from hugging_face.as_declared(chunks, reader.schema, options)


def _cut(batch: pa.RecordBatch, budget: int) -> Iterator[pa.RecordBatch]:
    batch.validate(full=True)  # Damaged offsets would crash whatever reads them.
    step = max(1, budget * len(batch) // max(batch.get_total_buffer_size(), 1))
    if step < len(batch):  # A stream's batches may share the buffer of the whole file.
        step = max(1, budget * len(batch) // max(batch.nbytes, 1))
    return (batch.slice(start, step) for start in range(0, len(batch), step))
