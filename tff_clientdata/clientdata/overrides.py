"""Checking a subclass's own `create_tf_dataset_for_client` against what graphs would read."""

from __future__ import annotations

import collections
import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata.base import nested, progress
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.ids import tfdata

if TYPE_CHECKING:
    from tff_clientdata.clientdata.base import ClientData

_MAX_CLIENTS = 999  # Beside the first.
_MAX_EXAMPLES = 100_000  # Of a client, and about of all that are compared.
_REREADS = 30  # Enough for a shuffle of two examples to show.


def check_once(data: ClientData) -> None:
    """Does `_check`, unless it passed, or is under way: an override may itself pool the clients."""
    if not data._is_reader_checked:
        data._is_reader_checked = True
        try:
            _check(data)
        except BaseException:
            data._is_reader_checked = False
            raise


def _check(data: ClientData) -> None:
    """Raises if the override gives other examples than `serializable_dataset_fn`, in any order.

    An override may be any Python, so it cannot be traced, and most only check the id or log it.
    Clients from all over the population are therefore read both ways.
    """
    others = np.random.default_rng(0).choice(len(data) - 1, min(len(data) - 1, _MAX_CLIENTS), False)
    positions, seen = [0, *(others + 1).tolist()], 0
    with tf.init_scope(), progress.bar(positions, label="Comparing", unit=" clients") as clients:
        for client_id in map(data._id_lookup.at, clients):
            own, served = _examples(data, client_id, True), _examples(data, client_id, False)
            if own is None or served is None:
                continue
            seen += served.total()
            if own != served and min(own.total(), served.total()) < _MAX_EXAMPLES:
                if any(_examples(data, client_id, False) != served for _ in range(_REREADS)):
                    return  # The data is random, so there is nothing to compare.
                raise InputError(
                    f"{type(data).__name__}.create_tf_dataset_for_client gives other examples for "
                    f"client {client_id!r} than its serializable_dataset_fn, which is all that the "
                    "pooled dataset, tf.function and TFF can read. Move the change into "
                    "serializable_dataset_fn or preprocess(...), or call save(path), which reads "
                    "the override, and use the store."
                )
            if seen >= _MAX_EXAMPLES:
                return


def _examples(data: ClientData, client_id: Any, is_own: bool) -> collections.Counter[Any] | None:
    """Counts a client's examples, or returns `None` if they cannot be read this way."""
    try:
        if is_own:
            dataset = data.create_tf_dataset_for_client(client_id)
        else:
            dataset = data.serializable_dataset_fn(tf.constant(client_id))
        dataset = data._spec_checked(dataset, client_id).take(_MAX_EXAMPLES)
        chunks = list(tfdata.to_chunks(dataset, data._feature_tree))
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
