"""Arithmetic on consecutive runs of items, such as each client's rows, in NumPy."""

import itertools
from typing import Any

import numpy as np


def offsets_of(lengths: Any) -> np.ndarray:
    """Returns where runs of these lengths start, and last where they end."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def ranges(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """Returns the concatenation of `arange(start, start + length)` for each pair."""
    offsets = offsets_of(lengths)
    indices = (starts - offsets[:-1]).repeat(lengths)
    indices += np.arange(offsets[-1])
    return indices


def within(lengths: np.ndarray) -> np.ndarray:
    """Returns the concatenation of `arange(length)` for each length."""
    return ranges(0, lengths)


def inverse(order: np.ndarray) -> np.ndarray:
    """Returns the permutation that undoes `order`."""
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return back


def cuts(weights: np.ndarray, budget: int) -> list[tuple[int, int]]:
    """Cuts `range(len(weights))` into spans that each weigh at most `budget` or hold one item."""
    offsets = offsets_of(weights)
    bounds = [0]
    while (start := bounds[-1]) < len(weights):
        stop = int(offsets.searchsorted(offsets[start] + budget, "right")) - 1
        bounds.append(max(stop, start + 1))
    return list(itertools.pairwise(bounds))
