"""Dataset Grouper's TFRecords: one `SequenceExample` per group, listing its serialized examples."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.base.spans import batched, cuts, offsets_of, within
from tff_clientdata.ingest import by_client

_LIST = "serialized_bytes"
_COMPRESSION = {"gz": "GZIP", "deflate": "ZLIB"}  # Beam chooses by suffix.


def read(
    files: Sequence[str],
    element: Any,
    decode: Callable[[Any], Any],
    id_feature: str | None,
    budget: int,
) -> Iterator[tuple[by_client.ClientSizes, pa.RecordBatch]]:
    """Yields the groups of the files, in order.

    Args:
        files: The shards.
        element: What an example holds.
        decode: From a vector of serialized examples to a batch of elements.
        id_feature: The feature that holds each group's id, if any.
        budget: About how many bytes to decode at a time.
    """
    for file in files:
        compression = _COMPRESSION.get(file.rpartition(".")[2], "")
        try:
            stream = tf.data.TFRecordDataset(file, compression).as_numpy_iterator()
            for records in batched(stream, len, budget):
                yield from _groups(file, records, element, decode, id_feature, budget)
        except (tf.errors.OpError, UnicodeDecodeError) as error:
            raise InputError(
                f"{file} is damaged, is not from Dataset Grouper, or does not fit element_spec: "
                f"{getattr(error, 'message', error)}"
            ) from error


def check_shards(files: Sequence[str]) -> None:
    """Raises if the files are named as shards of a set of which one does not exist."""
    matches = (re.fullmatch(r"(.*)-\d{5,}(-of-(\d{5,}).*)", file) for file in files)
    for prefix, suffix, total in sorted({match.groups() for match in matches if match}):
        for number in range(int(total)):
            if not os.path.exists(shard := f"{prefix}-{number:0{len(total)}}{suffix}"):
                raise InputError(
                    f"The shard {shard} is missing, and its clients with it. Fetch it or, to "
                    "import only some shards, pass a list of their files."
                )


def _groups(
    file: str, records: list[bytes], element: Any, decode: Any, id_feature: str | None, budget: int
) -> Iterator[tuple[by_client.ClientSizes, pa.RecordBatch]]:
    lists = {_LIST: tf.io.RaggedFeature(tf.string)}
    groups = tf.io.parse_sequence_example(records, sequence_features=lists)[1][_LIST]
    examples = groups.flat_values
    bounds = groups.values.row_splits.numpy()[groups.row_splits.numpy()]
    if not np.diff(bounds).all():
        raise InputError(
            f"{file} has a record with no {_LIST!r} list, so it is not from Dataset Grouper. "
            "For a file of plain examples per client, use FilePerUserClientData."
        )
    previous = None
    for start, stop in cuts(tf.strings.length(examples).numpy(), 2 * budget):
        decoded = decode(examples[start:stop])
        first, last = bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop)
        sizes = np.diff(bounds[first : last + 1].clip(start, stop))
        continued, ids = bool(bounds[first] < start), None
        if id_feature is not None:
            ids = _ids(decoded[id_feature].numpy(), sizes, previous if continued else None)
            if ids is None:
                raise InputError(
                    f"id_feature={id_feature!r} has several values within one group of {file}. "
                    "Name the feature that the data was grouped by, or leave it out."
                )
            previous, ids = ids[-1], ids[continued:]
        columns = nested.leaves(nested.map_leaves(_column, element, decoded))
        batch = pa.record_batch(columns, store.feature.schema(element).names)
        yield by_client.ClientSizes(file, ids, sizes, continued), batch


def _ids(values: np.ndarray, sizes: np.ndarray, first: str | None) -> list[str] | None:
    """Returns the one value that each group has, or `None` if one has several."""
    keys = values[np.cumsum(sizes) - 1]
    ids = [key.decode() if isinstance(key, bytes) else str(key) for key in keys.tolist()]
    return ids if (values == keys.repeat(sizes)).all() and first in (None, ids[0]) else None


def _column(feature: store.Feature, batch: Any) -> pa.Array:
    """Returns a batch of one feature, which has at most one unknown dimension unless ragged."""
    if feature.is_fixed:
        return store.to_column(feature, batch.numpy())
    if isinstance(batch, tf.SparseTensor):
        batch = tf.RaggedTensor.from_sparse(batch)
    splits = [own.numpy().astype(np.int64) for own in batch.nested_row_splits]
    values, inner = batch.flat_values.numpy(), feature.parts[0].inner
    flat = store.to_column(store.Feature(feature.dtype, inner), values.reshape(-1, *inner))
    if feature.ragged_rank or len(feature.parts) == 1:  # The writer takes nested lists.
        for offsets in reversed(splits):
            flat = pa.LargeListArray.from_arrays(offsets, flat)
        return flat
    offsets = functools.reduce(lambda outer, inner: inner[outer], splits)
    offsets = offsets * math.prod(values.shape[1:])
    counts, shape = np.diff(offsets), feature.shape or ()
    unknown = counts // max(1, math.prod(filter(None, shape)))
    shapes = np.stack(np.broadcast_arrays(*(unknown if n is None else n for n in shape)), axis=1)
    parts = {
        "values": (offsets, flat),
        "shape": (offsets_of(np.full(len(counts), len(shape))), shapes.reshape(-1)),
        "indices": (offsets, within(counts)),
    }
    names = [part.name for part in feature.parts]
    return pa.StructArray.from_arrays(
        [pa.LargeListArray.from_arrays(*parts[n]) for n in names], names
    )
