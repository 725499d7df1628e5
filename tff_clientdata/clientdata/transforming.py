"""A view that makes any number of clients from each client, with a transform for each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tff_clientdata.base import seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.backend import Backend, check_is_client_data
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.concrete import check_is_function, declared_or_first_spec, sorted_ids
from tff_clientdata.clientdata.ids import list_ids, tfdata

_NOT_INVERSE = "reduce_client_id must give back the id that expand_client_id was given"


class TransformingClientData(Backend):
    """Clients, sorted by id, that each have a base client's examples under their own transform.

    Eager reads pass ids as they are in `client_ids`; the pooled dataset and TFF pass tensors.

    Args:
        base_client_data: The clients to start from.
        make_transform_fn: From a new client's id to a function of one example, as `map` takes.
            For a client to be the same at every read, derive any randomness from the id.
        expand_client_id: From a base client's id to a list of new ids, distinct over all clients.
            By default each client keeps its id.
        reduce_client_id: The inverse of `expand_client_id`. Reading a client for which it is not
            raises an error.
        element_type_structure: The spec of every client; by default the first non-empty one's.
    """

    def __init__(
        self,
        base_client_data: ClientData,
        make_transform_fn: Callable[[Any], Callable[..., Any]],
        expand_client_id: Callable[[Any], Iterable[Any]] | None = None,
        reduce_client_id: Callable[[Any], Any] | None = None,
        element_type_structure: Any = None,
    ) -> None:
        check_is_client_data(base_client_data, "base_client_data")
        if (expand_client_id is None) != (reduce_client_id is None):
            raise InputError("Give both or neither of expand_client_id and reduce_client_id.")
        check_is_function(make_transform_fn, "make_transform_fn")
        self._parent, self._make_transform = base_client_data, make_transform_fn
        self._reduce = reduce_client_id
        ids = base_client_data._id_lookup.take()
        sources = np.arange(len(ids))
        if expand_client_id is not None:
            check_is_function(expand_client_id, "expand_client_id")
            check_is_function(reduce_client_id, "reduce_client_id")
            groups = [list_ids(expand_client_id(client_id)) for client_id in ids]
            ids = [client_id for group in groups for client_id in group]
            sources = sources.repeat(list(map(len, groups)))
        self._own_ids, order = sorted_ids(ids)
        self._sources = sources[order]
        self._spec = declared_or_first_spec(self, element_type_structure)

    @property
    def _content_hash(self) -> int:
        return seeds.derive(self._parent._content_hash, self._own_ids.identity)

    @functools.cached_property
    def _is_reduced(self) -> np.ndarray:
        """Whether `reduce_client_id` was checked on each client."""
        return np.zeros(len(self._sources), bool)

    @functools.cached_property
    def _graph_sources(self) -> Any:
        return tfdata.GraphArray(self._sources)

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        return self._parent._sizes_at(self._sources[positions])

    def _read(self, position: int) -> tf.data.Dataset:
        client_id, source = self._own_ids.at(position), self._sources.item(position)
        if self._reduce is not None and not self._is_reduced[position]:
            with tf.init_scope():
                reduced = self._reduce(client_id)
            if self._parent._id_lookup.find(reduced) != source:
                raise InputError(
                    f"{_NOT_INVERSE}, but for {client_id!r} it gives {reduced!r}, not "
                    f"{self._parent._id_lookup.at(source)!r}."
                )
            self._is_reduced[position] = True
        return _mapped(self._parent._dataset_at(source), self._make_transform(client_id))

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        client_id, source = self._own_ids.graph_id(position), self._graph_sources[position]
        if self._reduce is not None:
            reduced = tf.convert_to_tensor(tfdata.call_traced(self._reduce, client_id))
            same = tf.equal(self._parent._id_lookup.graph_position(reduced), source)
            check = tf.raw_ops.Assert(condition=same, data=[f"{_NOT_INVERSE}, for", client_id])
            with tf.control_dependencies([check]):
                source = tf.identity(source)
        dataset, make_transform = self._parent._graph_at(source), self._make_transform

        @functools.wraps(make_transform, ["__qualname__"], [])
        def transformed(client_id: tf.Tensor) -> tf.data.Dataset:
            return _mapped(dataset, make_transform(client_id))

        return tfdata.call_traced(transformed, client_id)


def _mapped(dataset: tf.data.Dataset, transform: Any) -> tf.data.Dataset:
    if not callable(transform):
        raise InputError(f"make_transform_fn must return a function, not {transform!r}.")
    return dataset.map(transform, tf.data.AUTOTUNE)
