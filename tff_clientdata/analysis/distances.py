"""How far each client's mix of labels lies from the pooled mix."""

from typing import Literal

import numpy as np

from tff_clientdata.analysis.counting import LabelCounter

Metric = Literal["total_variation", "hellinger", "jensen_shannon"]


def of_clients(counter: LabelCounter) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Returns each client's distance by each metric, and its number of distinct labels.

    Every metric is half a sum over labels, in which one that the client lacks adds its pooled
    share. So only the labels that a client has are visited. A client with none gets NaN.
    """
    total, count = max(counter.totals.sum(), 1), len(counter.source)
    sums = np.full((3, count), np.nan)
    distinct, sizes = np.zeros((2, count), np.int64)
    for clients, labels, counts in counter.cells():
        starts = np.flatnonzero(np.diff(clients, prepend=-1))
        own = clients[starts]
        distinct[own] = np.diff(starts, append=len(clients))
        sizes[own] = np.add.reduceat(counts, starts)
        p, q = counts / sizes[clients], counter.totals[labels] / total
        middle = (p + q) / 2
        terms = [
            abs(p - q),
            (np.sqrt(p) - np.sqrt(q)) ** 2,
            p * np.log2(p / middle) + q * np.log2(q / middle),
        ]
        lacked = (total - np.add.reduceat(counter.totals[labels], starts)) / total
        sums[:, own] = np.add.reduceat(terms, starts, axis=1) + lacked
    halves = (sums / 2).clip(0, 1)
    hellinger, jensen_shannon = np.sqrt(halves[1:])
    found = {"total_variation": halves[0], "hellinger": hellinger, "jensen_shannon": jensen_shannon}
    return found, distinct
