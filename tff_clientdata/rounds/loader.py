"""Reads clients and lines their examples up in batches."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tff_clientdata.augment.compose import Augmentation, Chain
from tff_clientdata.base import nested, seeds, threads
from tff_clientdata.base.spans import cuts, offsets_of, within
from tff_clientdata.rounds import augmenting, memory, orders, sequences, transforms
from tff_clientdata.rounds.batches import Batches
from tff_clientdata.rounds.cutting import Cutter
from tff_clientdata.rounds.prefetch import WORTH_A_THREAD, ahead, is_pure
from tff_clientdata.rounds.schedule import Counts, Schedule
from tff_clientdata.sources.source import Rows, Source
from tff_clientdata.store import Block, Columns, Gatherer, Text

READY_BYTES = 256 << 20
"""How much of a cohort is made ahead of use. The rest is made as it is iterated over."""

# Clients are read together up to this size. One of over twice that is read in parts of half of it.
_GROUP_BYTES = 32 << 20
_VIEW_BYTES = 256  # The Python objects of one feature of a batch.
_NO_KEYS = np.empty(0, np.uint64)


class Clients(NamedTuple):
    """Some clients of a round. `block` has the examples of one that was read already."""

    round_num: int
    ids: list[Any]
    positions: np.ndarray
    counts: Counts
    block: Block | None = None

    def of(self, some: slice | np.ndarray) -> Clients:
        """Returns some of them."""
        ids = self.ids[some] if isinstance(some, slice) else [self.ids[index] for index in some]
        return Clients(self.round_num, ids, self.positions[some], self.counts.of(some), self.block)


class Group(NamedTuple):
    """The round of some clients that were read together.

    Attributes:
        arrays: Their examples in the order visited, for the `Cutter`, or none if they are cut.
        parts: For each client, its batches' bounds in those arrays, or else its batches.
    """

    arrays: list[np.ndarray]
    parts: list[Sequence[Any]]

    def clients(self) -> list[Group]:
        """Returns a group for each client."""
        return [Group(self.arrays, [part]) for part in self.parts]


class Plan(NamedTuple):
    """What makes a group, and how many bytes that will then hold."""

    make: Callable[[], Group]
    size: int


class Loader:
    """The part of `cohorts` that is the same in every round.

    Attributes:
        element: What an example is once it is read and any `augment` transform is applied.
        steps: What each batch then passes through: any padding, and a user's own transform.
        padded_axes: For each padded feature and its mask, how many axes of an example vary.
        is_pure: Whether reading runs no function of a user's, and so may be done at any time.
        worth_a_thread: The size of a round that takes longer than handing it to a thread.
    """

    def __init__(
        self,
        source: Source,
        schedule: Schedule,
        seed: int,
        transform: transforms.Transform | None,
        pad: Mapping[str, Any] | None,
        text: Text,
        team: threads.Team,
    ) -> None:
        self.source, self.schedule, self.seed, self.team = source, schedule, seed, team
        self._key, self.gatherer = orders.key_of(seed, "batches"), source.gatherer.with_text(text)
        self.is_pure = source.is_static and (transform is None or is_pure(transform))
        before, after = sequences.padders(pad, self.gatherer, transform is not None)
        self.pad = dict(pad or {})
        self._chains: dict[int, Chain] = {}
        if (
            isinstance(transform, Augmentation)
            and is_pure(transform)
            and not any(str(step.feature) in self.pad for step in transform.steps)
        ):
            self._chains, transform = transform.chains(self.gatherer.element), None
        own = [] if transform is None else [transforms.as_step(transform)]
        self.steps: list[transforms.Step] = [*before, *own, *after]
        self._draws_by_batch = bool(own)
        self.padded_axes = {n: p.axes for p in before + after for n in (p.name, f"{p.name}_mask")}
        made = nested.leaves(self.gatherer.as_given)
        for number, chain in self._chains.items():
            made[number] = chain.result
        self.element = nested.pack(self.gatherer.element, made)
        step_bytes = _VIEW_BYTES * (len(made) if self.steps else 1)
        self.meter = memory.Meter(
            source, made, 8 + step_bytes // (schedule.batch_size or step_bytes)
        )
        self._shares_work = bool(self._chains) or any(own.kind == "image" for own in made)
        self.worth_a_thread = WORTH_A_THREAD // (16 if self._shares_work else 1)
        self.cutter = Cutter(self.gatherer)

    def prepare(self, clients: Clients, size: int) -> list[Group]:
        """Returns as many of the first clients as may be held, of some with about `size` bytes."""
        if not clients.ids:
            return []
        if size <= _GROUP_BYTES and self.meter.is_exact:
            return [self._group(clients)]
        makers, room = [], READY_BYTES
        for make, own_size in self._plans(clients, size):
            if (room := room - own_size) < 0:
                break
            makers.append(make)
        if len(makers) < 2 or self._shares_work or not self.is_pure:
            return [make() for make in makers]
        return self.team.call(threads.map, lambda make: make(), makers)

    def read_once(
        self, round_num: int, ids: list[Any], positions: np.ndarray
    ) -> tuple[Clients, list[Group]]:
        """Reads all clients of data whose next read might give other examples."""
        sizes, ready = np.empty(len(ids), np.int64), []
        as_bytes = Gatherer(self.gatherer.as_bytes)
        for index, client_id in enumerate(ids):
            batch = as_bytes.batch(self.source.client(positions.item(index)))
            sizes[index], own = len(batch), slice(index, index + 1)
            block, counts = (
                Block.of_batch(as_bytes.features, batch),
                self.schedule.counts(sizes[own]),
            )
            client = Clients(round_num, [client_id], positions[own], counts, block)
            ready += [plan.make() for plan in self._measured(client)]
        return Clients(round_num, ids, positions, self.schedule.counts(sizes)), ready

    def load(self, clients: Clients) -> Iterator[Group]:
        """Yields clients of static data, a group at a time."""
        jobs = ((plan.make, True) for plan in self._plans(clients))
        return ahead(jobs, int(self.is_pure), self.team, close=False)

    def batches(self, group: Group) -> Iterator[Sequence[Any]]:
        """Yields each client's batches, in a new list unless they are made as they are used."""
        if group.arrays:
            return self.cutter.cut(*group)
        return (own if isinstance(own, Batches) else list(own) for own in group.parts)

    def specimen(self, round_num: int) -> Any:
        """Returns a transformed batch of one example, for a cohort that has no batch to show."""
        for position in range(len(self.source)):
            if (first := self.source.head(position, 1)).num_rows:
                break
        turn = transforms.Turn(seeds.generator(self.seed), self.source.ids.at(position), round_num)
        arrays = self._tables(first, np.zeros(first.num_rows, np.uint64))
        return self._finished(next(self.cutter.cut(arrays, [[0, first.num_rows]]))[0], turn)

    def _finished(self, batch: Any, turn: transforms.Turn) -> Any:
        for step in self.steps:
            batch = step(batch, turn)
        return batch

    def _plans(self, clients: Clients, size: int | None = None) -> Iterator[Plan]:
        if size is not None and size <= _GROUP_BYTES:
            yield from self._measured(clients)
            return
        for start, stop in cuts(clients.counts.total * self.meter.typical, _GROUP_BYTES):
            yield from self._measured(clients.of(slice(start, stop)))

    def _measured(self, clients: Clients) -> Iterator[Plan]:
        """Plans one client, or some that would fit in a group if their examples were typical."""
        totals, meter = clients.counts.total, self.meter
        count, found = sum(totals.tolist()), None
        if meter.is_exact:
            size = count * meter.typical
        else:
            size = meter.total(found := self._find(clients, self._rows(clients)))
        if size <= 2 * _GROUP_BYTES:
            yield Plan(functools.partial(self._group, clients, found), size)
            return
        before = offsets_of(np.full(count, meter.typical) if found is None else meter.rows(found))
        if len(totals) == 1:
            bounds = self.schedule.bounds(clients.counts)[0]
            starts = [0, *(stop for _, stop in cuts(np.diff(before[bounds]), _GROUP_BYTES // 2))]
            make = functools.partial(self._large_client, clients, bounds, starts)
            yield Plan(make, before.item(bounds[starts[1]]))
            return
        for start, stop in cuts(np.diff(before[offsets_of(totals)]), _GROUP_BYTES):
            yield from self._measured(clients.of(slice(start, stop)))

    def _texts(self, ids: list[Any]) -> list[bytes]:
        """Ids count as the text that a store would hold, so that a saved copy is shuffled alike."""
        kind = self.source.ids.kind
        return ids if kind is bytes else [*map(str.encode, ids if kind is str else map(str, ids))]

    def _hashes(self, clients: Clients) -> np.ndarray:
        """Returns each client's key, which depends on the seed, the round and its id."""
        key = xxhash.xxh3_64_intdigest(clients.round_num.to_bytes(8, "little"), self._key)
        hashes = map(xxhash.xxh3_64_intdigest, self._texts(clients.ids), itertools.repeat(key))
        return np.fromiter(hashes, np.uint64)

    def _rows(self, clients: Clients) -> Rows:
        return Rows(clients.counts.total, self.schedule.rows(clients.counts, self._hashes(clients)))

    def _find(self, clients: Clients, rows: Rows) -> Columns:
        if clients.block is None:
            return self.source.take(clients.positions, rows, self.gatherer.everything)
        return Columns.of_block(clients.block, self.gatherer.everything, rows.indices)

    def _turns(self, clients: Clients) -> list[transforms.Turn]:
        round_num, texts = clients.round_num, self._texts(clients.ids)
        rngs = (seeds.generator(self.seed, "transform", round_num, own.decode()) for own in texts)
        return [*map(transforms.Turn, rngs, clients.ids, itertools.repeat(round_num))]

    def _keys(self, clients: Clients) -> np.ndarray:
        """Returns what the augmentation of each example visited depends on."""
        if not self._chains:
            return _NO_KEYS
        totals = clients.counts.total
        return seeds.noise(seeds.mix(self._hashes(clients)).repeat(totals), within(totals))

    def _tables(self, found: Columns, keys: np.ndarray) -> list[np.ndarray]:
        if not self._shares_work:
            return self.gatherer.tables(found)
        return self.team.call(augmenting.tables, self.gatherer, found, self._chains, keys)

    def _group(self, clients: Clients, found: Columns | None = None) -> Group:
        found = found or self._find(clients, self._rows(clients))
        bounds: list[Any] = self.schedule.bounds(clients.counts)
        arrays = self._tables(found, self._keys(clients))
        if not self.steps:
            return Group(arrays, bounds)
        pairs = zip(self._turns(clients), self.cutter.cut(arrays, bounds), strict=True)
        return Group(
            [], [[self._finished(own, turn) for own in batches] for turn, batches in pairs]
        )

    def _large_client(self, client: Clients, bounds: list[int], starts: list[int]) -> Group:
        """Returns a client whose batches are made in windows, which begin at batches `starts`."""
        indices, turns = self._rows(client).indices, self._turns(client)
        keys = self._keys(client)

        def window(number: int) -> list[Any]:
            own = bounds[starts[number] : starts[number + 1] + 1]
            span = slice(own[0], own[-1])
            found = self._find(client, Rows(np.array([own[-1] - own[0]]), indices[span]))
            arrays = self._tables(found, keys[span])
            batches = next(self.cutter.cut(arrays, [[bound - own[0] for bound in own]]))
            if not self._draws_by_batch:
                return [self._finished(batch, turns[0]) for batch in batches]
            # `turns` keeps the generator as it was at the start of each window reached so far.
            while len(turns) <= number:
                window(len(turns) - 1)
            turn = turns[number]._replace(rng=copy.deepcopy(turns[number].rng))
            batches = [self._finished(batch, turn) for batch in batches]
            turns[number + 1 : number + 2] = [turn]
            return batches

        return Group([], [Batches(starts, window, self.team if self.is_pure else None)])
