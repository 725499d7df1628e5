"""A view with only some features."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import nested, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.backend import View
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.ids import tfdata


def pick(structure: Any, keys: tuple[Any, ...]) -> Any:
    """Returns a dict with only these keys, or a tuple of these items, in this order."""
    values = [structure[key] for key in keys]
    return nested.rebuild(_like(structure, keys), values)


def _like(structure: Any, keys: tuple[Any, ...]) -> Any:
    if not isinstance(structure, Mapping):
        return ()
    return type(structure).fromkeys(keys) if isinstance(structure, dict) else dict.fromkeys(keys)


def select(data: ClientData, features: str | int | Sequence[str | int]) -> ClientData:
    """Does `ClientData.select`."""
    wanted = [features] if isinstance(features, str | int) else list(features)
    element = data._feature_tree if data._is_static else data.element_type_structure
    keys = {key: key for key, _ in nested.children(element) or ()}
    keys |= {name: index for index, name in enumerate(getattr(element, "_fields", ()))}
    for name in wanted:
        if name not in keys:
            raise InputError(f"There is no feature {name!r}; the features are {list(keys)}.")
    chosen = tuple(keys[name] for name in wanted)
    if not chosen or len(set(chosen)) < len(chosen):
        raise InputError(f"features must name one or more features, each once, not {wanted}.")
    return data._with_features(chosen)


class SelectedClientData(View):
    """Some features of a parent that has no cheaper way to leave the others out."""

    def __init__(self, parent: ClientData, keys: tuple[Any, ...]) -> None:
        super().__init__(parent)
        self._keys = keys

    @property
    def element_type_structure(self) -> Any:
        return pick(self._parent.element_type_structure, self._keys)

    @functools.cached_property
    def _feature_tree(self) -> Any:
        if self._is_static:
            return pick(self._parent._feature_tree, self._keys)
        return tfdata.element_of(self.element_type_structure)

    @property
    def _content_hash(self) -> int:
        return seeds.derive(self._parent._content_hash, *self._keys)

    def _read(self, position: int) -> tf.data.Dataset:
        return tfdata.picked(self._parent._dataset_at(position), self._keys, self._spec_layout)

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        return tfdata.picked(self._parent._graph_at(position), self._keys, self._spec_layout)

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        return self._parent._sizes_at(positions)

    def _arrays_at(self, position: int) -> Any:
        if not self._is_static:
            return super()._arrays_at(position)
        return pick(self._parent._arrays_at(position), self._keys)

    def _rows_at(self, positions: np.ndarray) -> Iterator[store.Rows]:
        if not self._is_static:
            return super()._rows_at(positions)
        element = self._parent._feature_tree
        numbered = nested.pack(element, range(len(nested.leaves(element))))
        columns = nested.leaves(pick(numbered, self._keys))
        return (r._replace(batch=r.batch.select(columns)) for r in self._parent._rows_at(positions))
