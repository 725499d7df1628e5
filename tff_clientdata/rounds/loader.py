"""Reads clients and lines their examples up in batches."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xxhash

from tff_clientdata import nested, seeds, store
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.ids import Cached
from tff_clientdata.rounds import columns, gather, orders
from tff_clientdata.rounds.schedule import Counts, Schedule
from tff_clientdata.store.values import cuts, offsets_of

Transform = Callable[[Any, np.random.Generator], Any]

Loaded = tuple[list[Any], list[int] | None]
"""A client's round: an array for each feature, shared with other clients, and where its batches
start and end in them; or, after a transform, its batches and `None`."""

READY_BYTES = 256 << 20
"""How much of a cohort is made ahead of use. The rest is made as it is iterated over."""

_GROUP_BYTES = 32 << 20
_VIEW_BYTES = 256  # The Python objects of one feature of a batch.


class Loader(Cached):
    """The part of `cohorts` that is the same in every round."""

    def __init__(
        self, data: ClientData, schedule: Schedule, seed: int, transform: Transform | None
    ) -> None:
        self.data, self.schedule, self.seed, self.transform = data, schedule, seed, transform
        self.element = data._feature_tree
        features = nested.leaves(self.element)
        self._row_bytes = sum(map(columns.example_bytes, features)) + 8
        self._step_bytes = _VIEW_BYTES * (1 if transform is None else len(features))
        self._gather = gather.Gatherer(data)

    def prepare(
        self, round_num: int, ids: list[Any], positions: np.ndarray
    ) -> tuple[Counts, list[Loaded]]:
        """Returns the clients' counts, and as many of the first clients as may be held."""
        if self.data._is_static:
            counts = self.schedule.counts(self.data._sizes_at(positions))
            return counts, list(self.load(round_num, ids, positions, counts, READY_BYTES))
        # One read gives both size and examples: another might give other examples.
        sizes, ready = np.empty(len(ids), np.int64), []
        for index, client_id in enumerate(ids):
            own = slice(index, index + 1)
            arrays = columns.to_columns(self.element, [self.data._arrays_at(positions.item(index))])
            sizes[index] = len(arrays[0][0])
            take = functools.partial(gather.from_arrays, arrays)
            counts = self.schedule.counts(sizes[own])
            ready += self._group(round_num, [client_id], positions[own], counts, take)
        return self.schedule.counts(sizes), ready

    def load(
        self,
        round_num: int,
        ids: list[Any],
        positions: np.ndarray,
        counts: Counts,
        limit: int | None = None,
    ) -> Iterator[Loaded]:
        """Yields each client of static data, a group at a time, stopping before `limit` bytes."""
        costs = counts.total * self._row_bytes + counts.steps * self._step_bytes
        if limit is not None:
            costs = costs[costs.cumsum() <= limit]
        for span in itertools.starmap(slice, cuts(costs, _GROUP_BYTES)):
            own = counts.of(span)
            yield from self._group(round_num, ids[span], positions[span], own, self._gather)

    def batches(self, client: Loaded) -> list[Any]:
        """Returns a client's batches in a new list."""
        values, bounds = client
        return list(values) if bounds is None else self._cut(values, bounds)

    @functools.cached_property
    def _cut(self) -> columns.Cutter:
        return columns.cutter(self.element)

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
    ) -> list[Loaded]:
        # Ids count as the text that a store would hold, so that a saved copy is shuffled alike.
        texts = ids if self.data._id_lookup.kind is bytes else [str(i).encode() for i in ids]
        key = orders.key_of(self.seed, "batches", round_num)
        keys = np.array([xxhash.xxh3_64_intdigest(text, key) for text in texts], np.uint64)
        rows = self.schedule.rows(counts, keys)
        arrays = take(gather.Wanted(positions, counts.sizes, counts.total, rows))
        bounds = offsets_of(self.schedule.batch_sizes(counts)).tolist()
        spans = itertools.pairwise(offsets_of(counts.steps).tolist())
        clients: list[Loaded] = [(arrays, bounds[first : last + 1]) for first, last in spans]
        if self.transform is not None:
            for index, text in enumerate(texts):
                rng = seeds.generator(self.seed, "transform", round_num, text.decode())
                batches = self.batches(clients[index])
                clients[index] = [self.transform(batch, rng) for batch in batches], None
        return clients
