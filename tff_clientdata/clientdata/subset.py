"""A view of some clients."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import arguments, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.backend import View
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.ids import SubsetIds


class SubsetClientData(View):
    """A parent's clients at some distinct positions. It refuses the others on every path."""

    _own_ids: SubsetIds
    _positions: np.ndarray

    def __init__(self, parent: ClientData, positions: np.ndarray) -> None:
        if isinstance(parent, SubsetClientData):  # A chain of subsets costs as much as one.
            positions, parent = parent._positions[positions], parent._parent
        super().__init__(parent)
        self._positions = positions.astype(np.int64, copy=False)
        self._own_ids = SubsetIds(parent._id_lookup, self._positions)

    @property
    def _content_hash(self) -> int:
        return seeds.derive(self._parent._content_hash, self._own_ids.identity)

    def _read(self, position: int) -> tf.data.Dataset:
        return self._parent._dataset_at(self._positions.item(position))

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        return self._parent._graph_at(self._own_ids.graph_parent_position(position))

    def _graph_steps(self) -> Any:
        parent, locate = self._parent._graph_steps(), self._own_ids.graph_parent_position
        return parent and parent._replace(locate=lambda at: parent.locate(locate(at)))

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        return self._parent._sizes_at(self._positions[positions])

    def _arrays_at(self, position: int) -> Any:
        return self._parent._arrays_at(self._positions.item(position))

    def _rows_at(self, positions: np.ndarray) -> Iterator[store.Rows]:
        return self._parent._rows_at(self._positions[positions])

    def _with_features(self, keys: tuple[Any, ...]) -> ClientData:
        return SubsetClientData(self._parent._with_features(keys), self._positions)


def by_ids(data: ClientData, ids: Iterable[Any]) -> ClientData:
    """Does `ClientData.subset`."""
    positions = data._id_lookup.positions(ids)
    if not len(positions):
        raise InputError("At least one client_id is needed, but the subset has none.")
    ordered = np.sort(positions)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        raise InputError(
            f"Duplicate client id {data._id_lookup.at(repeated[0])!r}: give each client once."
        )
    return SubsetClientData(data, positions)


def by_size(data: ClientData, min_examples: int | None, max_examples: int | None) -> ClientData:
    """Does `ClientData.filter_clients`."""
    for name, bound in ("min_examples", min_examples), ("max_examples", max_examples):
        if bound is not None and not isinstance(bound, numbers.Real):
            raise arguments.refusal(name, "a number (to choose by id, use subset)", bound)
    sizes = data.client_sizes()
    keep = sizes >= (min_examples or 0)
    if max_examples is not None:
        keep &= sizes <= max_examples
    if not keep.any():
        raise InputError(
            f"No client has min_examples={min_examples} and max_examples={max_examples}: their "
            f"sizes go from {sizes.min():,} to {sizes.max():,}."
        )
    return SubsetClientData(data, np.flatnonzero(keep))
