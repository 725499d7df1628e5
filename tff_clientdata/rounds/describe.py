"""What batches hold, where a transform has made them and no spec says so."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tff_clientdata import nested
from tff_clientdata.errors import InputError
from tff_clientdata.rounds import columns, padding
from tff_clientdata.store import Feature, RaggedValue, SparseValue


def transformed(batches: Sequence[Any], sizes: Sequence[int]) -> tuple[Any, list[Sequence[Any]]]:
    """Returns the structure of `Feature`s of batches, and each feature's array in each batch.

    Raises:
        InputError: If batches differ in structure or dtype, or do not have these sizes.
    """
    paths = [path for path, _ in nested.items(batches[0])]
    if any({path for path, _ in nested.items(batch)} != {*paths} for batch in batches):
        raise InputError("The transform must return the same features for every batch.")
    by_feature = [list(map(np.asarray, c)) for c in columns.to_columns(batches[0], batches)]
    features = []
    for path, arrays in zip(paths, by_feature, strict=True):
        name = nested.path_name(path)
        for array, size in zip(arrays, sizes, strict=True):
            if array.shape[:1] != (size,):
                raise InputError(
                    f"The transform got {size} examples and gave {name!r} the shape {array.shape}. "
                    "To be stacked, padded or made a dataset, it must keep one row for each."
                )
        arrays[:] = [_with_bytes(array) for array in arrays]
        features.append(_feature(name, arrays))
    return nested.pack(batches[0], features), [*by_feature]


def _with_bytes(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "U":
        array = np.char.encode(array)
    return array.astype(object) if array.dtype.kind == "S" else array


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
