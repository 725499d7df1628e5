"""Dividing a cohort among workers."""

import heapq

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError


def assign(loads: np.ndarray, num_workers: int) -> np.ndarray:
    """Returns each client's worker: largest first, each to the least loaded (Graham, 1969)."""
    workers = np.empty(len(loads), np.int64)
    heap = [(0, 0, worker) for worker in range(min(num_workers, len(loads)))]
    for index in (-loads).argsort(kind="stable").tolist():
        load, count, worker = heap[0]
        heapq.heapreplace(heap, (load + loads.item(index), count + 1, worker))
        workers[index] = worker
    return workers


def check(worker: int, num_workers: int, is_seeded: bool) -> None:
    """Checks which worker this is, and that all workers will make the same random draws."""
    arguments.integer("worker", worker, 0, arguments.integer("num_workers", num_workers) - 1)
    if num_workers > 1 and not is_seeded:
        raise InputError(
            f"With seed=None, each of the {num_workers} workers would draw differently, so their "
            "shares would overlap. Give all of them the same seed, and any sampler too."
        )
