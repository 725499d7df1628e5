"""A view that gives features wider dtypes than they are stored in."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.backend import View
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.ids import tfdata


class WidenedClientData(View):
    """A store's clients, whose features of fixed shape are cast to the dtypes of `element`."""

    def __init__(self, parent: ClientData, element: Any) -> None:
        super().__init__(parent)
        self._wide = element

    @property
    def element_type_structure(self) -> Any:
        return tfdata.spec_of(self._wide)

    @functools.cached_property
    def _feature_tree(self) -> Any:
        return self._wide

    def _read(self, position: int) -> tf.data.Dataset:
        return self._read_rows(position)

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        @unconverted
        def cast(example: Any) -> Any:
            return nested.map_leaves(lambda f, t: tf.cast(t, f.dtype), self._wide, example)

        return self._parent._graph_at(position).map(cast)

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        return self._parent._sizes_at(positions)

    def _arrays_at(self, position: int) -> Any:
        arrays = self._parent._arrays_at(position)
        return nested.map_leaves(lambda f, a: a.astype(f.numpy_dtype), self._wide, arrays)

    def _rows_at(self, positions: np.ndarray) -> Iterator[store.Rows]:
        schema = store.feature.schema(self._wide)
        for rows in self._parent._rows_at(positions):
            yield rows._replace(batch=store.encode.conform(self._wide, schema, rows.batch))
