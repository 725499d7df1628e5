"""Reads clients and lines their examples up in batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tff_clientdata.base import seeds
from tff_clientdata.base.spans import cuts
from tff_clientdata.rounds import columns, orders, sequences, transforms
from tff_clientdata.rounds.cutting import Cutter
from tff_clientdata.rounds.schedule import Counts, Schedule
from tff_clientdata.sources.source import Rows, Source
from tff_clientdata.store import Block, Columns, Gatherer, Text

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
    """The part of `cohorts` that is the same in every round.

    Attributes:
        steps: What each batch passes through: any padding, and the user's transform.
        padded_axes: For each padded feature and its mask, how many axes of an example vary.
    """

    def __init__(
        self,
        source: Source,
        schedule: Schedule,
        seed: int,
        transform: transforms.Transform | None,
        pad: Mapping[str, Any] | None,
        text: Text,
    ) -> None:
        self.source, self.schedule, self.seed = source, schedule, seed
        self._key, self.gatherer = orders.key_of(seed, "batches"), source.gatherer.with_text(text)
        before, after = sequences.padders(pad, self.gatherer, transform is not None)
        own = [] if transform is None else [transforms.as_step(transform)]
        self.steps: list[transforms.Step] = [*before, *own, *after]
        self.pad = dict(pad or {})
        self.padded_axes = {n: p.axes for p in before + after for n in (p.name, f"{p.name}_mask")}
        step_bytes = _VIEW_BYTES * (len(self.gatherer.features) if self.steps else 1)
        self.row_bytes = columns.decoded_bytes(source) + 8
        self.row_bytes += step_bytes // (schedule.batch_size or step_bytes)
        self.cutter = Cutter(self.gatherer)

    def prepare(
        self, round_num: int, ids: list[Any], positions: np.ndarray, counts: Counts, size: int
    ) -> list[Group]:
        """Returns as many of the first clients as may be held, of a cohort of `size` bytes."""
        if ids and size <= _GROUP_BYTES:
            return [self._group(round_num, ids, positions, counts)]
        return list(self.load(round_num, ids, positions, counts, READY_BYTES))

    def read_once(
        self, round_num: int, ids: list[Any], positions: np.ndarray
    ) -> tuple[Counts, list[Group]]:
        """Returns the counts and all clients of data whose next read might give other examples."""
        sizes, ready = np.empty(len(ids), np.int64), []
        as_bytes = Gatherer(self.gatherer.as_bytes)
        for index, client_id in enumerate(ids):
            batch = as_bytes.batch(self.source.client(positions.item(index)))
            sizes[index], own = len(batch), slice(index, index + 1)
            counts, block = (
                self.schedule.counts(sizes[own]),
                Block.of_batch(as_bytes.features, batch),
            )
            ready.append(self._group(round_num, [client_id], positions[own], counts, block))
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
        costs = counts.total * self.row_bytes
        if limit is not None:
            costs = costs[costs.cumsum() <= limit]
        for span in itertools.starmap(slice, cuts(costs, _GROUP_BYTES)):
            yield self._group(round_num, ids[span], positions[span], counts.of(span))

    def batches(self, group: Group) -> Iterator[list[Any]]:
        """Yields each client's batches in a new list."""
        return map(list, group.parts) if self.steps else self.cutter.cut(*group)

    def specimen(self, round_num: int) -> Any:
        """Returns a transformed batch of one example, for a cohort that has no batch to show."""
        for position in range(len(self.source)):
            if (first := self.source.head(position, 1)).num_rows:
                break
        turn = transforms.Turn(seeds.generator(self.seed), self.source.ids.at(position), round_num)
        return self._finished(self.gatherer.arrays(first), turn)

    def _finished(self, batch: Any, turn: transforms.Turn) -> Any:
        for step in self.steps:
            batch = step(batch, turn)
        return batch

    def _group(
        self,
        round_num: int,
        ids: list[Any],
        positions: np.ndarray,
        counts: Counts,
        block: Block | None = None,
    ) -> Group:
        # Ids count as the text that a store would hold, so that a saved copy is shuffled alike.
        kind = self.source.ids.kind
        texts = ids if kind is bytes else [*map(str.encode, ids if kind is str else map(str, ids))]
        key = xxhash.xxh3_64_intdigest(round_num.to_bytes(8, "little"), self._key)
        keys = np.fromiter(map(xxhash.xxh3_64_intdigest, texts, itertools.repeat(key)), np.uint64)
        rows = self.schedule.rows(counts, keys)
        if block is None:
            found = self.source.take(positions, Rows(counts.total, rows), self.gatherer.everything)
        else:  # The one client was read already.
            found = Columns.of_block(block, self.gatherer.everything, rows)
        arrays, bounds = self.gatherer.tables(found), self.schedule.bounds(counts)
        if not self.steps:
            return Group(arrays, bounds)
        parts = []
        for client_id, text, batches in zip(
            ids, texts, self.cutter.cut(arrays, bounds), strict=True
        ):
            rng = seeds.generator(self.seed, "transform", round_num, text.decode())
            turn = transforms.Turn(rng, client_id, round_num)
            parts.append([self._finished(batch, turn) for batch in batches])
        return Group([], parts)
