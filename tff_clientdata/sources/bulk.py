"""Reading all of a source as Arrow, in batches that are neither tiny nor huge."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tff_clientdata.base import progress
from tff_clientdata.sources.source import SCAN_BYTES, Source

_COLUMN_BYTES = 512  # What an Arrow array costs beside its values.


def batches(source: Source, label: str) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
    """Yields each row's client, as its position, and the rows, in the store's layout."""
    owners, held, size = [], [], 0
    with progress.bar(label=label, unit=" clients", total=len(source)) as bar:
        for clients, (columns, sizes, continued) in source.placed_chunks():
            bar.update(len(sizes) - continued)
            if columns.num_rows:
                owners.append(np.arange(clients.start, clients.stop).repeat(sizes))
                held.append(batch := source.gatherer.batch(columns))
                size += batch.nbytes + _COLUMN_BYTES * batch.num_columns
            if size > SCAN_BYTES // 4:
                yield np.concatenate(owners), _joined(held)
                owners, held, size = [], [], 0
    if held:
        yield np.concatenate(owners), _joined(held)


def _joined(held: list[pa.RecordBatch]) -> pa.RecordBatch:
    return held[0] if len(held) == 1 else pa.concat_batches(held)
