"""Reads clients and makes their batches."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from tff_clientdata import nested, seeds, store
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.rounds import columns, orders
from tff_clientdata.rounds.buffers import Buffers
from tff_clientdata.rounds.schedule import Counts, Schedule
from tff_clientdata.store.values import cuts, offsets_of

Transform = Callable[[Any, np.random.Generator], Any]

READY_BYTES = 256 << 20
"""How much of a cohort is made ahead of use. The rest is made as it is iterated over."""

_GROUP_BYTES = 32 << 20
_BATCH_BYTES = 256  # The Python objects of one feature of a batch.
_JOINED_BYTES = 8 << 10  # Below this for each client, a copy is cheaper than a call.
_PICKED_ROWS, _PICKED_BYTES = 4096, 1 << 20  # Above either, unwanted examples are not read.


class Loader:
    """The part of `cohorts` that is the same in every round. Clients are positions here."""

    def __init__(
        self, data: ClientData, schedule: Schedule, seed: int, transform: Transform | None
    ) -> None:
        self.data, self.schedule, self.seed, self.transform = data, schedule, seed, transform
        self.element, self.buffers = data._element, Buffers()
        features = nested.leaves(self.element)
        self._feature_bytes = [columns.example_bytes(feature) for feature in features]
        self._row_bytes = sum(self._feature_bytes) + 8
        has_images = any(feature.kind == "image" for feature in features)
        self._picked_rows = 0 if has_images else min(_PICKED_ROWS, _PICKED_BYTES // self._row_bytes)

    def prepare(
        self, round_num: int, ids: list[Any], positions: np.ndarray
    ) -> tuple[np.ndarray, list[list[Any]]]:
        """Returns the clients' sizes, and the batches of as many of the first as may be held."""
        if not self.data._is_static:  # One read gives both: another might give other examples.
            sizes, ready = np.empty(len(ids), np.int64), []
            for index, position in enumerate(positions.tolist()):
                arrays = self.data._arrays_at(position)
                sizes[index] = len(nested.leaves(arrays)[0])
                counts = self.schedule.counts(sizes[index : index + 1])
                ready += self._load(round_num, [ids[index]], [position], counts, [arrays])
            return sizes, ready
        sizes = self.data._sizes_at(positions)
        return sizes, list(self.batches(round_num, ids, positions, sizes, READY_BYTES))

    def batches(
        self,
        round_num: int,
        ids: list[Any],
        positions: np.ndarray,
        sizes: np.ndarray,
        limit: int | None = None,
    ) -> Iterator[list[Any]]:
        """Yields the batches of each client of static data, stopping before `limit` bytes."""
        counts = self.schedule.counts(sizes)
        costs = counts.total * self._row_bytes
        costs += (counts.steps + 1) * (_BATCH_BYTES * len(self._feature_bytes))
        if limit is not None:
            costs = costs[costs.cumsum() <= limit]
        for first, last in cuts(costs, _GROUP_BYTES):
            own = Counts(*(values[first:last] for values in counts))
            yield from self._load(round_num, ids[first:last], positions[first:last].tolist(), own)

    @functools.cached_property
    def specimen(self) -> Any:
        """A batch that shows what batches look like, for cohorts that have none."""
        for position in range(len(self.data)):
            batch = next(self.data._rows(np.array([position]))).batch[:1]
            if len(batch) or self.transform is None:
                break
        arrays = nested.map_leaves(np.copy, store.to_arrays(self.element, batch))
        if self.transform is None:
            return arrays
        return self.transform(arrays, seeds.generator(self.seed))

    def _load(
        self,
        round_num: int,
        ids: list[Any],
        positions: list[int],
        counts: Counts,
        sources: list[Any] | None = None,
    ) -> list[list[Any]]:
        key = orders.key_of(self.seed, "batches", round_num)
        texts = list(map(_text, ids))
        keys = np.array([xxhash.xxh3_64_intdigest(text, key) for text in texts], np.uint64)
        rows, bounds = self.schedule.rows(counts, keys), offsets_of(counts.total).tolist()
        sizes = counts.sizes
        if sources is None:
            sources, sizes = self._read(positions, counts, rows, bounds)
        arrays = self._gather(sources, sizes, counts.total, rows, bounds)
        batch_bounds = offsets_of(self.schedule.batch_sizes(counts)).tolist()
        batches = columns.to_batches(self.element, arrays, batch_bounds)
        clients = [batches[a:b] for a, b in itertools.pairwise(offsets_of(counts.steps).tolist())]
        if self.transform is not None:
            for text, own in zip(texts, clients, strict=True):
                rng = seeds.generator(self.seed, "transform", round_num, text.decode())
                own[:] = [self.transform(batch, rng) for batch in own]
        return clients

    def _read(
        self, positions: list[int], counts: Counts, rows: np.ndarray, bounds: list[int]
    ) -> tuple[list[Any], np.ndarray]:
        """Returns each client's arrays and their length, renumbering `rows` where it picks some."""
        wanted = np.minimum(counts.usable, counts.total)
        picks = (counts.sizes > self._picked_rows) & (counts.sizes > 2 * wanted)
        if not picks.any():
            return list(map(self.data._arrays_at, positions)), counts.sizes
        sources, sizes = [], counts.sizes.copy()
        for index, position in enumerate(positions):
            if picks[index]:
                own = rows[bounds[index] : bounds[index + 1]]
                distinct, own[:] = np.unique(own, return_inverse=True)
                sizes[index] = len(distinct)
            sources.append(
                self._pick(position, distinct) if picks[index] else self.data._arrays_at(position)
            )
        return sources, sizes

    def _pick(self, position: int, rows: np.ndarray) -> Any:
        """Returns some of a client's examples, in ascending order, decoding no others."""
        pieces, start = [], 0
        for batch, _, _ in self.data._rows(np.array([position])):
            first, last = rows.searchsorted([start, start + len(batch)])
            if last > first or not pieces:
                pieces.append(batch.take(rows[first:last] - start))
            start += len(batch)
            if last == len(rows):
                break
        return store.to_arrays(self.element, pa.concat_batches(pieces))

    def _gather(
        self,
        sources: list[Any],
        sizes: np.ndarray,
        totals: np.ndarray,
        rows: np.ndarray,
        bounds: Sequence[int],
    ) -> Iterator[np.ndarray]:
        """Yields, for each feature, all the examples visited."""
        starts = offsets_of(sizes)
        joined_rows, mean_size = rows + starts[:-1].repeat(totals), int(starts[-1]) / len(sizes)
        by_feature = columns.to_columns(self.element, sources)
        for arrays, size in zip(by_feature, self._feature_bytes, strict=True):
            like = arrays[0]
            out = self.buffers.empty((len(rows), *like.shape[1:]), like.dtype)
            # The rows are in range, and `take` buffers its output unless told to clip them.
            if mean_size * (8 if like.dtype.hasobject else size) < _JOINED_BYTES:
                np.concatenate(arrays).take(joined_rows, 0, out, "clip")
            else:
                for array, (start, stop) in zip(arrays, itertools.pairwise(bounds), strict=True):
                    array.take(rows[start:stop], 0, out[start:stop], "clip")
            yield out


def _text(client_id: Any) -> bytes:
    """Returns an id as a store holds it, so that a saved copy is shuffled alike."""
    return client_id if isinstance(client_id, bytes) else str(client_id).encode()
