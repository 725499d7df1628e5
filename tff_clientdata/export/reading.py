"""The data that an export reads."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata.clientdata import bulk
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.errors import InputError


def check(data: Any) -> None:
    """Raises `InputError` unless `data` is a `ClientData`."""
    if not isinstance(data, ClientData):
        raise InputError(
            f"data must be a ClientData, not {type(data).__name__}. Open a store with load."
        )


def batches(data: ClientData) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
    """Yields each row's client, as its position, and the rows, in the store's layout."""
    return bulk.batches(data, "Exporting")
