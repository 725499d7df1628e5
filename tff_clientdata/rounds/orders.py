"""Random orders that are pure functions of a 64-bit key, and cost only the part that is read."""

import math

import numpy as np

from tff_clientdata import seeds
from tff_clientdata.store.values import cuts, offsets_of, ranges

# A short order is a sort of words that hold the order's number, 32 bits of noise, and an index.
_INDEX_BITS = 12
_SHORT = 1 << _INDEX_BITS
_NOISE = np.uint64(((1 << 32) - 1) << _INDEX_BITS)
_CHUNK = 1 << 13  # Words that stay in the processor's cache.
_FEISTEL_ROUNDS = 6


def key_of(seed: int, *keys: int | str) -> int:
    """Returns the key for a seed and what it is used for."""
    return seeds.derive(seed, *keys) >> 64


def within(counts: np.ndarray) -> np.ndarray:
    """Returns the concatenation of `arange(count)` for each count."""
    return ranges(np.zeros(len(counts), np.int64), counts)


def window(key: int, size: int, start: int, stop: int) -> np.ndarray:
    """Returns the entries from `start` to `stop` of a random permutation of `range(size)`."""
    if size <= _SHORT:
        return _sorted_by_noise(np.array([key], np.uint64), np.array([size]))[start:stop]
    return _feistel(np.uint64(key), size, np.arange(start, min(stop, size)))


def prefixes(keys: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns `window(key, size, 0, count)` for many orders at once, concatenated."""
    pieces = [np.empty(0, np.int64)]
    # A long order weighs more than a chunk, so it is always alone in its span.
    for first, last in cuts(np.where(sizes > _SHORT, _CHUNK + 1, sizes + 1), _CHUNK):
        own, wanted = sizes[first:last], counts[first:last]
        if own[0] > _SHORT:
            pieces.append(window(keys[first], int(own[0]), 0, int(wanted[0])))
            continue
        whole = _sorted_by_noise(keys[first:last], own)
        is_whole = len(whole) == wanted.sum()
        pieces.append(whole if is_whole else whole[ranges(offsets_of(own)[:-1], wanted)])
    return np.concatenate(pieces)


def _sorted_by_noise(keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    indices = within(sizes)
    words = seeds.noise(keys.repeat(sizes), indices)
    words &= _NOISE
    packed = words.view(np.int64)
    packed |= indices
    packed |= (np.arange(len(sizes)) << (32 + _INDEX_BITS)).repeat(sizes)
    packed.sort()
    packed &= _SHORT - 1
    return packed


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
