"""Copies chosen examples of many clients into one array for each feature."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata import nested, store
from tff_clientdata.clientdata.arrow import ArrowClientData
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.subset import SubsetClientData
from tff_clientdata.rounds import buffers, columns
from tff_clientdata.store.values import offsets_of

_CALL_BYTES = 4 << 10  # Copying this much costs about as much as a call to NumPy.
_KEPT_BYTES, _OBJECT_BYTES = 64 << 20, 128  # Decoded objects that are kept between rounds.
_PICKED_ROWS, _PICKED_BYTES = 4096, 1 << 20  # Above either, unwanted examples are not decoded.


class Wanted(NamedTuple):
    """Clients, their sizes, how many examples of each to copy, and those examples' indices."""

    positions: np.ndarray
    sizes: np.ndarray
    counts: np.ndarray
    rows: np.ndarray


class Gatherer:
    """Reads static data. A store's numbers come straight from its blocks, not client by client."""

    def __init__(self, data: ClientData) -> None:
        self._data, self._positions = data, None
        if type(data) is SubsetClientData:
            self._data, self._positions = data._parent, data._positions
        self._element = data._feature_tree
        self._features = nested.leaves(self._element)
        self._is_store = type(self._data) is ArrowClientData
        keeps = self._is_store and _objects_fit(self._data)
        self._others = [
            index
            for index, feature in enumerate(self._features)
            if not ((self._is_store and _is_mapped(feature)) or (keeps and _can_share(feature)))
        ]
        self._mapped = sorted({*range(len(self._features))} - {*self._others})
        decoded = [self._features[index] for index in self._others]
        self._is_text = self._is_store and set(decoded) == {store.Feature("string")}
        self._picked_rows = min(
            _PICKED_ROWS * all(feature.kind != "image" for feature in decoded),
            _PICKED_BYTES // (sum(map(columns.example_bytes, decoded)) + 1),
        )

    def __call__(self, wanted: Wanted) -> list[np.ndarray]:
        """Returns new arrays, one for each feature."""
        if self._positions is not None:
            wanted = wanted._replace(positions=self._positions[wanted.positions])
        arrays = dict(zip(self._mapped, self._from_blocks(wanted), strict=True))
        if self._others:
            arrays.update(zip(self._others, self._from_clients(wanted), strict=True))
        return [arrays[index] for index in range(len(arrays))]

    def _from_blocks(self, wanted: Wanted) -> Iterator[np.ndarray]:
        if not self._mapped:
            return
        data: Any = self._data
        source, starts = data._store, data._store.starts[wanted.positions]
        ends = source.block_ends
        for position in wanted.positions[(starts < 0) | (starts + wanted.sizes > ends[-1])]:
            source.spans(position)  # Reports the damage.
        rows = wanted.rows + starts.repeat(wanted.counts)
        if source.manifest.splits_clients:
            numbers = ends.searchsorted(rows, "right")
        else:
            numbers = ends.searchsorted(starts, "right").repeat(wanted.counts)
        rows -= np.concatenate([[0], ends])[numbers]
        in_order = _Runs(source, numbers, rows)
        by_block = None
        for index in self._mapped:
            feature, column = self._features[index], data._columns[index]
            if feature.is_fixed:
                out = buffers.empty((len(rows), *feature.shape), feature.numpy_dtype)
            else:
                out = np.empty(len(rows), object)
            if len(in_order.bounds) <= 3 or out.nbytes > _CALL_BYTES * len(in_order.bounds):
                yield in_order.take(column, out)
                continue
            if by_block is None:  # Fewer calls, for a second copy that restores the order.
                order = numbers.argsort(kind="stable")
                by_block, back = _Runs(source, numbers[order], rows[order]), np.empty_like(order)
                back[order] = np.arange(len(order))
            yield by_block.take(column, out).take(back, 0)

    def _from_clients(self, wanted: Wanted) -> list[np.ndarray]:
        picks = (wanted.sizes > self._picked_rows) & (wanted.sizes > 2 * wanted.counts)
        if self._is_text and not picks.any():
            return self._from_text(wanted)
        sizes, rows, bounds = wanted.sizes.copy(), wanted.rows.copy(), offsets_of(wanted.counts)
        picked = {}
        for index in np.flatnonzero(picks).tolist():
            own = rows[bounds[index] : bounds[index + 1]]
            distinct, own[:] = np.unique(own, return_inverse=True)
            picked[index], sizes[index] = (
                self._pick(wanted.positions[index], distinct),
                len(distinct),
            )
        data: Any = self._data
        positions = enumerate(wanted.positions.tolist())
        if self._is_store:
            read, stored = data._store.arrays, tuple(data._columns[i] for i in self._others)
            clients = [picked[i] if i in picked else read(p, stored) for i, p in positions]
            by_feature: Sequence[Any] = [*zip(*clients, strict=True)]
        else:
            clients = [
                nested.pack(self._element, picked[i]) if i in picked else data._arrays_at(p)
                for i, p in positions
            ]
            by_feature = columns.to_columns(self._element, clients)
        return from_arrays(by_feature, wanted._replace(sizes=sizes, rows=rows))

    def _from_text(self, wanted: Wanted) -> list[np.ndarray]:
        """Converts all the clients' strings at once: for short ones, the calls are the cost."""
        data: Any = self._data
        spans = [span for p in wanted.positions.tolist() for span in data._store.spans(p)]
        rows = wanted.rows + offsets_of(wanted.sizes)[:-1].repeat(wanted.counts)
        batches = {id(block): block.batch for block, _, _ in spans}
        gathered = []
        for index in self._others:
            whole = {key: batch.column(data._columns[index]) for key, batch in batches.items()}
            pieces = [whole[id(block)].slice(start, stop - start) for block, start, stop in spans]
            with data._store.reporting_damage():
                for piece in pieces:
                    piece.validate()  # Damaged offsets would crash Arrow: these check the ends.
                joined = pa.concat_arrays(pieces).view(pa.large_binary())
                joined.validate(full=True)
            gathered.append(joined.to_numpy(zero_copy_only=False).take(rows))
        return gathered

    def _pick(self, position: int, rows: np.ndarray) -> list[np.ndarray]:
        """Returns some of a client's examples, in ascending order, decoding no others."""
        pieces: list[pa.RecordBatch] = []
        start = 0
        for batch, _, _ in self._data._rows_at(np.array([position])):
            first, last = rows.searchsorted([start, start + len(batch)])
            if last > first or not pieces:
                pieces.append(batch.select(self._others).take(rows[first:last] - start))
            start += len(batch)
            if last == len(rows):
                break
        features = tuple(self._features[index] for index in self._others)
        return list(store.to_arrays(features, pa.concat_batches(pieces)))


