"""Arithmetic on consecutive runs of items, such as each client's rows, in NumPy."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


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


def batched(
    items: Iterable[T],
    weight: Callable[[T], float],
    budget: int,
    key: Callable[[T], object] = lambda item: None,
) -> Iterator[list[T]]:
    """Does `cuts` for a stream: yields lists of neighbouring items, whose `key`s are equal."""
    held: list[T] = []
    held_key, size = None, 0.0
    for item in items:
        own_key, own = key(item), weight(item)
        if held and (own_key != held_key or size + own > budget):
            yield held
            held, size = [], 0
        held.append(item)
        held_key, size = own_key, size + own
        if size > budget:  # Nothing can join it, so the next item need not be read first.
            yield held
            held, size = [], 0
    if held:
        yield held


def narrow_group_order(numbers: np.ndarray) -> np.ndarray:
    """Does `group_order`, in 32 or 64 unsigned bits."""
    # Sorting (number, index) pairs packed in one integer is several times faster than an argsort.
    bits = len(numbers).bit_length()
    dtype: Any = np.uint32 if bits + int(numbers.max(initial=0)).bit_length() <= 32 else np.uint64
    packed = numbers.astype(dtype)
    packed <<= dtype(bits)
    packed |= np.arange(len(numbers), dtype=np.min_scalar_type(len(numbers)))
    packed.sort()
    packed &= dtype((1 << bits) - 1)
    return packed


def group_order(numbers: np.ndarray) -> np.ndarray:
    """Returns the stable sorting order of integers from 0 to 2**31."""
    return narrow_group_order(numbers).astype(np.int64)


def groups(numbers: np.ndarray) -> Iterator[tuple[int, slice | np.ndarray]]:
    """Yields each distinct number, which is not negative, and where it occurs.

    The places ascend, and are a slice if they are consecutive.
    """
    if not len(numbers):
        return
    low, high = int(numbers.min()), int(numbers.max())
    if low == high:
        yield low, slice(0, len(numbers))
        return
    # NumPy sorts integers of up to 16 bits by radix, in linear time.
    narrow = numbers.astype(np.min_scalar_type(high))
    order = narrow.argsort(kind="stable")
    narrow = narrow.take(order)
    changes = (narrow[1:] != narrow[:-1]).nonzero()[0] + 1
    for start, stop in itertools.pairwise([0, *changes.tolist(), len(order)]):
        yield narrow.item(start), as_slice(order[start:stop])


def covering(indices: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the starts and stops of ranges that hold some indices, joining any within `step`."""
    ordered = np.sort(indices)
    breaks = (ordered[1:] - ordered[:-1] > step).nonzero()[0]
    return ordered[np.append(0, breaks + 1)], ordered[np.append(breaks, -1)] + 1


def merged(starts: np.ndarray, stops: np.ndarray, gap: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Returns ascending ranges that cover these, joining those that are at most `gap` apart."""
    order = starts.argsort()
    order = order[starts[order] < stops[order]]
    starts, stops = starts[order], np.maximum.accumulate(stops[order])
    breaks = (starts[1:] - stops[:-1] > gap).nonzero()[0]
    return np.append(starts[:1], starts[breaks + 1]), np.append(stops[breaks], stops[-1:])


def as_slice(ascending: np.ndarray) -> slice | np.ndarray:
    """Returns distinct ascending indices as a slice, if they are consecutive."""
    first, stop = (ascending.item(0), ascending.item(-1) + 1) if len(ascending) else (0, 0)
    return slice(first, stop) if stop - first == len(ascending) else ascending


def as_indices(index: slice | np.ndarray) -> np.ndarray:
    """Returns a slice with a start and a stop, or an array of indices, as an array."""
    return np.arange(index.start, index.stop) if isinstance(index, slice) else index
