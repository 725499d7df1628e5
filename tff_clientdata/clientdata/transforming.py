"""A view that makes any number of clients from each client, with a transform for each."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tfdata
from tff_clientdata.base.tff_hook import check_is_function
from tff_clientdata.clientdata.base import ClientData, ClientDataView
from tff_clientdata.sources.ids import IndexedIds, list_ids
from tff_clientdata.sources.source import source_of


class TransformingClientData(ClientDataView):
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
        parent = source_of(base_client_data, "base_client_data")
        if (expand_client_id is None) != (reduce_client_id is None):
            raise InputError("Give both or neither of expand_client_id and reduce_client_id.")
        check_is_function(make_transform_fn, "make_transform_fn")
        ids = parent.ids.take()
        sources = np.arange(len(ids))
        if expand_client_id is not None:
            check_is_function(expand_client_id, "expand_client_id")
            check_is_function(reduce_client_id, "reduce_client_id")
            groups = [list_ids(expand_client_id(client_id)) for client_id in ids]
            ids = [client_id for group in groups for client_id in group]
            sources = sources.repeat(list(map(len, groups)))
        indexed, order = IndexedIds.sorted(ids)
        functions = make_transform_fn, reduce_client_id
        super().__init__(
            tfdata.Transformed(parent, indexed, sources[order], *functions, element_type_structure)
        )