def _is_mapped(feature: store.Feature) -> bool:
    return feature.is_fixed and feature.kind == "dense" and feature.dtype != "string"


def _can_share(feature: store.Feature) -> bool:
    """Tells whether an example's objects are immutable: `bytes`, or views of the mapped file."""
    return feature.kind == "dense" and (feature.is_fixed or feature.dtype != "string")


def _objects_fit(data: Any) -> bool:
    """Tells whether a store's strings and varying shapes are few enough to keep decoded."""
    manifest, features = data._store.manifest, data._store.features
    mapped = sum(columns.example_bytes(feature) for feature in features if _is_mapped(feature))
    objects = sum(math.prod(f.shape) if f.is_fixed else 1 for f in features if not _is_mapped(f))
    per_example = objects * _OBJECT_BYTES - mapped
    on_disk = sum(shard.size for shard in manifest.shards)
    return on_disk + manifest.num_examples * per_example <= _KEPT_BYTES


class _Runs:
    """Rows of a store, given by block and row in it, cut wherever the block changes."""

    def __init__(self, source: store.Store, numbers: np.ndarray, rows: np.ndarray) -> None:
        changes = np.flatnonzero(numbers[1:] != numbers[:-1]) + 1
        self.bounds = [0, *changes.tolist(), len(rows)] if len(rows) else [0]
        self._source, self._numbers, self._rows = source, numbers, rows
        self._runs: list[tuple[list[Any], np.ndarray, slice]] = []

    def take(self, column: int, out: np.ndarray) -> np.ndarray:
        self._runs = self._runs or [
            (self._source.block(self._numbers.item(a)), self._rows[a:b], slice(a, b))
            for a, b in itertools.pairwise(self.bounds)
        ]
        for sources, rows, span in self._runs:
            values = sources.reader(column).source()
            if not isinstance(values, np.ndarray):
                with self._source.reporting_damage():
                    values = values.whole
            # The rows are in range, and `take` buffers its output unless told to clip them.
            values.take(rows, 0, out[span], "clip")
        return out


def from_arrays(by_feature: Sequence[Sequence[np.ndarray]], wanted: Wanted) -> list[np.ndarray]:
    """Does what a `Gatherer` does, given each feature's array of each client."""
    starts, bounds = offsets_of(wanted.sizes), offsets_of(wanted.counts).tolist()
    rows, total = wanted.rows, int(starts[-1])
    joined_rows = rows + starts[:-1].repeat(wanted.counts)
    gathered = []
    for arrays in by_feature:
        like = arrays[0]
        out = buffers.empty((len(rows), *like.shape[1:]), like.dtype)
        if total * out[:1].nbytes < _CALL_BYTES * len(arrays) and len(rows):
            np.concatenate(arrays).take(joined_rows, 0, out, "clip")
        else:
            for array, (start, stop) in zip(arrays, itertools.pairwise(bounds), strict=True):
                array.take(rows[start:stop], 0, out[start:stop], "clip")
        gathered.append(out)
    return gathered
