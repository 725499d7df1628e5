"""Splitting the clients into disjoint views."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tff_clientdata.base import seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import inverse, within
from tff_clientdata.sources import attributes, origins, shares
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.shares import HeldOut, Shares
from tff_clientdata.sources.source import Source


class _Units:
    """What a split deals out whole: the clients, or groups of them.

    Attributes:
        key: A 64-bit hash of the seed.
        noise: For each unit, a hash of the seed and its id or its group's name, which ranks it.
        strata: For each unit, a hash of the seed and its stratum's name; or `None`.
        name: What a message calls them.
    """

    def __init__(self, source: Source, seed: int, stratify: str | None, group: str | None) -> None:
        def levels(name: str, argument: str) -> Any:
            column = attributes.find(source.attributes, name, argument)
            return attributes.levels(column, source.ids, argument)

        if group is None:
            origins.check_no_dealt_overlap(origins.steps(source.origin))
        self.key = seeds.derive(seed, "clients") >> 64
        self._units: Any
        self._units, ids = (None, source.ids) if group is None else levels(group, "group")
        self.noise, self.strata = ids.keys(self.key), None
        self.name = f"{len(ids):,} " + ("clients" if group is None else f"groups of {group!r}")
        if stratify is not None:
            labels, names = levels(stratify, "stratify")
            labels = labels if group is None else shares.most_common(self._units, labels)
            self.strata = names.keys(seeds.derive(seed, "strata") >> 64)[labels]

    def __len__(self) -> int:
        return len(self.noise)

    def line(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the units by stratum and then by rank, and how many each stratum has."""
        if self.strata is None:
            return self.noise.argsort(), np.array([len(self)])
        return np.lexsort((self.noise, self.strata)), np.unique(self.strata, return_counts=True)[1]

    def per_client(self, values: np.ndarray) -> np.ndarray:
        """Returns a value for each client, given one for each unit."""
        return values if self._units is None else values[self._units]


def split_clients(
    source: Source, test: Shares, seed: seeds.Seed, stratify: str | None, group: str | None
) -> list[Source]:
    """Does `ClientData.split_clients`.

    Units are ranked by a hash, and each part takes a range of the ranks of every stratum. So the
    order of the clients does not matter, and one more moves a boundary by at most one.
    """
    held, seed = HeldOut(test), seeds.check_seed(seed)
    units = _Units(source, seed, stratify, group)
    count = len(units)
    sizes = held.counts(np.array([count]), np.array([units.key], np.uint64))[0]
    if len(sizes) > 1 and held.shares.dtype.kind != "f" and sizes.sum() == count:
        sizes = sizes[1:]  # The counts account for all, so the first of them is what remains.
    if sizes.sum() >= count or not sizes.all():
        raise InputError(
            f"test={test!r} would leave a part of the {units.name} with none; every part needs at "
            "least one."
        )
    # The last part comes first, so other shares do not change it.
    parts, numbers = np.zeros(count, np.int8), np.arange(len(sizes), 0, -1)
    if units.strata is None:
        ranked = units.noise.argpartition(np.cumsum(sizes[::-1]))
        parts[ranked[: sizes.sum()]] = numbers.repeat(sizes[::-1])
    else:
        line, lengths = units.line()
        ranks, lengths = within(lengths), lengths.repeat(lengths)
        for part, share in zip(numbers, held.fractions(count)[::-1].cumsum(), strict=False):
            # Taking those furthest within their stratum's quota rounds by largest remainders.
            beyond = np.rint((ranks - lengths * share) * 1e6)
            ranked = line[beyond.argsort(kind="stable")]
            parts[ranked[parts[ranked] == 0][: sizes[part - 1]]] = part
    step = {"step": "split_clients", "test": np.asarray(test).tolist(), "seed": seed}
    step |= _given(stratify=stratify, group=group)
    parts = units.per_client(parts)
    return [
        Selection(source, step | {"part": part}, np.flatnonzero(parts == part))
        for part in range(len(sizes) + 1)
    ]


def folds(
    source: Source, k: int, seed: int, stratify: str | None, group: str | None
) -> Callable[[int, int], Source]:
    """Returns `make(fold, part)`, which gives a fold's training (0) or test (1) clients."""
    units = _Units(source, seed, stratify, group)
    if k > len(units):
        raise InputError(f"k={k} folds need as many to hold out, but there are {units.name}.")
    dealt = np.arange(len(units))  # Where each fold leaves one out, they go in order.
    if k < len(units):
        line, lengths = units.line()
        dealt = shares.deal(np.arange(len(lengths)).repeat(lengths), dealt, k)[inverse(line)]
    step = {"step": "folds", "over": "clients", "k": k, "seed": seed}
    step |= _given(stratify=stratify, group=group)
    return functools.partial(_part_of_fold, source, step, units.per_client(dealt))


def _part_of_fold(
    source: Source, step: dict[str, Any], dealt: np.ndarray, fold: int, part: int
) -> Source:
    positions = np.flatnonzero((dealt == fold) == bool(part))
    return Selection(source, step | {"fold": fold, "part": part}, positions)


def _given(**options: str | None) -> dict[str, str]:
    return {name: value for name, value in options.items() if value is not None}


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
    origins.check_no_dealt_overlap(origins.steps(source.origin))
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
