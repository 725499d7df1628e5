"""Counts drawn from Dirichlet distributions, in time and memory proportional to their sum."""

import numpy as np

from tff_clientdata.base.spans import offsets_of
from tff_clientdata.partition.dealing import runs

_BLOCK = 1 << 18  # Shares held in memory at once.
_SPARSE = 16  # With this many bins per item, drawing items is cheaper than drawing shares.

Counts = tuple[np.ndarray, np.ndarray, np.ndarray]


def dirichlet_counts(
    totals: np.ndarray, alpha: np.ndarray, rng: np.random.Generator, *, sample: bool
) -> Counts:
    """Spreads each total over `len(alpha)` bins, by its own shares from Dirichlet(alpha).

    Args:
        totals: The number of items in each group; not empty.
        alpha: The concentration of each bin.
        rng: The source of randomness.
        sample: Whether each item is drawn from the shares, or the shares are just rounded.
            Items that are far fewer than the bins are always drawn: the two then hardly differ.

    Returns:
        The group, bin and count of the non-empty cells. A pair may appear more than once.
    """
    is_sparse = totals * _SPARSE < len(alpha)
    sparse, dense = np.flatnonzero(is_sparse), np.flatnonzero(~is_sparse)
    parts = [_from_urns(sparse, totals[sparse], alpha, rng)] if len(sparse) else []
    step = max(1, _BLOCK // len(alpha))
    for start in range(0, len(dense), step):
        block = dense[start : start + step]
        parts.append(_from_shares(block, totals[block], alpha, rng, sample))
    groups, bins, counts = map(np.concatenate, zip(*parts, strict=True))
    return groups, bins, counts


def log_gammas(alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws from each Gamma(alpha), as logarithms. Scaled to sum to 1, the draws are Dirichlet."""
    # Gamma(a) is Gamma(a + 1) * U ** (1 / a). At small a it underflows, but its logarithm does not.
    return np.log(rng.standard_gamma(alpha + 1)) - rng.standard_exponential(alpha.shape) / alpha


def _from_shares(
    groups: np.ndarray,
    totals: np.ndarray,
    alpha: np.ndarray,
    rng: np.random.Generator,
    sample: bool,
) -> Counts:
    # Rounding ties neighbouring bins together, so each group takes the bins in its own order.
    bins = rng.permuted(np.tile(np.arange(len(alpha)), (len(groups), 1)), axis=1)
    logs = log_gammas(alpha[bins], rng)
    shares = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -100))
    shares /= shares.sum(axis=1, keepdims=True)
    if sample:
        counts = rng.multinomial(totals, shares)
    else:
        # Without the random offset, the last bin would get every group's leftover item.
        edges = np.cumsum(shares, axis=1) * totals[:, None] + rng.random((len(groups), 1))
        edges = np.minimum(edges.astype(np.int64), totals[:, None])
        edges[:, -1] = totals
        counts = np.diff(edges, axis=1, prepend=0)
    row, column = np.nonzero(counts)
    return groups[row], bins[row, column], counts[row, column]


def _from_urns(
    groups: np.ndarray, totals: np.ndarray, alpha: np.ndarray, rng: np.random.Generator
) -> Counts:
    """Polya's urn: item i follows an earlier one with odds i : sum(alpha), or picks a bin anew."""
    group = runs(totals)
    first, item = offsets_of(totals)[group], np.arange(len(group))
    earlier, mass = item - first, alpha.sum()
    pick = rng.random(len(item)) * (earlier + mass)
    leader = np.where(pick < earlier, first + np.minimum(pick, earlier).astype(np.int64), item)
    while not np.array_equal(further := leader[leader], leader):
        leader = further
    counts = np.bincount(leader)
    leaders = np.flatnonzero(counts)
    if (alpha == alpha[0]).all():
        bins = rng.integers(len(alpha), size=len(leaders))
    else:
        bins = rng.choice(len(alpha), len(leaders), p=alpha / mass)
    return groups[group[leaders]], bins, counts[leaders]
