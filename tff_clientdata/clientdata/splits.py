"""Splitting the clients into disjoint views."""

import math
from collections.abc import Sequence

import numpy as np

from tff_clientdata.base import limits, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.clientdata.backend import check_is_client_data
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.ids import tfdata
from tff_clientdata.clientdata.subset import SubsetClientData

Shares = float | int | Sequence[float] | Sequence[int]
"""What to hold out: a fraction, a count, or a list of either."""


def held_out_shares(test: Shares) -> np.ndarray:
    """Returns the shares of every part but the first: float fractions, or integer counts."""
    shares = np.atleast_1d(np.asarray(test))
    is_fraction = shares.dtype.kind == "f"
    if len(shares) >= limits.MAX_PARTS:
        raise InputError(f"test has {len(shares):,} shares; the limit is {limits.MAX_PARTS - 1}.")
    valid = shares.ndim == 1 and len(shares) and shares.dtype.kind in "fiu"
    if not valid or not (shares > 0).all() or (is_fraction and not (shares < 1).all()):
        raise InputError(
            f"test must be a fraction between 0 and 1, a positive count, or a list of either, not "
            f"{test!r}."
        )
    if is_fraction and math.isclose(shares.sum(), 1, rel_tol=1e-6):
        return shares[1:]
    if is_fraction and shares.sum() > 1:
        raise InputError(f"The fractions {test!r} add up to more than 1.")
    return shares if is_fraction else shares.astype(np.int64)


def held_out_totals(shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Returns, per size and part, how many that part and those before it hold out."""
    totals = np.cumsum(shares)
    if shares.dtype.kind != "f":
        return np.broadcast_to(totals, (len(sizes), len(totals)))
    return np.floor(sizes[:, None] * totals + (0.5 + 1e-9)).astype(np.int64)


def split_clients(data: ClientData, test: Shares, seed: seeds.Seed) -> tuple[ClientData, ...]:
    """Does `ClientData.split_clients`."""
    shares, count = held_out_shares(test), len(data)
    if len(shares) > 1 and shares.dtype.kind != "f" and shares.sum() == count:
        shares = shares[1:]
    totals = held_out_totals(shares, np.array([count]))[0]
    sizes = np.diff(totals, prepend=0)
    if totals[-1] >= count or not sizes.all():
        raise InputError(
            f"test={test!r} would leave a part of the {count:,} clients with none; every part "
            "needs at least one."
        )
    chosen = seeds.generator(seeds.check_seed(seed), "clients").choice(count, totals[-1], False)
    parts = np.zeros(count, np.int8)
    parts[chosen] = np.repeat(np.arange(1, len(sizes) + 1, dtype=np.int8), sizes)
    return tuple(SubsetClientData(data, np.flatnonzero(parts == p)) for p in range(len(sizes) + 1))


def train_test_client_split(
    data: ClientData, num_test_clients: int, seed: seeds.LegacySeed
) -> tuple[ClientData, ClientData]:
    """Does `ClientData.train_test_client_split`."""
    check_is_client_data(data, "client_data")
    if num_test_clients <= 0:
        raise InputError(f"Please specify a positive num_test_clients, not {num_test_clients}.")
    if num_test_clients >= len(data):
        raise InputError(
            f"The client_data has only {len(data)} clients, but {num_test_clients} test clients "
            "were asked for; at least one must be left to train on."
        )
    if num_test_clients % 1:
        raise InputError(
            f"num_test_clients must be a whole number, not {num_test_clients}. For a fraction of "
            f"the clients, use split_clients({num_test_clients})."
        )
    num_test_clients = int(num_test_clients)
    order = seeds.legacy_order(len(data), seed)
    max_empty = 5 * num_test_clients + 10
    candidates = order[::-1][: num_test_clients + max_empty]
    if data._is_static:
        has_data = data._sizes_at(candidates) > 0
    else:
        found: list[bool] = []
        missing = num_test_clients
        for position in candidates.tolist():
            found.append(not tfdata.is_empty(data._dataset_at(position)))
            if not (missing := missing - found[-1]):
                break
        has_data = np.array(found)
    test = np.flatnonzero(has_data)[:num_test_clients]
    if len(test) < num_test_clients:
        raise InputError(
            "Encountered too many clients with no data. Remove them first, with "
            "filter_clients(min_examples=1)."
        )
    taken = test[-1] + 1
    train = np.concatenate([order[: len(order) - taken], candidates[:taken][~has_data[:taken]]])
    return SubsetClientData(data, train), SubsetClientData(data, candidates[test])
