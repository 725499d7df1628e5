"""Dicts of arrays: NumPy arrays, tensors and lists, nested in dicts and tuples."""

from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.store.values import objects


def column(values: Any) -> tuple[store.Feature, pa.Array]:
    """Returns the feature and the column of an array whose first axis is examples."""
    try:
        array = np.asarray(values)
    except ValueError:
        array = objects(map(np.asarray, values))
    if array.dtype == object and array.ndim == 1 and isinstance(array[0], np.ndarray):
        feature = store.Feature(array[0].dtype.name, (None, *array[0].shape[1:]))
    elif array.dtype.kind in "OSUT":
        feature = store.Feature("string", array.shape[1:], text=isinstance(array.flat[0], str))
    else:
        feature = store.Feature(array.dtype.name, array.shape[1:])
    return feature, store.to_column(feature, array)
