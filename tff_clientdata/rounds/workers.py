"""Dividing a cohort among workers."""

import heapq
from typing import Any

import numpy as np

from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.sql import SqlClientData


def assign(loads: np.ndarray, num_workers: int) -> np.ndarray:
    """Returns each client's worker: largest first, each to the least loaded (Graham, 1969)."""
    workers = np.empty(len(loads), np.int64)
    heap = [(0, 0, worker) for worker in range(min(num_workers, len(loads)))]
    for index in (-loads).argsort(kind="stable").tolist():
        load, count, worker = heap[0]
        heapq.heapreplace(heap, (load + loads.item(index), count + 1, worker))
        workers[index] = worker
    return workers


def agreed_sizes(data: ClientData, ids: list[Any]) -> np.ndarray:
    """Returns sizes that every worker finds alike without reading, or ones if there are none.

    Counting what a user's function yields would make every worker read every client, and a random
    filter would make them disagree on who has which.
    """
    while not data._is_static and type(data) is not SqlClientData:
        parent = getattr(data, "_parent", None)
        if not isinstance(parent, ClientData) or not all(i in parent for i in ids):
            return np.ones(len(ids), np.int64)
        data = parent
    return data._sizes_at(data._id_lookup.positions(ids))
