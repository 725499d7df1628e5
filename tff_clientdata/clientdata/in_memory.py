"""Clients held in memory, as lists and arrays."""

from __future__ import annotations

import copy
import functools
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError, SpecMismatchError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata import arrow
from tff_clientdata.clientdata.backend import Backend
from tff_clientdata.clientdata.ids import IndexedIds, tfdata
from tff_clientdata.store.decode import Run
from tff_clientdata.store.values import objects


class NoClientsError(InputError, IndexError):
    """No clients at all, which TFF reports as an `IndexError`."""


class TestClientData(Backend):
    """Clients held in memory, in the order given. The data is copied.

    Args:
        tensor_slices_dict: For each id, what `tf.data.Dataset.from_tensor_slices` takes: a list,
            or a tuple or dict of lists and NumPy arrays whose first axis is examples.
        element_type_structure: The spec of every client; by default the first non-empty one's.
            With it, Python lists take its dtypes, may be empty, and may hold examples of
            different shapes.
    """

    __test__ = False  # Not a test class, whatever pytest makes of its name.
    _is_static = True

    def __init__(
        self, tensor_slices_dict: dict[Any, Any], element_type_structure: Any = None
    ) -> None:
        _check_values(tensor_slices_dict)
        self._own_ids = IndexedIds.of(tensor_slices_dict)
        self._given = copy.deepcopy(list(tensor_slices_dict.values()))
        self._is_declared = element_type_structure is not None
        if self._is_declared:
            self._spec = tfdata.layout_of(element_type_structure).spec
        else:
            converted = map(self._convert, range(len(self._given)))
            self._spec = tfdata.first_spec(map(tf.data.Dataset.from_tensor_slices, converted))

    @functools.cached_property
    def _clients(self) -> dict[int, list[np.ndarray]]:
        """The read-only arrays of the clients that were checked so far."""
        return {}

    @functools.cached_property
    def _stored(self) -> arrow.ArrowClientData:
        """A temporary store of the clients, for graphs to read."""
        with store.Writer(self._declared_element, store.Target()) as writer:
            for batch in map(self._batch, range(len(self._given))):
                writer.append(batch, [len(batch)])
            return arrow.ArrowClientData(writer.commit(self._own_ids.text()))

    def _convert(self, position: int) -> Any:
        """Returns a client's values as arrays, with the dtypes that TensorFlow gives them."""
        value, client_id = self._given[position], self._own_ids.at(position)
        features = dict(nested.items(self._declared_element)) if self._is_declared else {}
        items = list(nested.items(value))
        if not items or (value == [] and not self._is_declared):
            raise InputError(
                f"No data found for client {client_id!r}. For an empty client, give each feature "
                "an empty list, or pass element_type_structure=."
            )
        arrays = []
        for path, leaf in items:
            try:
                arrays.append(_to_array(leaf, features.get(path)))
            except (OverflowError, TypeError, ValueError) as error:
                raise SpecMismatchError(
                    f"Client {client_id!r} has values at {nested.path_name(path)!r} that do not "
                    f"form a tensor of {features.get(path, 'one dtype and shape')}: {error}"
                ) from error
        if len({array.shape[:1] for array in arrays}) > 1 or any(
            not array.ndim for array in arrays
        ):
            raise InputError(
                f"The features of client {client_id!r} must have the same number of examples, but "
                f"their shapes are {[array.shape for array in arrays]}."
            )
        return nested.pack(value, arrays)

    @functools.cached_property
    def _declared_element(self) -> Any:
        return tfdata.element_of(self._spec)

    def _leaves(self, position: int) -> list[np.ndarray]:
        if position not in self._clients:
            element, value = self._declared_element, self._convert(position)
            declared = dict(nested.items(element))
            if not any(map(len, nested.leaves(value))):
                value = nested.map_leaves(lambda feature: _to_array([], feature), element)
            found = [_feature_of(array, declared.get(path)) for path, array in nested.items(value)]
            spec = tfdata.spec_of(nested.pack(value, found))
            tfdata.check_fits(
                tfdata.layout_of(spec), tfdata.layout_of(self._spec), self._own_ids.at(position)
            )
            self._clients[position] = nested.leaves(nested.map_leaves(_frozen, element, value))
        return self._clients[position]

    def _arrays_at(self, position: int) -> Any:
        element, leaves = self._declared_element, self._leaves(position)
        if any(array.dtype.hasobject for array in leaves):
            return store.to_arrays(element, self._batch(position))
        return nested.pack(element, [array.view() for array in leaves])

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        return np.array([len(self._leaves(p)[0]) for p in positions.tolist()], np.int64)

    @property
    def _known_total(self) -> int | None:
        return None  # Counting would check every client, which `repr` must not do.

    @property
    def _content_hash(self) -> int:
        return self._stored._content_hash

    def _read(self, position: int) -> tf.data.Dataset:
        features, leaves = tuple(nested.leaves(self._declared_element)), self._leaves(position)
        layout = tfdata.layout_of(self._spec)
        if all(feature.is_fixed for feature in features):
            return tfdata.from_runs(features, layout, list(map(Run, leaves)), len(leaves[0]))
        return tfdata.from_batches(features, layout, [self._batch(position)])

    def _batch(self, position: int) -> Any:
        element = self._declared_element
        return store.to_batch(element, nested.pack(element, self._leaves(position)))

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        return self._stored._trace(position)

    def _graph_steps(self) -> Any:
        return self._stored._graph_steps()


