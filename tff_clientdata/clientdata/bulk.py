"""Reading all of a `ClientData` in batches that are neither tiny nor huge."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tff_clientdata.base import progress
from tff_clientdata.clientdata.base import ClientData

_BATCH_BYTES = 8 << 20
_COLUMN_BYTES = 512  # What an Arrow array costs beside its values.


def batches(data: ClientData, label: str) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
    """Yields each row's client, as its position, and the rows, in the store's layout."""
    owners, held, size, seen = [], [], 0, 0
    with progress.bar(label=label, unit=" clients", total=len(data)) as bar:
        for batch, sizes, continued in data._rows_at(np.arange(len(data))):
            first = seen - continued
            bar.update(len(sizes) - continued)
            seen = first + len(sizes)
            if len(batch):
                owners.append(np.arange(first, seen).repeat(sizes))
                held.append(batch)
                size += batch.nbytes + _COLUMN_BYTES * batch.num_columns
            if size > _BATCH_BYTES:
                yield np.concatenate(owners), _joined(held)
                owners, held, size = [], [], 0
    if held:
        yield np.concatenate(owners), _joined(held)


def _joined(held: list[pa.RecordBatch]) -> pa.RecordBatch:
    return held[0] if len(held) == 1 else pa.concat_batches(held)
