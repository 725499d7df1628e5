"""Clients' NumPy batches as `tf.data.Dataset`s."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.lazy import tf, tfdata
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.rounds.describe import Examples
from tff_clientdata.store.values import objects


def to_datasets(
    examples: Examples, steps: np.ndarray, sizes: np.ndarray, fixed_size: int | None
) -> list[tf.data.Dataset]:
    """Returns a dataset for each client, given its number of batches and every batch's size."""
    element = nested.map_leaves(_decoded, examples.element)
    features, layout = tuple(nested.leaves(element)), tfdata.layout_of(tfdata.spec_of(element))
    rows = store.to_batch(element, nested.pack(element, map(_joined, features, examples.chunks)))
    bounds = offsets_of(sizes).tolist()

    def batched(first: int, last: int) -> tf.data.Dataset:
        own = tfdata.from_batch(features, layout, rows[bounds[first] : bounds[last]])
        size = fixed_size or (bounds[first + 1] - bounds[first] if last > first else 1)
        return (own.ragged_batch if examples.is_ragged else own.batch)(size, bool(fixed_size))

    def dataset(first: int, last: int) -> tf.data.Dataset:
        # `batch` allows one short batch, at the end, so each epoch that has one is made apart.
        ends = [index for index in range(first + 1, last) if sizes[index - 1] < sizes[first]]
        epochs = itertools.starmap(batched, itertools.pairwise([first, *ends, last]))
        return functools.reduce(lambda head, tail: head.concatenate(tail), epochs)

    return [*itertools.starmap(dataset, itertools.pairwise(offsets_of(steps).tolist()))]


def _decoded(feature: store.Feature) -> store.Feature:
    kind = "dense" if feature.kind == "image" else feature.kind
    return dataclasses.replace(feature, kind=kind, text=False)


def _joined(feature: store.Feature, chunks: Sequence[Any]) -> np.ndarray:
    if not feature.is_fixed:
        return objects(example for chunk in chunks for example in chunk)
    if len(chunks) == 1:
        return chunks[0]
    shape: Any = feature.shape
    return np.concatenate([np.empty((0, *shape), feature.numpy_dtype), *chunks])
