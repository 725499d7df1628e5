"""Clients that a user's subclass of `ClientData` defines."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tff_clientdata.sources.ids import Ids, IndexedIds
from tff_clientdata.tfdata import serving
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.dataset_source import DatasetSource
from tff_clientdata.tfdata.definitions import Definition
from tff_clientdata.tfdata.python_state import varies


class Subclassed(DatasetSource):
    """Reads a `ClientData` through its three abstract members alone."""

    def __init__(self, data: Any) -> None:
        self.data = data

    @functools.cached_property
    def ids(self) -> Ids:  # type: ignore[override]
        return IndexedIds.of(self.data.client_ids)

    @functools.cached_property
    def spec(self) -> Any:
        return self.data.element_type_structure

    @property
    def fn(self) -> Any:
        """The user's function."""
        return self.data.serializable_dataset_fn

    def eager(self, position: int) -> tf.data.Dataset:
        return self.fn(self.ids.at(position))

    def trace(self, position: tf.Tensor) -> tf.data.Dataset:
        return self.trace_alone(self.graph_ids.id_at(position))


class Overridden(Subclassed):
    """Reads a `ClientData` through a `create_tf_dataset_for_client` of its own.

    An override may be any Python, and most only check the id or log it. So graphs hold
    `serializable_dataset_fn`, provided that it gives every client the same dataset.
    """

    @functools.cached_property
    def without_override(self) -> Subclassed:
        return Subclassed(self.data)

    @property
    def fn(self) -> Any:
        return self.data.create_tf_dataset_for_client

    def as_in_graphs(self) -> Callable[[int], ClientDataset]:
        return self.without_override.dataset

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        if difference := self.difference():
            with tf.init_scope():
                is_repeatable = not serving.pooling().may_call_python or not varies(
                    self.fn, lambda: Definition.of(self.dataset(0)).digest()
                )
            problem = f"is not its serializable_dataset_fn: {difference}"
            return self.through_python(position, problem, is_repeatable)
        return self.without_override.traced(position)
