"""What this library's own backends and views share: they read clients by position."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tff_clientdata.base import nested
from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.ids import Ids, tfdata

_PUBLIC = ("client_ids", "serializable_dataset_fn", "create_tf_dataset_for_client")
_SHORTCUTS = (
    *("_is_static", "_feature_tree", "_known_total", "_with_features"),
    *("_dataset_at", "_graph_at", "_graph_steps", "_sizes_at", "_arrays_at", "_rows_at"),
)


class Backend(ClientData):
    """A `ClientData` made from ids, a spec, and a way to read a position in and out of graphs.

    A subclass sets `_own_ids` and `_spec` (or overrides `element_type_structure`), and supplies
    `_read` and `_trace`. Unknown ids and specs are checked here.
    """

    _own_ids: Ids
    _spec: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A user's subclass that changes the clients or their datasets must not be bypassed.
        if any(getattr(cls, name) is not getattr(Backend, name) for name in _PUBLIC):
            for name in (*_SHORTCUTS, "_id_lookup"):
                if name not in vars(cls):
                    setattr(cls, name, vars(ClientData)[name])

    @abc.abstractmethod
    def _read(self, position: int) -> tf.data.Dataset:
        """Returns the dataset of the client at a position that Python knows."""

    @abc.abstractmethod
    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        """Returns the dataset of the client at a scalar int64 tensor, with TensorFlow ops only."""

    @property
    def client_ids(self) -> list[Any]:
        return self._own_ids.as_list()

    @property
    def serializable_dataset_fn(self) -> Callable[[Any], tf.data.Dataset]:
        return self._serve

    @property
    def element_type_structure(self) -> Any:
        return tfdata.layout_of(self._spec).spec

    @unconverted
    def _serve(self, client_id: Any) -> tf.data.Dataset:
        return tfdata.serve(self, client_id)

    @functools.cached_property
    def _id_lookup(self) -> Ids:
        return self._own_ids

    def _dataset_at(self, position: int) -> tf.data.Dataset:
        dataset = self._read(position)
        if getattr(dataset, "layout", None) is self._spec_layout:
            return dataset
        return self._spec_checked(dataset, self._own_ids.at(position))

    def _graph_at(self, position: tf.Tensor) -> tf.data.Dataset:
        return self._spec_checked(self._trace(position), position)

    @functools.cached_property
    def _features(self) -> tuple[Any, ...]:
        return tuple(nested.leaves(self._feature_tree))

    def _read_rows(self, position: int) -> tf.data.Dataset:
        """Does `_read` for a static backend that has its own `_rows_at`."""
        batches = (rows.batch for rows in self._rows_at(np.array([position])))
        return tfdata.from_batches(self._features, self._spec_layout, batches)


class Derived(Backend):
    """A backend that, unless it says otherwise, has its parent's clients."""

    def __init__(self, parent: ClientData) -> None:
        self._parent, self._own_ids = parent, parent._id_lookup

    @property
    def _content_hash(self) -> int:
        return self._parent._content_hash

    @property
    def _saved_origin(self) -> dict[str, Any]:
        return self._parent._saved_origin


class View(Derived):
    """A backend that, unless it says otherwise, has its parent's features too."""

    def __init__(self, parent: ClientData) -> None:
        super().__init__(parent)
        self._is_static = parent._is_static

    @property
    def element_type_structure(self) -> Any:
        return self._parent.element_type_structure

    @functools.cached_property
    def _feature_tree(self) -> Any:
        return self._parent._feature_tree


def check_is_client_data(value: Any, name: str) -> None:
    """Raises `TypeError` unless the argument `name` is a `ClientData`."""
    if not isinstance(value, ClientData):
        raise TypeError(f"Expected ClientData, found {type(value).__name__}, as {name}.")
