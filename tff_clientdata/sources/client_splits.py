"""Splitting the clients into disjoint views."""

from collections.abc import Callable

import numpy as np

from tff_clientdata.base import seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.shares import HeldOut, Shares
from tff_clientdata.sources.source import Source


def split_clients(source: Source, test: Shares, seed: seeds.Seed) -> list[Source]:
    """Does `ClientData.split_clients`.

    Clients are ranked by a hash of the seed and their id, and each part takes a range of ranks. So
    the order of the clients does not matter, and one more moves a boundary by at most one.
    """
    held, count, seed = HeldOut(test), len(source), seeds.check_seed(seed)
    key = seeds.derive(seed, "clients") >> 64
    sizes = held.counts(np.array([count]), np.array([key], np.uint64))[0]
    if len(sizes) > 1 and held.shares.dtype.kind != "f" and sizes.sum() == count:
        sizes = sizes[1:]
    if sizes.sum() >= count or not sizes.all():
        raise InputError(
            f"test={test!r} would leave a part of the {count:,} clients with none; every part "
            "needs at least one."
        )
    ends = np.cumsum(sizes[::-1])  # The last part comes first, so other shares do not change it.
    by_rank = np.split(source.ids.keys(key).argpartition(ends), ends)[::-1]
    step = {"step": "split_clients", "test": np.asarray(test).tolist(), "seed": seed}
    return [
        Selection(source, step | {"part": part}, np.sort(positions))
        for part, positions in enumerate(by_rank)
    ]


def train_test_client_split(
    source: Source,
    num_test_clients: int,
    seed: seeds.LegacySeed,
    has_examples: Callable[[int], bool],
) -> list[Source]:
    """Does `ClientData.train_test_client_split`, given a cheap test of a client's position."""
    if num_test_clients <= 0:
        raise InputError(f"Please specify a positive num_test_clients, not {num_test_clients}.")
    if num_test_clients >= len(source):
        raise InputError(
            f"The client_data has only {len(source)} clients, but {num_test_clients} test clients "
            "were asked for; at least one must be left to train on."
        )
    if num_test_clients % 1:
        raise InputError(
            f"num_test_clients must be a whole number, not {num_test_clients}. For a fraction of "
            f"the clients, use split_clients({num_test_clients})."
        )
    count, order = int(num_test_clients), seeds.legacy_order(len(source), seed).astype(np.int64)
    test: list[int] = []
    empty: list[int] = []
    for position in order[::-1][: 6 * count + 10].tolist():  # TFF gives up after as many.
        (test if has_examples(position) else empty).append(position)
        if len(test) == count:
            break
    else:
        raise InputError(
            "Encountered too many clients with no data. Remove them first, with "
            "filter_clients(min_examples=1)."
        )
    train = np.append(order[: len(order) - count - len(empty)], np.array(empty, np.int64))
    step = {"step": "train_test_client_split", "test": count, "seed": np.asarray(seed).tolist()}
    return [
        Selection(source, step | {"part": part}, positions)
        for part, positions in enumerate([train, np.array(test)])
    ]
