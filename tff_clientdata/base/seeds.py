"""Seeds: what counts as one, and the generators and orders that come from them."""

import secrets
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np
import xxhash

from tff_clientdata.base.errors import InvalidRandomSeedError

Seed = int | np.integer | None
"""A seed of this library's own functions."""

LegacySeed = int | np.integer | Sequence[int] | np.ndarray | None
"""A seed of the functions that keep TFF's seeded orders."""


def _is_integer(value: Any) -> TypeGuard[int]:
    return isinstance(value, int | np.integer)


def check_seed(seed: Seed) -> int:
    """Returns `seed` as a Python int, or fresh entropy for `None`."""
    if seed is None:
        return secrets.randbits(63)
    if not _is_integer(seed) or seed < 0:
        raise InvalidRandomSeedError(f"seed must be None or a non-negative integer, not {seed!r}.")
    return int(seed)


def derive(seed: int, *keys: int | str) -> int:
    """Returns 128 bits that depend on the seed and every key, the same in every process."""
    parts = [key if isinstance(key, str) else int(key) for key in (seed, *keys)]
    return xxhash.xxh3_128_intdigest("".join(f"{len(t := str(p))}:{t}" for p in parts).encode())


def generator(seed: int, *keys: int | str) -> np.random.Generator:
    """Returns a generator of its own for each `(seed, *keys)`, such as (seed, round, client id)."""
    return np.random.default_rng(derive(seed, *keys))


def mix(values: np.ndarray) -> np.ndarray:
    """Scrambles uint64 values with the SplitMix64 finaliser (Steele, Lea and Flood, 2014)."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def noise(keys: np.ndarray | np.uint64, counters: np.ndarray) -> np.ndarray:
    """Returns the SplitMix64 output at each int64 counter of the stream that each key starts."""
    return mix(keys + counters.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15))


def check_numpy_random_seed(seed: Any) -> None:
    """Checks that `seed` is `None`, an integer in [0, 2**32), or a sequence of such integers.

    Raises:
        InvalidRandomSeedError: If it is anything else.
    """
    if seed is None:
        return
    listed = seed.tolist() if isinstance(seed, np.ndarray) else seed
    is_sequence = isinstance(listed, Sequence) and not isinstance(listed, str | bytes)
    if not all(_is_integer(v) and 0 <= v < 2**32 for v in (listed if is_sequence else [listed])):
        raise InvalidRandomSeedError(
            f"seed must be None, an integer in [0, 2**32) or a sequence of those, not {seed!r}."
        )


def legacy_order(count: int, seed: LegacySeed) -> np.ndarray:
    """Returns the permutation of `range(count)` that TFF gives its clients under `seed`."""
    check_numpy_random_seed(seed)
    order = np.arange(count, dtype=np.int32)
    np.random.RandomState(seed).shuffle(order)
    return order
