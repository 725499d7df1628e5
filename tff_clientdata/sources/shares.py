"""How many clients or examples each part of a split gets."""

import math
from collections.abc import Sequence

import numpy as np

from tff_clientdata.base import limits, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of, within

Shares = float | int | Sequence[float] | Sequence[int]
"""What to hold out: a fraction, a count, or a list of either."""


class HeldOut:
    """The argument `test` of a split, checked.

    Attributes:
        shares: Those of every part but the first: float fractions, or integer counts.
        is_whole: Whether the fractions given add up to 1, so that the first part is one of them.
    """

    def __init__(self, test: Shares) -> None:
        shares = np.atleast_1d(np.asarray(test))
        self._are_fractions = shares.dtype.kind == "f"
        if len(shares) >= limits.MAX_PARTS:
            raise InputError(
                f"test has {len(shares):,} shares; the limit is {limits.MAX_PARTS - 1}."
            )
        valid = shares.ndim == 1 and len(shares) and shares.dtype.kind in "fiu"
        if not valid or not (shares > 0).all() or (self._are_fractions and not (shares < 1).all()):
            raise InputError(
                "test must be a fraction between 0 and 1, a positive count, or a list of either, "
                f"not {test!r}."
            )
        self.is_whole = self._are_fractions and math.isclose(shares.sum(), 1, rel_tol=1e-6)
        if self._are_fractions and not self.is_whole and shares.sum() > 1:
            raise InputError(f"The fractions {test!r} add up to more than 1.")
        self.shares = shares[self.is_whole :].astype(float if self._are_fractions else np.int64)

    def fractions(self, size: int) -> np.ndarray:
        """Returns `shares` as fractions of `size`."""
        return self.shares if self._are_fractions else self.shares / size

    def counts(self, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Returns `[sizes, parts but the first]` counts. Each size's uint64 key breaks its ties."""
        if not self._are_fractions:
            return np.broadcast_to(self.shares, (len(sizes), len(self.shares)))
        shares = np.append(1 - self.shares.sum(), self.shares)
        quotas, widths = sizes[:, None] * shares, np.full(len(sizes), len(shares))
        ties = seeds.noise(~keys[:, None], np.arange(len(shares)))
        counts = largest_remainders(quotas.ravel(), widths, sizes, ties.ravel())
        return counts.reshape(quotas.shape)[:, 1:]


def most_common(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the commonest label of the groups 0, 1 and so on; of several, the smallest."""
    width = int(labels.max(initial=0)) + 1
    pairs, counts = np.unique(groups * width + labels, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // width))]
    return pairs[np.diff(pairs // width, prepend=-1) > 0] % width


def deal(strata: np.ndarray, turns: np.ndarray, k: int) -> np.ndarray:
    """Returns a fold for each of some ranked items, so that folds are even within every stratum.

    Dealing the items like cards settles how many of a stratum each fold gets. The folds then take
    consecutive ranks, so that a new item moves few others.

    Args:
        strata: Each item's stratum, in ascending order.
        turns: Numbers that go up by one from item to item, where folds should be even overall.
        k: The number of folds.
    """
    return np.sort(strata * k + turns % k) % k


def largest_remainders(
    quotas: np.ndarray, widths: np.ndarray, totals: np.ndarray, ties: np.ndarray
) -> np.ndarray:
    """Rounds groups of quotas down, and then those with the largest remainders up.

    Args:
        quotas: Group after group.
        widths: How many quotas each group has.
        totals: What each group's quotas add up to, before and after.
        ties: For each quota, uint64 noise that decides among equal remainders.
    """
    millionths = np.rint(quotas * 1e6).astype(np.int64)  # So that 0.1 * 3 ties with 0.3.
    counts, remainders = np.divmod(millionths, 1_000_000)
    missing = totals - np.diff(offsets_of(counts)[offsets_of(widths)])
    # One sort key: the group, 20 bits of remainder, and 20 bits of noise.
    keys = np.arange(len(widths)).repeat(widths) << 40 | (999_999 - remainders) << 20
    order = (keys | (ties >> np.uint64(44)).view(np.int64)).argsort(kind="stable")
    counts[order] += within(widths) < missing.repeat(widths)
    return counts
