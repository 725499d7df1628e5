"""Clients whose datasets come from a user's function of the id."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata import tff_hook
from tff_clientdata.clientdata.backend import Backend
from tff_clientdata.clientdata.ids import IndexedIds, tfdata


class ConcreteClientData(Backend):
    """Clients whose datasets a function makes.

    Eager reads call the function each time, with the id as given, so it may be any Python. The
    pooled dataset and TFF trace it, with the id as a tensor.

    Args:
        client_ids: Distinct ids, all text or all integers. Their order is kept.
        serializable_dataset_fn: From an id to its `tf.data.Dataset`.
        element_type_structure: The spec of every client; by default the first non-empty one's.
    """

    def __init__(
        self,
        client_ids: Iterable[Any],
        serializable_dataset_fn: Callable[[Any], tf.data.Dataset],
        element_type_structure: Any = None,
    ) -> None:
        check_is_function(serializable_dataset_fn, "serializable_dataset_fn")
        self._own_ids, self._fn = IndexedIds.of(client_ids), serializable_dataset_fn
        self._spec = declared_or_first_spec(self, element_type_structure)

    def _read(self, position: int) -> tf.data.Dataset:
        return self._fn(self._own_ids.at(position))

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        return tfdata.call_traced(self._fn, self._own_ids.graph_id(position))


def check_is_function(fn: Any, name: str, error: type[TypeError] = TypeError) -> None:
    """Raises unless the argument `name` is a plain callable, and not a `tff.Computation`."""
    if tff_hook.is_computation(fn):
        raise error(f"{name} must be a Python function or a tf.function, not a tff.Computation.")
    if not callable(fn):
        raise TypeError(f"Expected a callable, found {type(fn).__name__}, as {name}.")


def declared_or_first_spec(data: Backend, declared: Any) -> Any:
    """Returns a copy of the declared spec or, without one, that of the first non-empty client."""
    if declared is not None:
        return tfdata.layout_of(declared).spec
    return tfdata.first_spec(map(data._read, range(len(data._own_ids))))


def sorted_ids(ids: list[Any]) -> tuple[IndexedIds, list[int]]:
    """Returns a user's ids, sorted and indexed, and where in the list each one was."""
    try:
        order = sorted(range(len(ids)), key=ids.__getitem__)
    except TypeError:
        order = list(range(len(ids)))  # Their types are mixed, which the index reports better.
    return IndexedIds.of([ids[i] for i in order]), order
