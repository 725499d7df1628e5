"""Counting a store's integer labels straight into a table, where they lie in a narrow range."""

from typing import Any

import numpy as np

from tff_clientdata.base import nested
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.clientdata.arrow import ArrowClientData
from tff_clientdata.clientdata.base import ClientData

_MAX_RANGE = 1 << 10
_MAX_CELLS = 1 << 25
_CHUNK = 1 << 16  # Rows whose cells stay in the processor's cache.


def count(data: ClientData, label: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns the labels and each client's counts, or `None` if `LabelCounter` must find them."""
    if type(data) is not ArrowClientData or type(label) is not str:
        return None
    source, column = data._store, dict(nested.children(data._column_tree) or ()).get(label)
    if type(column) is not int or not source.manifest.num_examples:
        return None
    feature, offsets = source.features[column], offsets_of(source.sizes)
    is_integer = feature.kind == "dense" and feature.shape == () and "int" in feature.dtype
    if not is_integer or offsets[-1] != source.bounds[-1] or (offsets[:-1] != source.starts).any():
        return None
    with source.reporting_damage():
        blocks = [source.block(n).reader(column).source for n in range(len(source.block_ends))]
    chunks = [np.concatenate(blocks)] if offsets[-1] <= _CHUNK else [*filter(len, blocks)]
    low = min([int(chunk.min()) for chunk in chunks])
    width = max([int(chunk.max()) for chunk in chunks]) - low + 1
    if width > _MAX_RANGE or len(data) * width > _MAX_CELLS or abs(low) > _MAX_RANGE:
        return None
    table, start = np.zeros((len(data), width), np.int64), 0
    for chunk in chunks:
        for at in range(0, len(chunk), _CHUNK):
            labels = chunk[at : at + _CHUNK]
            stop = start + len(labels)
            first, last = offsets.searchsorted([start + 1, stop]).tolist()
            edges = offsets[first - 1 : last + 1].copy()
            edges[0], edges[-1], start = start, stop, stop
            rows = table[first - 1 : last].reshape(-1)
            cells = np.arange(-low, len(rows) - low, width).repeat(edges[1:] - edges[:-1])
            cells += labels.astype(np.int64, copy=False)
            rows += np.bincount(cells, minlength=len(rows))
    (found,) = np.einsum("ij->j", table).nonzero()
    return (found + low).astype(feature.dtype), table if len(found) == width else table[:, found]
