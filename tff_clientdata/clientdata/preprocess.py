"""A view that passes each client's dataset through a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tff_clientdata.base.errors import IncompatiblePreprocessFnError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.backend import Derived, check_is_client_data
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.concrete import check_is_function
from tff_clientdata.clientdata.ids import tfdata


class PreprocessClientData(Derived):
    """Another `ClientData`'s clients, each passed through a function.

    Every eager read calls the function, so Python state and seeds act as in plain `tf.data`; only
    the traces of what it gives to `map` and `filter` are reused, where they would be the same. The
    pooled dataset and TFF trace the function once.

    Args:
        underlying_client_data: The clients.
        preprocess_fn: From a client's dataset to a dataset.
        element_type_structure: The spec of every result; by default the first non-empty client's.
    """

    def __init__(
        self,
        underlying_client_data: ClientData,
        preprocess_fn: Callable[[tf.data.Dataset], tf.data.Dataset],
        element_type_structure: Any = None,
    ) -> None:
        check_is_client_data(underlying_client_data, "underlying_client_data")
        check_is_function(preprocess_fn, "preprocess_fn", IncompatiblePreprocessFnError)
        super().__init__(parent := underlying_client_data)
        self._fn = preprocess_fn
        if element_type_structure is None:
            datasets = map(parent._dataset_at, range(len(parent)))
            element_type_structure = tfdata.first_spec(datasets, preprocess_fn)
        self._spec = tfdata.layout_of(element_type_structure).spec

    def _read(self, position: int) -> tf.data.Dataset:
        return self._fn(self._parent._dataset_at(position))

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        return tfdata.call_traced(self._fn, self._parent._graph_at(position), "the dataset")
