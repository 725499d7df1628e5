"""A hash of what data hold, which no way of storing or reading them changes.

Each feature feeds hashes of its own with its values and their shapes, example after example, so
it does not matter where a scan's chunks end.
"""

import hashlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import progress
from tff_clientdata.sources.source import Source

_DECODED_IMAGES = 16  # A chunk of image files would be far larger once decoded.


class _FeatureHash:
    def __init__(self) -> None:
        self._values, self._lengths, self._shapes = (hashlib.sha256() for _ in range(3))
        self._shape: Any = None
        self._repeats = 0

    def add_examples(self, examples: np.ndarray, is_fixed: bool) -> None:
        """Adds examples in their NumPy form."""
        if is_fixed:
            self.add(examples, examples.shape[1:], len(examples))
            return
        for example in examples:
            arrays = list(_arrays_of(example))
            shapes = [array.shape for array in arrays]
            for array in arrays[1:]:
                self.add(array, None, 0)
            self.add(arrays[0], shapes if arrays[1:] else shapes[0], 1)

    def add(self, values: np.ndarray, shape: Any, count: int) -> None:
        """Adds the values of `count` examples that have one shape."""
        if values.dtype.hasobject:
            strings = values.reshape(-1).tolist()
            self._lengths.update(np.fromiter(map(len, strings), "<i8", len(strings)).data)
            self._values.update(b"".join(strings))
        else:
            if values.dtype.kind not in "biu":  # NaN and zero each have several spellings.
                with np.errstate(invalid="ignore"):
                    values = (values + values.dtype.type(0)).reshape(-1)
                    values[values != values] = np.nan
            self._values.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
        if count and shape != self._shape:
            self._shapes.update(json.dumps([self._shape, self._repeats]).encode())
            self._shape, self._repeats = shape, 0
        self._repeats += count

    def result(self) -> list[Any]:
        """Returns plain values that stand for all that was added."""
        hashes = self._values, self._lengths, self._shapes
        return [*(own.hexdigest() for own in hashes), self._shape, self._repeats]


def _arrays_of(example: Any) -> Iterator[np.ndarray]:
    """Yields an example's values, and then whatever else places them."""
    if isinstance(example, store.RaggedValue):
        yield example.flat_values
        yield from (np.asarray(lengths, np.int64) for lengths in example.nested_row_lengths)
    elif isinstance(example, store.SparseValue):
        yield from (example.values, example.indices, example.dense_shape)
    else:
        yield np.asarray(example, object if isinstance(example, bytes) else None)


def fingerprint(source: Source) -> str:
    """Does `ClientData.fingerprint`."""
    gatherer = store.Gatherer(source.gatherer.as_bytes)
    features, names = gatherer.features, gatherer.schema.names
    hashes = [_FeatureHash() for _ in features]
    sizes = np.zeros(len(source), np.int64)
    with progress.bar(label="Hashing", unit=" examples", total=source.known_total) as bar:
        for scanned, (columns, counts, _) in source.placed_chunks():
            sizes[scanned] += counts
            batch = gatherer.batch(columns)
            for feature, column, own in zip(features, batch.columns, hashes, strict=True):
                reader = store.decode.ColumnReader.of_column(feature, column)
                step = _DECODED_IMAGES if feature.kind == "image" else max(len(batch), 1)
                for start, stop in itertools.pairwise([*range(0, len(batch), step), len(batch)]):
                    own.add_examples(reader.arrays(start, stop), feature.is_fixed)
            bar.update(len(batch))
    clients = _FeatureHash()
    clients.add(source.ids.text().cast("large_binary").to_numpy(zero_copy_only=False), (), 0)
    clients.add(sizes, (), len(sizes))
    by_name = {
        name: [feature.dtype, *own.result()]
        for name, feature, own in zip(names, features, hashes, strict=True)
    }
    text = json.dumps([clients.result(), by_name], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
