"""All the examples of a cohort's batches, feature by feature, and what they are."""

import dataclasses
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.rounds import padding
from tff_clientdata.rounds.loader import Group, Loader
from tff_clientdata.store import Feature, RaggedValue, SparseValue, Text


class Examples(NamedTuple):
    """Examples in order.

    Attributes:
        element: Their structure of `Feature`s. Those whose strings are `str` are marked as text.
        chunks: For each feature, arrays that hold them one after another.
        is_ragged: Whether a dense feature may have several shapes within a batch.
    """

    element: Any
    chunks: list[Sequence[np.ndarray]]
    is_ragged: bool


def as_read(loader: Loader, groups: Iterable[Group]) -> Examples:
    """Returns the examples of clients that went through no user's function, copying nothing."""
    features = nested.leaves(loader.element)
    runs: list[Sequence[np.ndarray]] = []
    for arrays, parts in groups:
        if not arrays:  # One large client.
            runs += zip(*_to_columns(loader.element, [*parts[0]]), strict=True)
        elif (start := parts[0][0]) < (stop := parts[-1][-1]):
            runs.append([array[start:stop] for array in loader.cutter.by_feature(arrays)])
    chunks = [[run[index] for run in runs] for index in range(len(features))]
    return Examples(loader.element, [*chunks], any(map(_is_uneven, features)))


def _to_columns(structure: Any, batches: Sequence[Any]) -> list[Sequence[Any]]:
    """Returns, for each leaf of `structure`, its value in every batch."""
    pairs = nested.children(structure)
    if pairs is None:
        return [batches]
    return [
        column
        for key, child in pairs
        for column in _to_columns(child, list(map(operator.itemgetter(key), batches)))
    ]


def _is_uneven(feature: Feature) -> bool:
    return feature.kind in ("dense", "image") and not feature.is_fixed


def transformed(loader: Loader, batches: Sequence[Any], sizes: Sequence[int]) -> Examples:
    """Returns the examples of batches that a transform made, which no spec describes.

    Raises:
        InputError: If batches differ in structure or dtype, or do not have these sizes.
    """
    paths = [path for path, _ in nested.items(batches[0])]
    if any({path for path, _ in nested.items(batch)} != {*paths} for batch in batches):
        raise InputError("The transform must return the same features for every batch.")
    by_feature = [list(map(np.asarray, c)) for c in _to_columns(batches[0], batches)]
    features = []
    for path, arrays in zip(paths, by_feature, strict=True):
        name = nested.path_name(path)
        for array, size in zip(arrays, sizes, strict=True):
            if array.shape[:1] != (size,):
                raise InputError(
                    f"The transform got {size} examples and gave {name!r} the shape {array.shape}. "
                    "To be stacked, padded or made a dataset, it must keep one row for each."
                )
        arrays[:] = [_with_objects(array, loader.gatherer.text) for array in arrays]
        feature = _feature(name, arrays)
        if feature.shape and (axes := loader.padded_axes.get(name)):
            shape = (None,) * axes + feature.shape[axes:]  # Even if all batches happen to agree.
            feature = dataclasses.replace(feature, shape=shape)
        features.append(
            feature.as_text if loader.gatherer.text == "str" and _has_str(arrays) else feature
        )
    pairs = zip(features, by_feature, strict=True)
    is_ragged = any(_is_uneven(f) and padding.is_varying(arrays[0]) for f, arrays in pairs)
    return Examples(nested.pack(batches[0], features), [*by_feature], is_ragged)


def _with_objects(array: np.ndarray, text: Text) -> np.ndarray:
    if array.dtype.kind == "U" and text == "bytes":
        array = np.char.encode(array)
    return array.astype(object) if array.dtype.kind in "SU" else array


def _has_str(arrays: Sequence[np.ndarray]) -> bool:
    if padding.is_varying(arrays[0]):
        arrays = [padding.values_of(example) for array in arrays for example in array]
    return not any(isinstance(array.flat[0], bytes) for array in arrays if array.size)


def _feature(name: str, arrays: Sequence[np.ndarray]) -> Feature:
    varying = padding.is_varying(arrays[0])
    examples = [example for array in arrays for example in array] if varying else []
    values = [*map(padding.values_of, examples)] if varying else arrays
    dtypes = {"string" if array.dtype.hasobject else array.dtype.name for array in values}
    if len(dtypes) > 1:
        raise InputError(
            f"The transform gave {name!r} the dtypes {sorted(dtypes)}: cast it to one."
        )
    dtype, first = dtypes.pop(), examples[0] if varying else None
    if isinstance(first, SparseValue):
        return Feature(dtype, (None,) * len(first.dense_shape), "sparse")
    if isinstance(first, RaggedValue):
        rank = len(first.nested_row_lengths)
        return Feature(dtype, (*[None] * (rank + 1), *values[0].shape[1:]), "ragged", rank)
    if varying:
        return Feature(dtype, (None,) * values[0].ndim)
    shapes = {array.shape[1:] for array in arrays}
    if len({*map(len, shapes)}) > 1:
        return Feature(dtype, None)
    axes = zip(*shapes, strict=True)
    return Feature(dtype, tuple(axis[0] if len({*axis}) == 1 else None for axis in axes))
