"""Reads clients and lines their examples up in batches."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tff_clientdata import store
from tff_clientdata.base import nested, seeds
from tff_clientdata.base.spans import cuts
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.rounds import columns, gather, orders
from tff_clientdata.rounds.cutting import Cutter
from tff_clientdata.rounds.schedule import Counts, Schedule

Transform = Callable[[Any, np.random.Generator], Any]

READY_BYTES = 256 << 20
"""How much of a cohort is made ahead of use. The rest is made as it is iterated over."""

_GROUP_BYTES = 32 << 20
_VIEW_BYTES = 256  # The Python objects of one feature of a batch.


class Group(NamedTuple):
    """The round of some clients that were read together.

    Attributes:
        arrays: Their examples in the order visited, for the `Cutter`. After a transform, none.
        parts: For each client, its batches' bounds in those or, after a transform, its batches.
    """

    arrays: list[np.ndarray]
    parts: list[list[Any]]

    def clients(self) -> list[Group]:
        """Returns a group for each client."""
        return [Group(self.arrays, [part]) for part in self.parts]


class Loader:
    """The part of `cohorts` that is the same in every round."""

    def __init__(
        self, data: ClientData, schedule: Schedule, seed: int, transform: Transform | None
    ) -> None:
        self.data, self.schedule, self.seed, self.transform = data, schedule, seed, transform
        self._key = orders.key_of(seed, "batches")
        self.element = data._feature_tree
        self._gather = gather.Gatherer(data)
        features = self._gather.features
        step_bytes = _VIEW_BYTES * (1 if transform is None else len(features))
        self._row_bytes = self._gather.row_bytes + 8
        self._row_bytes += step_bytes // (schedule.batch_size or step_bytes)
        self.cutter = Cutter(self.element, self._gather.places)

    def prepare(
        self, round_num: int, ids: list[Any], positions: np.ndarray
    ) -> tuple[Counts, list[Group]]:
        """Returns the clients' counts, and as many of the first clients as may be held."""
        if self.data._is_static:
            counts = self.schedule.counts(self.data._sizes_at(positions))
            if ids and sum(counts.total.tolist()) * self._row_bytes <= _GROUP_BYTES:
                return counts, [self._group(round_num, ids, positions, counts, self._gather)]
            return counts, list(self.load(round_num, ids, positions, counts, READY_BYTES))
        # One read gives both size and examples: another might give other examples.
        sizes, ready = np.empty(len(ids), np.int64), []
        for index, client_id in enumerate(ids):
            own = slice(index, index + 1)
            arrays = columns.to_columns(self.element, [self.data._arrays_at(positions.item(index))])
            sizes[index] = len(arrays[0][0])
            for feature, (array,) in zip(self._gather.features, arrays, strict=True):
                if not feature.is_fixed:
                    columns.lock(array)
            take = functools.partial(gather.from_arrays, arrays)
            counts = self.schedule.counts(sizes[own])
            ready.append(self._group(round_num, [client_id], positions[own], counts, take))
        return self.schedule.counts(sizes), ready

    def load(
        self,
        round_num: int,
        ids: list[Any],
        positions: np.ndarray,
        counts: Counts,
        limit: int | None = None,
    ) -> Iterator[Group]:
        """Yields the clients of static data, a group at a time, stopping before `limit` bytes."""
        costs = counts.total * self._row_bytes
        if limit is not None:
            costs = costs[costs.cumsum() <= limit]
        for span in itertools.starmap(slice, cuts(costs, _GROUP_BYTES)):
            yield self._group(round_num, ids[span], positions[span], counts.of(span), self._gather)

    def batches(self, group: Group) -> Iterator[list[Any]]:
        """Yields each client's batches in a new list."""
        return self.cutter.cut(*group) if self.transform is None else map(list, group.parts)

    def specimen(self, transform: Transform) -> Any:
        """Returns a transformed batch of one example, for a cohort that has no batch to show."""
        for position in range(len(self.data)):
            if len(batch := next(self.data._rows_at(np.array([position]))).batch[:1]):
                break
        arrays = nested.map_leaves(np.copy, store.to_arrays(self.element, batch))
        return transform(arrays, seeds.generator(self.seed))

    def _group(
        self,
        round_num: int,
        ids: list[Any],
        positions: np.ndarray,
        counts: Counts,
        take: Callable[[gather.Wanted], list[np.ndarray]],
    ) -> Group:
        # Ids count as the text that a store would hold, so that a saved copy is shuffled alike.
        kind = self.data._id_lookup.kind
        texts = ids if kind is bytes else [*map(str.encode, ids if kind is str else map(str, ids))]
        key = xxhash.xxh3_64_intdigest(round_num.to_bytes(8, "little"), self._key)
        keys = np.fromiter(map(xxhash.xxh3_64_intdigest, texts, itertools.repeat(key)), np.uint64)
        rows = self.schedule.rows(counts, keys)
        arrays = take(gather.Wanted(positions, counts.sizes, counts.total, rows))
        bounds = self.schedule.bounds(counts)
        if self.transform is None:
            return Group(arrays, bounds)
        parts = []
        for text, batches in zip(texts, self.cutter.cut(arrays, bounds), strict=True):
            rng = seeds.generator(self.seed, "transform", round_num, text.decode())
            parts.append([self.transform(batch, rng) for batch in batches])
        return Group([], parts)
