"""Clients that a user's subclass of `ClientData` defines."""

import collections
import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tff_clientdata.base import nested, progress
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources.ids import Ids, IndexedIds
from tff_clientdata.tfdata import checks, convert
from tff_clientdata.tfdata.dataset_source import DatasetSource
from tff_clientdata.tfdata.serving import call_traced

_MAX_CLIENTS = 999  # Beside the first.
_MAX_EXAMPLES = 100_000  # Of a client, and about of all that are compared.
_REREADS = 30  # Enough for a shuffle of two examples to show.


class Subclassed(DatasetSource):
    """Reads a `ClientData` through its public members alone.

    Args:
        data: The `ClientData`.
        overrides_create: Whether it has a `create_tf_dataset_for_client` of its own.
    """

    def __init__(self, data: Any, overrides_create: bool) -> None:
        self.data, self._is_unchecked = data, overrides_create

    @functools.cached_property
    def ids(self) -> Ids:  # type: ignore[override]
        return IndexedIds.of(self.data.client_ids)

    @functools.cached_property
    def spec(self) -> Any:
        return self.data.element_type_structure

    def eager(self, position: int) -> tf.data.Dataset:
        return self.data.create_tf_dataset_for_client(self.ids.at(position))

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        if self._is_unchecked:
            self._is_unchecked = False  # From the start: an override may itself pool the clients.
            try:
                _check(self)
            except BaseException:
                self._is_unchecked = True
                raise
        return call_traced(self.data.serializable_dataset_fn, self.graph_ids.id_at(position))


def _check(source: Subclassed) -> None:
    """Raises if the override gives other examples than `serializable_dataset_fn`, in any order.

    An override may be any Python, so it cannot be traced, and most only check the id or log it.
    Clients from all over the population are therefore read both ways.
    """
    others = np.random.default_rng(0).choice(
        len(source) - 1, min(len(source) - 1, _MAX_CLIENTS), False
    )
    positions, seen = [0, *(others + 1).tolist()], 0
    with tf.init_scope(), progress.bar(positions, label="Comparing", unit=" clients") as clients:
        for client_id in map(source.ids.at, clients):
            own, served = _examples(source, client_id, True), _examples(source, client_id, False)
            if own is None or served is None:
                continue
            seen += served.total()
            if own != served and min(own.total(), served.total()) < _MAX_EXAMPLES:
                if any(_examples(source, client_id, False) != served for _ in range(_REREADS)):
                    return  # The data is random, so there is nothing to compare.
                raise InputError(
                    f"{type(source.data).__name__}.create_tf_dataset_for_client gives other "
                    f"examples for client {client_id!r} than its serializable_dataset_fn, which is "
                    "all that the pooled dataset, tf.function and TFF can read. Move the change "
                    "into serializable_dataset_fn or preprocess(...), or call save(path), which "
                    "reads the override, and use the store."
                )
            if seen >= _MAX_EXAMPLES:
                return


def _examples(source: Subclassed, client_id: Any, is_own: bool) -> collections.Counter[Any] | None:
    """Counts a client's examples, or returns `None` if they cannot be read this way."""
    try:
        if is_own:
            dataset = source.data.create_tf_dataset_for_client(client_id)
        else:
            dataset = source.data.serializable_dataset_fn(tf.constant(client_id))
        dataset = checks.checked(dataset, source.layout, client_id).take(_MAX_EXAMPLES)
        chunks = list(convert.to_chunks(dataset, source.features))
    except Exception:  # Whoever reads it this way gets the error, and no other examples.
        return None
    return collections.Counter(
        hash(tuple(map(_key, example)))
        for chunk in chunks
        for example in zip(*nested.leaves(chunk), strict=True)
    )


def _key(value: Any) -> Any:
    if isinstance(value, bytes):
        return value
    if dataclasses.is_dataclass(value):  # Ragged or sparse.
        return _key(tuple(getattr(value, field.name) for field in dataclasses.fields(value)))
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    return value.shape, tuple(value.flat) if value.dtype.hasobject else value.tobytes()
