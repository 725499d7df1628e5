"""Random orders that are pure functions of a 64-bit key, and cost only the part that is read."""

import math

import numpy as np

from tff_clientdata.base import seeds
from tff_clientdata.base.spans import cuts, offsets_of, ranges

# A short order is a sort of words that hold the order's number, 32 bits of noise, and an index.
_INDEX_BITS = 12
_SHORT = 1 << _INDEX_BITS
_CHUNK = 1 << 13  # Words that stay in the processor's cache.
_COUNT = np.arange(_CHUNK)
_NUMBERS = _COUNT << (32 + _INDEX_BITS)
_FACTORS = seeds.noise(np.uint64(0), _COUNT[:_SHORT] + 1).view(np.int64)
# As arrays, which NumPy takes faster than it takes scalars.
_INDEX, _NOISE, _SHIFT = map(np.array, (_SHORT - 1, (1 << 32) - 1 << _INDEX_BITS, 32 - _INDEX_BITS))
_FEISTEL_ROUNDS = 6


def key_of(seed: int, *keys: int | str) -> int:
    """Returns the key for a seed and what it is used for."""
    return seeds.derive(seed, *keys) >> 64


def window(key: int, size: int, start: int, stop: int) -> np.ndarray:
    """Returns the entries from `start` to `stop` of a random permutation of `range(size)`."""
    if size <= _SHORT:
        return _sorted_by_noise(np.array([key], np.uint64), np.array([size]))[start:stop]
    return _feistel(np.uint64(key), size, np.arange(start, min(stop, size)))


def permutation(key: int, size: int) -> np.ndarray:
    """Returns a whole random permutation of `range(size)`, for up to 2**24 items.

    Sorting words of noise that end in an index takes two thirds of the time of NumPy's shuffle.
    """
    index = (1 << size.bit_length()) - 1
    words = np.random.SFC64(key).random_raw(size).view(np.int64)
    words &= ~index
    words |= np.arange(size)
    words.sort()
    words &= index
    return words


def prefixes(keys: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns `window(key, size, 0, count)` for many orders at once, concatenated."""
    listed = sizes.tolist()
    total = sum(listed)
    if total + len(listed) <= _CHUNK and (total <= _SHORT or max(listed) <= _SHORT):
        whole = _sorted_by_noise(keys, sizes)
        is_whole = counts is sizes or len(whole) == counts.sum()
        return whole if is_whole else whole[ranges(offsets_of(sizes)[:-1], counts)]
    if len(listed) == 1:
        return window(keys[0], listed[0], 0, counts.item(0))
    # A long order weighs more than a chunk, so it is always alone in its span.
    spans = cuts(np.where(sizes > _SHORT, _CHUNK + 1, sizes + 1), _CHUNK)
    return np.concatenate([prefixes(keys[a:b], sizes[a:b], counts[a:b]) for a, b in spans])


def _sorted_by_noise(keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """An index's noise is the top half of the key times that index's own random factor."""
    words = (_NUMBERS[: len(sizes)] + sizes - np.add.accumulate(sizes)).repeat(sizes)
    words += _COUNT[: len(words)]
    noise = _FACTORS.take(words & _INDEX)
    noise *= keys.view(np.int64).repeat(sizes)
    noise >>= _SHIFT
    noise &= _NOISE
    words |= noise
    words.sort()
    words &= _INDEX
    return words


def _feistel(key: np.uint64, size: int, indices: np.ndarray) -> np.ndarray:
    """A Feistel network on a square, with cycle walking (Black and Rogaway, 2002)."""
    side = math.isqrt(size - 1) + 1
    round_keys = seeds.noise(key, np.arange(_FEISTEL_ROUNDS))

    def shifts(round_key: np.ndarray, digits: np.ndarray) -> np.ndarray:
        bits = seeds.noise(round_key, digits) >> np.uint64(32)
        return (bits * np.uint64(side) >> np.uint64(32)).view(np.int64)

    # With more indices than digits, the same shifts are cheaper to look up than to compute.
    tables = shifts(round_keys[:, None], np.arange(side)) if len(indices) > side else None

    def encrypt(values: np.ndarray) -> np.ndarray:
        left = values // side
        right = values - left * side
        for number, round_key in enumerate(round_keys):
            left += shifts(round_key, right) if tables is None else tables[number].take(right)
            unsigned = left.view(np.uint64)  # Below `side`, the subtraction wraps to a huge value.
            np.minimum(unsigned, unsigned - np.uint64(side), out=unsigned)
            left, right = right, left
        return left * side + right

    result = np.empty_like(indices)
    for start in range(0, len(indices), _CHUNK):
        result[start : start + _CHUNK] = encrypt(indices[start : start + _CHUNK])
    outside = np.flatnonzero(result >= size)
    while len(outside):
        result[outside] = encrypt(result[outside])
        outside = outside[result[outside] >= size]
    return result