def _check_values(clients: Any) -> None:
    if not isinstance(clients, dict):
        raise TypeError(f"Expected dict, found {type(clients).__name__}: pass {{id: examples}}.")
    if not clients:
        raise NoClientsError("At least one client_id is needed, but the dict is empty.")
    first = next(iter(clients.values()))
    if nested.is_namedtuple(first) or not isinstance(first, list | tuple | dict):
        raise TypeError(
            f"Expected list, tuple or dict, found {type(first).__name__}, as a client's examples."
        )
    for client_id, value in clients.items():
        if not isinstance(value, type(first)):
            raise TypeError(
                f"Expected {type(first).__name__}, found {type(value).__name__}, for client "
                f"{client_id!r}: every client needs the same structure."
            )
        if any(map(tf.is_tensor, tf.nest.flatten(value))):
            raise TypeError(
                f"Client {client_id!r} holds a tensor, but only lists and NumPy arrays are taken. "
                "Call .numpy() on it."
            )


def _to_array(leaf: Any, feature: store.Feature | None) -> np.ndarray:
    if feature is not None and not feature.is_fixed and getattr(leaf, "dtype", object) == object:  # noqa: E721
        item = store.Feature(feature.dtype)
        return objects(
            _to_array(v, item)
            if isinstance(v, list | np.ndarray) and not feature.ragged_rank
            else v
            for v in leaf
        )
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc" and leaf.dtype.isnative:
        return leaf
    if feature is not None and isinstance(leaf, list) and not leaf:
        shape: Any = feature.shape
        return np.empty((0, *shape), feature.numpy_dtype)
    with tf.init_scope():
        if feature is None or isinstance(leaf, np.ndarray):
            return np.asarray(tensor := tf.constant(leaf), tensor.dtype.as_numpy_dtype)
        array = np.asarray(tf.constant(leaf, feature.dtype).numpy(), feature.numpy_dtype)
    if array.dtype.kind in "iu" and not np.array_equal(array, np.array(leaf, object)):
        raise ValueError("a value is out of range")
    return array


def _feature_of(array: np.ndarray, declared: store.Feature | None) -> store.Feature:
    """Returns the feature of a client's array: the declared one, if that is where it can vary."""

    def of(values: np.ndarray, shape: tuple[int, ...]) -> store.Feature:
        return store.Feature("string" if values.dtype.hasobject else values.dtype.name, shape)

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
        if found.dtype != declared.dtype or not tf.TensorShape(found.shape).is_subtype_of(
            tf.TensorShape(declared.shape)
        ):
            return found
    return declared


def _frozen(feature: store.Feature, array: np.ndarray) -> np.ndarray:
    """Returns the array in the feature's NumPy form, backed by memory that cannot be written."""
    return store.to_arrays(feature, store.to_batch(feature, array))
