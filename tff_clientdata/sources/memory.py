"""Clients held in memory as lists and arrays, typed as `tf.constant` would type them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError, SpecMismatchError
from tff_clientdata.sources import fitting
from tff_clientdata.sources.clientwise import ClientwiseSource
from tff_clientdata.sources.ids import IndexedIds
from tff_clientdata.store import Block, Feature
from tff_clientdata.store.values import objects


class MemorySource(ClientwiseSource):
    """A copy of each client's values. A client is converted and checked when it is first read.

    Args:
        clients: For each id, a list, or a nest of dicts and tuples of lists, arrays or tensors.
        declared: The features of every client; by default the first non-empty one's.
    """

    has_index = True
    known_total = None  # Counting would check every client, which `repr` must not do.

    def __init__(self, clients: Mapping[Any, Any], declared: Any = None) -> None:
        self.ids = IndexedIds.of(clients)
        self._given = copy.deepcopy([nested.map_leaves(_plain, own) for own in clients.values()])
        self._declared = {} if declared is None else dict(nested.items(declared))
        for position in range(len(self._given)):  # The first client with examples is the model.
            if declared is None:
                arrays = self._convert(position)
                self.features = nested.map_leaves(_feature_of, arrays)
            if any(_first(leaf) is not None for leaf in nested.leaves(self._given[position])):
                break
        features = self.features if declared is None else declared
        given = nested.items(self._given[position])
        texts = {path for path, leaf in given if isinstance(_first(leaf), str)}
        marked = (own.as_text if path in texts else own for path, own in nested.items(features))
        self.features = nested.pack(features, marked)

    @functools.cached_property
    def _blocks(self) -> dict[int, Block]:
        """The clients that were checked so far."""
        return {}

    def read(self, position: int) -> Block:
        if position not in self._blocks:
            element, arrays = self.gatherer.as_bytes, self._convert(position)
            if not any(map(len, nested.leaves(arrays))):
                arrays = nested.map_leaves(lambda feature: _to_array([], feature), element)
            found = (_feature_of(own, self._declared.get(p)) for p, own in nested.items(arrays))
            fitting.check_fits(nested.pack(arrays, found), element, self.ids.at(position))
            batch = store.to_batch(element, arrays)
            self._blocks[position] = Block.of_batch(self.gatherer.features, batch)
        return self._blocks[position]

    def _convert(self, position: int) -> Any:
        """Returns a client's values as arrays."""
        value, client_id = self._given[position], self.ids.at(position)
        items = list(nested.items(value))
        if not items or (isinstance(value, list) and not value and not self._declared):
            raise InputError(
                f"No data found for client {client_id!r}. For an empty client, give each feature "
                "an empty list, or pass element_type_structure=."
            )
        arrays = []
        for path, leaf in items:
            try:
                arrays.append(_to_array(leaf, self._declared.get(path)))
            except (OverflowError, TypeError, ValueError) as error:
                raise SpecMismatchError(
                    f"Client {client_id!r} has values at {nested.path_name(path)!r} that do not "
                    f"form a tensor of {self._declared.get(path, 'one dtype and shape')}: {error}"
                ) from error
        if len({array.shape[:1] for array in arrays}) > 1 or not arrays[0].ndim:
            raise InputError(
                f"The features of client {client_id!r} must have the same number of examples, but "
                f"their shapes are {[array.shape for array in arrays]}."
            )
        return nested.pack(value, arrays)


def _plain(leaf: Any) -> Any:
    """Returns a leaf with any tensors in it, of any framework, as NumPy."""
    if isinstance(leaf, list):
        return [*map(_plain, leaf)] if hasattr(_first(leaf), "numpy") else leaf
    return leaf.numpy() if hasattr(leaf, "numpy") else leaf


def _first(leaf: Any) -> Any:
    """Returns the first value in nested lists and arrays, or `None` if there is none."""
    while isinstance(leaf, list | tuple | range | np.ndarray):
        if isinstance(leaf, np.ndarray):
            leaf = leaf.flat[0] if leaf.size else None
        else:
            leaf = leaf[0] if len(leaf) else None
    return leaf


def _to_array(leaf: Any, feature: Feature | None) -> np.ndarray:
    """Returns values as an array. Python's numbers take a declared feature's dtype."""
    is_typed = isinstance(leaf, np.ndarray) and not leaf.dtype.hasobject
    if feature is not None and not feature.is_fixed and not is_typed:
        item = None if feature.ragged_rank else Feature(feature.dtype)
        return objects(
            _to_array(own, item) if item and isinstance(own, list | np.ndarray) else own
            for own in leaf
        )
    if feature is not None and isinstance(leaf, list) and not leaf:
        shape: Any = feature.shape
        return np.empty((0, *shape), feature.numpy_dtype)
    first = _first(leaf)
    if isinstance(first, str | bytes) or (is_typed and leaf.dtype.kind in "SUT"):
        return _strings(leaf)
    array = np.asarray(leaf)
    if isinstance(leaf, np.ndarray) and (is_typed or first is None):
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.kind not in "biufc" and array.dtype.name != "bfloat16":
        raise TypeError("they must be all numbers in range, all booleans or all strings")
    dtype = _python_dtype(array, first) if feature is None else feature.numpy_dtype
    if array.size and _KINDS.get(array.dtype.kind, 2) > _KINDS.get(dtype.kind, 2):
        raise TypeError(f"they are {array.dtype}")
    converted = array.astype(dtype)
    if dtype.kind in "iu" and not np.array_equal(converted, array.astype(object)):
        raise ValueError("a value is out of range")
    return converted


_KINDS = {"O": -1, "b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
"""A kind of value can be held by the kinds that rank at least as high."""


def _python_dtype(array: np.ndarray, first: Any) -> np.dtype:
    """Returns the dtype of a list: its NumPy values', or TensorFlow's default for Python's."""
    if isinstance(first, np.generic) or array.dtype.kind in "bcu":
        return array.dtype
    if array.dtype.kind == "f":
        return np.dtype(np.float32)
    return np.dtype(np.int32 if (array.astype(np.int32) == array).all() else np.int64)


def _strings(leaf: Any) -> np.ndarray:
    array = np.array(leaf, object)
    if not all(isinstance(value, str | bytes) for value in array.flat):
        raise TypeError("they must be all strings, in one shape")
    encoded = (value.encode() if isinstance(value, str) else bytes(value) for value in array.flat)
    return objects(encoded).reshape(array.shape)


def _feature_of(array: np.ndarray, declared: Feature | None = None) -> Feature:
    """Returns the feature of a client's array: the declared one, if that is where it can vary."""

    def of(values: np.ndarray, shape: tuple[int, ...]) -> Feature:
        return Feature("string" if values.dtype.hasobject else values.dtype.name, shape)

    if declared is None or declared.is_fixed:
        return of(array, array.shape[1:])
    for example in array:
        if declared.kind == "sparse" or declared.ragged_rank:
            expected = store.SparseValue if declared.kind == "sparse" else store.RaggedValue
            if not isinstance(example, expected):
                raise TypeError(
                    f"Each example of a {declared} feature must be a {expected.__name__}."
                )
            continue
        values = np.asarray(example, array.dtype if not array.dtype.hasobject else None)
        found = of(values, values.shape)
        if not fitting.fits(found, Feature(declared.dtype, declared.shape)):
            return found
    return declared
