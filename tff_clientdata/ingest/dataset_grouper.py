"""Dataset Grouper's TFRecords: one `SequenceExample` per group, listing its serialized examples."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from absl import logging

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.base.spans import cuts
from tff_clientdata.ingest import chunks
from tff_clientdata.ingest.columns import Column

_LIST = "serialized_bytes"
_COMPRESSION = {"gz": "GZIP", "deflate": "ZLIB"}  # Beam chooses by suffix.


def read(
    files: Sequence[str], decode: Callable[[Any], Any], id_feature: str | None, budget: int
) -> Iterator[chunks.Chunk]:
    """Yields the groups of the files, in order.

    Args:
        files: The shards.
        decode: From a vector of serialized examples to a batch of elements.
        id_feature: The feature that holds each group's id, if any.
        budget: About how many bytes to decode at a time.
    """
    _warn_of_missing_shards(files)
    for file in files:
        try:
            for records in _records(file, budget):
                yield from _chunks(file, records, decode, id_feature, budget)
        except (tf.errors.OpError, UnicodeDecodeError) as error:
            raise InputError(
                f"{file} is damaged, is not from Dataset Grouper, or does not fit element_spec: "
                f"{getattr(error, 'message', error)}"
            ) from error


def _warn_of_missing_shards(files: Sequence[str]) -> None:
    matches = (re.fullmatch(r"(.*)-\d{5,}-of-(\d{5,})(.*)", file) for file in files)
    for (prefix, total, _), count in collections.Counter(m.groups() for m in matches if m).items():
        if count != int(total):
            logging.warning("Reading only %d of the %d shards of %s.", count, int(total), prefix)


def _records(file: str, budget: int) -> Iterator[list[bytes]]:
    held, size = [], 0
    compression = _COMPRESSION.get(file.rpartition(".")[2], "")
    for record in tf.data.TFRecordDataset(file, compression).as_numpy_iterator():
        held.append(record)
        size += len(record)
        if size > budget:
            yield held
            held, size = [], 0
    if held:
        yield held


def _chunks(
    file: str, records: list[bytes], decode: Any, id_feature: str | None, budget: int
) -> Iterator[chunks.Chunk]:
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
        columns = {path: _column(v) for path, v in nested.items(decode(examples[start:stop]))}
        first, last = bounds.searchsorted(start, "right") - 1, bounds.searchsorted(stop)
        sizes = np.diff(bounds[first : last + 1].clip(start, stop))
        continued, ids = bool(bounds[first] < start), None
        if id_feature is not None:
            ids = _ids(columns[(id_feature,)], sizes, previous if continued else None)
            if ids is None:
                raise InputError(
                    f"id_feature={id_feature!r} has several values within one group of {file}. "
                    "Name the feature that the data was grouped by, or leave it out."
                )
            previous, ids = ids[-1], ids[continued:]
        yield chunks.Chunk(file, ids, sizes, columns, continued)


def _ids(column: Column, sizes: np.ndarray, first: str | None) -> list[str] | None:
    """Returns the one value that each group has, or `None` if one has several."""
    values = np.asarray(column.values)
    keys = values[np.cumsum(sizes) - 1]
    ids = [key.decode() if isinstance(key, bytes) else str(key) for key in keys.tolist()]
    return ids if (values == keys.repeat(sizes)).all() and first in (None, ids[0]) else None


def _column(batch: Any) -> Column:
    if isinstance(batch, tf.SparseTensor):
        batch = tf.RaggedTensor.from_sparse(batch)
    if not isinstance(batch, tf.RaggedTensor):
        return Column.of(batch.numpy())
    flat = Column.of(batch.flat_values.numpy())
    lengths = [own.numpy() for own in batch.nested_row_lengths()]
    return Column(len(lengths[0]), flat.values, (*lengths, *flat.lengths))
