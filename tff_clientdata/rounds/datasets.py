"""A client's NumPy batches as a `tf.data.Dataset`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tff_clientdata import nested, store
from tff_clientdata.clientdata.ids import tfdata
from tff_clientdata.lazy import tf
from tff_clientdata.store.values import objects


class DatasetMaker:
    """Makes datasets of batches of one element.

    Args:
        element: The structure of `Feature`s.
        ragged: Whether examples of one batch may differ in shape.
    """

    def __init__(self, element: Any, ragged: bool) -> None:
        self._element, self._ragged = nested.map_leaves(_decoded, element), ragged
        self._features = tuple(nested.leaves(self._element))
        self._layout = tfdata.layout_of(tfdata.spec_of(self._element))

    def __call__(self, by_feature: Sequence[Sequence[np.ndarray]]) -> tf.data.Dataset:
        """Returns the dataset of some batches, given each feature's array in each batch."""
        sizes = [len(array) for array in by_feature[0]]
        size = max(sizes, default=1)
        # `batch` allows one short batch, at the end, so each epoch that has one is made apart.
        stops = [index for index, own in enumerate(sizes[:-1], 1) if own < size]
        parts = [
            self._batched([arrays[start:stop] for arrays in by_feature], size)
            for start, stop in zip([0, *stops], [*stops, len(sizes)], strict=True)
        ]
        return functools.reduce(lambda first, second: first.concatenate(second), parts)

    def _batched(self, by_feature: Sequence[Sequence[np.ndarray]], size: int) -> tf.data.Dataset:
        arrays = nested.pack(self._element, map(_joined, self._features, by_feature))
        batch = store.to_batch(self._element, arrays)
        examples = tfdata.from_batches(self._features, self._layout, [batch])
        return examples.ragged_batch(size) if self._ragged else examples.batch(size)


def _decoded(feature: store.Feature) -> store.Feature:
    kind = "dense" if feature.kind == "image" else feature.kind
    return dataclasses.replace(feature, kind=kind, text=False)


def _joined(feature: store.Feature, arrays: Sequence[np.ndarray]) -> np.ndarray:
    if not feature.is_fixed:
        return objects(example for array in arrays for example in array)
    return np.concatenate([np.empty((0, *(feature.shape or ())), feature.numpy_dtype), *arrays])
