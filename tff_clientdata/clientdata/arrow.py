"""Clients in a store: saving, loading, and the fast path."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import lazy, nested, seeds
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.backend import Backend
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.ids import IndexedIds, tfdata
from tff_clientdata.clientdata.select import pick


class ArrowClientData(Backend):
    """Clients in a store of memory-mapped Arrow files. `load`, `save` and the importers return one.

    Ids, sizes and `arrays` need no TensorFlow, and processes that read one store share its pages.

    Args:
        source: The store's folder.
    """

    _is_static = True

    def __init__(self, source: str | os.PathLike[str] | store.Store) -> None:
        self._store = source if isinstance(source, store.Store) else store.Store.open(source)
        self._own_ids = IndexedIds(self._store)
        # The store's column of each feature, in the element's structure.
        self._column_tree = nested.pack(
            self._store.manifest.element, range(len(self._store.features))
        )

    @property
    def path(self) -> str:
        """The store's folder. A temporary one lasts only while something made from it does."""
        return self._store.folder

    @property
    def origin(self) -> dict[str, Any]:
        """How the clients were made, such as the partitioner with its parameters and seed."""
        return copy.deepcopy(self._store.manifest.origin)

    @property
    def element_type_structure(self) -> Any:
        return tfdata.spec_of(self._stored_element)

    @functools.cached_property
    def _stored_element(self) -> Any:
        return nested.map_leaves(self._store.features.__getitem__, self._column_tree)

    @functools.cached_property
    def _feature_tree(self) -> Any:
        return self._stored_element

    @functools.cached_property
    def _columns(self) -> tuple[int, ...]:
        return tuple(nested.leaves(self._column_tree))

    @functools.cached_property
    def _pack(self) -> Any:
        return nested.packer(self._column_tree)

    @functools.cached_property
    def _reading(self) -> tuple[tuple[store.Feature, ...], Any]:
        element = self._stored_element
        return tuple(nested.leaves(element)), tfdata.layout_of(tfdata.spec_of(element))

    @functools.cached_property
    def _graph(self) -> Any:
        return tfdata.StoreGraph(self._store, self._columns, self._reading[1])

    @functools.cached_property
    def _large_client(self) -> Any:
        return tfdata.traced_by_position(self._graph.dataset, self._reading[1])

    @property
    def _content_hash(self) -> int:
        manifest = self._store.manifest
        return seeds.derive(
            *(f.checksum for f in (manifest.clients, *manifest.shards)), *self._columns
        )

    @property
    def _known_total(self) -> int:
        return self._store.manifest.num_examples

    @property
    def _saved_origin(self) -> dict[str, Any]:
        return self.origin

    def _read(self, position: int) -> tf.data.Dataset:
        (block, start, stop), *more = self._store.spans(position)
        if more or stop - start > 4 * self._store.piece_rows:  # Too large to copy into a tensor.
            return self._large_client(position)
        with self._store.reporting_damage():
            runs = [
                run for column in self._columns for run in block.reader(column).runs(start, stop)
            ]
        return tfdata.from_runs(*self._reading, runs, stop - start)

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        return self._graph.dataset(position)

    def _graph_steps(self) -> Any:
        return tfdata.steps_of(self._graph)

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        return self._store.sizes_at(positions)

    def _arrays_at(self, position: int) -> Any:
        return self._pack(iter(self._store.arrays(position, self._columns)))

    def _rows_at(self, positions: np.ndarray) -> Iterator[store.Rows]:
        return self._store.rows(positions, self._columns)

    def _with_features(self, keys: tuple[Any, ...]) -> ClientData:
        selected = ArrowClientData(self._store)
        selected._own_ids, selected._column_tree = self._own_ids, pick(self._column_tree, keys)
        return selected


def load(
    path: str | os.PathLike[str], *, storage_options: dict[str, Any] | None = None
) -> ArrowClientData:
    """Opens a store, at a cost that does not grow with the number of clients.

    Args:
        path: Its folder, or a URL that fsspec opens, from which it is copied once to a local cache.
        storage_options: For a URL, arguments of its fsspec filesystem, such as credentials.

    Raises:
        StoreError: If there is no store, a file is missing or cut short, or its format is newer.
    """
    if "://" in os.fspath(path):
        path = lazy.module("tff_clientdata.store.remote").fetch(os.fspath(path), storage_options)
    return ArrowClientData(path)


def write(data: ClientData, target: store.Target) -> ArrowClientData:
    """Writes any `ClientData` as a store, and opens it."""
    with store.Writer(data._feature_tree, target) as writer:
        for rows in data._rows_at(np.arange(len(data))):
            writer.append(*rows)
        return ArrowClientData(writer.commit(data._id_lookup.text()))
