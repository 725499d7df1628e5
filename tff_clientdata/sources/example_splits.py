"""Splitting each client's examples into disjoint views."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tff_clientdata.base import seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import cuts, inverse, offsets_of, within
from tff_clientdata.sources import origins, shares, stored
from tff_clientdata.sources.example_keys import CHUNK_ROWS, ExampleKey, client_chunks
from tff_clientdata.sources.selection import RowMap, Selection
from tff_clientdata.sources.shares import HeldOut, Shares
from tff_clientdata.sources.source import Source

_DROPPED = -1

# A *unit* is what a split deals out whole: an example, or a client's examples in one group.
# A `_Choose` takes clients' numbers of units, their keys and any labels, and gives units' parts.
_Choose = Callable[[np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]


class _Division:
    """A part for each example of a source.

    Attributes:
        sizes: Each client's number of examples.
        filled: The parts that have any example.
    """

    def __init__(
        self,
        source: Source,
        seed: int,
        stratify: str | int | None,
        group: str | int | None,
        choose: _Choose,
    ) -> None:
        def keys_of(source: Source) -> list[ExampleKey | None]:
            named = {"stratify": stratify, "group": group}.items()
            return [None if name is None else ExampleKey(source, name, key) for key, name in named]

        origins.check_unbatched(origins.steps(source.origin), "A split of examples")
        keys_of(source)  # A wrong name is refused before a source is copied.
        if group is None:
            origins.check_no_overlap(source.origin)
        harm = "another run would train on the examples that this one holds out"
        remedy = "Split first and preprocess each part"
        source.check_order(harm, remedy)
        origins.check_not_drawn(source.origin, harm, remedy)
        self._source = source = stored.static(source)
        by_label, by_group = keys_of(source)
        self.sizes, found = source.sizes(source.all_positions()), []
        self.filled: set[int] = set()
        for positions, sizes in client_chunks(self.sizes, "Splitting"):
            keys = source.ids.keys(seeds.derive(seed, "examples") >> 64, positions)
            labels = None if by_label is None else by_label.codes(positions, sizes)
            if by_group is None:
                parts = choose(sizes, keys, labels)
            else:
                units = by_group.codes(positions, sizes)
                units_before = np.append(0, np.maximum.accumulate(units) + 1)[offsets_of(sizes)]
                labels = None if labels is None else shares.most_common(units, labels)
                parts = choose(np.diff(units_before), keys, labels)[units]
            found.append(parts)
            self.filled.update(np.flatnonzero(np.bincount(parts[parts != _DROPPED])).tolist())
        self._parts = np.concatenate(found)

    def view(self, step: dict[str, Any], part: int, is_in: bool = True) -> Source:
        """Returns the examples of one part or, unless `is_in`, all the others."""
        maps, offsets = [], offsets_of(self.sizes)
        for first, last in cuts(self.sizes + 1, CHUNK_ROWS):
            keep = (self._parts[offsets[first] : offsets[last]] == part) == is_in
            counts = np.diff(offsets_of(keep)[offsets[first : last + 1] - offsets[first]])
            maps.append(RowMap.of(counts, within(self.sizes[first:last])[keep]))
        return Selection(self._source, step, rows=RowMap.joined(maps))


def split_examples(
    source: Source,
    test: Shares,
    seed: seeds.Seed,
    stratify: str | int | None,
    group: str | int | None,
    ordered: bool,
    gap: int,
) -> list[Source]:
    """Does `ClientData.split_examples`."""
    held, seed = HeldOut(test), seeds.check_seed(seed)
    if not isinstance(gap, int | np.integer) or gap < 0 or (gap and not ordered):
        raise InputError(f"gap={gap!r} must be a count of examples, and needs ordered=True.")
    if ordered and stratify is not None:
        raise InputError("A split is ordered or stratified, not both: drop one of the two.")

    def choose(sizes: np.ndarray, keys: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        # Unless it has a share like any other, the first part keeps one unit of every client.
        most = sizes if held.is_whole else np.maximum(sizes - 1, 0)
        counts = np.diff(np.minimum(held.counts(sizes, keys).cumsum(1), most[:, None]), prepend=0)
        if ordered:
            return _ordered_parts(sizes, counts, gap)
        return _random_parts(sizes, counts, keys, labels)

    division, count = _Division(source, seed, stratify, group, choose), len(held.shares) + 1
    if len(division.filled) < count:
        raise InputError(
            f"test={test!r} leaves a part with no example at all: {_too_few(division, group)}. "
            "Hold out another share, or use split_clients."
        )
    step = {"step": "split_examples", "test": np.asarray(test).tolist(), "seed": seed}
    step |= {"stratify": stratify, "ordered": bool(ordered), "gap": int(gap)}
    step |= {} if group is None else {"group": group}
    return [division.view(step | {"part": part}, part) for part in range(count)]


def folds(
    source: Source, k: int, seed: int, stratify: str | int | None, group: str | int | None
) -> Callable[[int, int], Source]:
    """Returns `make(fold, part)`, which gives a fold's training (0) or test (1) examples."""

    def choose(sizes: np.ndarray, keys: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
        line, strata, _ = _ranked(sizes, keys, labels)
        # Each client starts at a fold of its own, so that small clients fill no fold first.
        turns = (keys % np.uint64(k)).astype(np.int64).repeat(sizes) + within(sizes)
        return shares.deal(strata, turns, k).astype(np.min_scalar_type(-k))[inverse(line)]

    division = _Division(source, seed, stratify, group, choose)
    if len(division.filled) < k:
        raise InputError(
            f"k={k} leaves a fold with no example at all: {_too_few(division, group)}. Use fewer "
            "folds, or over='clients'."
        )
    step = {"step": "folds", "over": "examples", "k": k, "seed": seed}
    step |= {"stratify": stratify, "group": group}
    return functools.partial(_part_of_fold, division, step)


def _part_of_fold(division: _Division, step: dict[str, Any], fold: int, part: int) -> Source:
    return division.view(step | {"fold": fold, "part": part}, fold, bool(part))


def _too_few(division: _Division, group: str | int | None) -> str:
    if group is None:
        return f"clients have at most {division.sizes.max():,}"
    return f"clients have too few values of {group!r}"


def _ranked(
    sizes: np.ndarray, keys: np.ndarray, labels: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the units by stratum and then by rank, with the stratum and the noise of each.

    A client's units with one label are a *stratum*, and are ranked by a hash of their index.
    """
    noise = seeds.noise(keys.repeat(sizes), within(sizes) + 1)
    # A chunk has at most 2**18 clients, so the client and 46 bits of noise fit in one sort key.
    strata = np.arange(len(sizes)).repeat(sizes)
    line = (strata.view(np.uint64) << np.uint64(46) | noise >> np.uint64(18)).argsort()
    if labels is not None:  # Their numbers go up from client to client.
        line = line[labels[line].argsort(kind="stable")]
        strata = labels[line]
    return line, strata, noise[line]


def _random_parts(
    sizes: np.ndarray, counts: np.ndarray, keys: np.ndarray, labels: np.ndarray | None
) -> np.ndarray:
    """Returns each unit's part.

    Each part takes the next few of every stratum, so a new unit moves a boundary by one at most.
    """
    line, strata, noise = _ranked(sizes, keys, labels)
    firsts = np.flatnonzero(np.diff(strata, prepend=-1))
    lengths = np.diff(firsts, append=len(line))
    owners = sizes.cumsum().searchsorted(firsts, "right")
    widths, ranks = np.bincount(owners, minlength=len(sizes)), within(lengths)
    parts, left, ties = np.zeros(len(line), np.int8), lengths, noise[firsts]
    for part in range(counts.shape[1], 0, -1):  # The last first: other shares do not change it.
        count = counts[:, part - 1]
        quotas = left * (count / np.maximum(sizes, 1))[owners]
        taken = shares.largest_remainders(quotas, widths, count, seeds.mix(ties + np.uint64(part)))
        parts[line[(ranks >= 0) & (ranks < taken.repeat(lengths))]] = part
        ranks, left, sizes = ranks - taken.repeat(lengths), left - taken, sizes - count
    return parts


def _ordered_parts(sizes: np.ndarray, counts: np.ndarray, gap: int) -> np.ndarray:
    """Gives the last examples to the last part; a client with no room for gaps is not split."""
    spans = counts + gap * (counts > 0)
    if gap:
        spans[spans.sum(axis=1) >= sizes] = 0
    counts = np.minimum(counts, spans)
    lengths = np.stack([spans - counts, counts], axis=2).reshape(len(sizes), -1)
    lengths = np.column_stack([sizes - spans.sum(axis=1), lengths])
    pattern = [0, *(value for part in range(counts.shape[1]) for value in (_DROPPED, part + 1))]
    return np.repeat(np.tile(np.array(pattern, np.int8), len(sizes)), lengths.reshape(-1))
