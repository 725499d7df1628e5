"""Copies chosen examples of many clients into one array for each feature."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.spans import cuts, offsets_of, ranges
from tff_clientdata.clientdata.arrow import ArrowClientData
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.combine import ConcatenatedClientData, ZipClientData
from tff_clientdata.clientdata.subset import SubsetClientData
from tff_clientdata.rounds import buffers, columns
from tff_clientdata.rounds.blocks import CALL_BYTES, BlockGatherer
from tff_clientdata.rounds.cutting import Place

_KEPT_BYTES, _OBJECT_BYTES = 64 << 20, 128  # Decoded objects that are kept between rounds.
_PICKED_ROWS, _PICKED_BYTES = 4096, 1 << 20  # Above either, unwanted examples are not decoded.
_UNWANTED_BYTES = 16 << 20  # How much of the unwanted examples of smaller clients is held at once.
_MOSTLY = 8  # A client with one example in so many wanted is read from disk whole.
_READ_AT_A_FAULT = 4 << 20  # A few page faults bring in all of a smaller store.
_TEXT = store.Feature("string")


class Wanted(NamedTuple):
    """Clients, their sizes, how many examples of each to copy, and those examples' indices."""

    positions: np.ndarray
    sizes: np.ndarray
    counts: np.ndarray
    rows: np.ndarray

    def divided(self, spans: list[tuple[int, int]]) -> Iterator[Wanted]:
        """Yields what is wanted of each span of the clients."""
        positions, sizes, counts, rows = self
        bounds = offsets_of(counts)
        for a, b in spans:
            yield Wanted(positions[a:b], sizes[a:b], counts[a:b], rows[bounds[a] : bounds[b]])


class Gatherer:
    """Reads static data. A store's numbers come straight from its blocks, not client by client.

    Attributes:
        features: Those of the data, in order.
        places: What each of the arrays that it returns holds.
        number_bytes: The memory of an example's numbers in a fixed shape.
        row_bytes: About that of a whole example.
    """

    def __init__(self, data: ClientData) -> None:
        parent: Any = data
        self._positions = None
        if type(data) is SubsetClientData:
            parent, self._positions = data._parent, data._positions
        self._data, self._element = parent, data._feature_tree
        self.features = nested.leaves(self._element)
        self._is_store = type(parent) is ArrowClientData
        self._may_be_cold = self._is_store and parent._store.num_bytes > _READ_AT_A_FAULT
        others = [i for i, feature in enumerate(self.features) if not _is_mapped(feature)]
        self._stores = _stores_under(parent)
        self.row_bytes = self.number_bytes = sum(map(columns.example_bytes, self.features))
        if others:
            guess = sum(columns.example_bytes(self.features[index]) for index in others)
            self.number_bytes -= guess
            self.row_bytes = self.number_bytes + max([guess, *map(_object_bytes, self._stores)])
        if not self._is_store:
            others = [*range(len(self.features))]
        elif others and _objects_fit(parent._store):
            others = [index for index in others if not _can_share(self.features[index])]
        self._others, self._blocks = others, None
        self.places: list[Place] = [*others]
        if mapped := sorted({*range(len(self.features))}.difference(others)):
            self._blocks = BlockGatherer(parent._store, {i: parent._columns[i] for i in mapped})
            self.places = [*self._blocks.places, *others]

    def decode(self, features: Sequence[store.Feature], batch: pa.RecordBatch) -> list[np.ndarray]:
        """Returns the NumPy form of rows that were read from the data."""
        is_stored = self._data._is_static and len(self._stores) == 1
        with self._stores[0].reporting_damage() if is_stored else contextlib.nullcontext():
            return list(store.to_arrays(tuple(features), batch))

    def __call__(self, wanted: Wanted) -> list[np.ndarray]:
        """Returns a new array for each of `places`."""
        if self._positions is not None:
            wanted = wanted._replace(positions=self._positions[wanted.positions])
        if self._may_be_cold and self._data._store.is_cold():
            mostly_read = wanted.positions[wanted.sizes <= _MOSTLY * wanted.counts]
            self._data._store.read_ahead(mostly_read, self._data._columns)
        arrays = self._blocks.take(*wanted) if self._blocks else []
        return arrays + self._from_clients(wanted) if self._others else arrays

    @property
    def takes_rows(self) -> bool:
        """Whether it can read any examples by their row in a store, with `rows` and `take_rows`."""
        return not self._others

    def rows(self, positions: np.ndarray, limit: int) -> Iterator[np.ndarray]:
        """Yields the store's rows of these clients, in order, at most `limit` at a time."""
        source = self._data._store
        positions = positions if self._positions is None else self._positions[positions]
        starts, sizes = source.starts[positions], source.sizes[positions]
        if (starts | sizes | source.bounds[-1] - starts - sizes).min() < 0:
            raise source.out_of_range()
        for first, last in cuts(sizes, limit):
            if sizes[first] > limit:
                stop = starts[first] + sizes[first]
                for start in range(starts[first], stop, limit):
                    yield np.arange(start, min(start + limit, stop))
                continue
            if self._may_be_cold and source.is_cold():
                source.read_ahead(positions[first:last], self._data._columns)
            yield ranges(starts[first:last], sizes[first:last])

    def take_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        """Returns a new array for each of `places`."""
        blocks: Any = self._blocks
        return blocks.take_rows(rows, int(rows.min()), int(rows.max()) + 1)

    def _from_clients(self, wanted: Wanted) -> list[np.ndarray]:
        decoded = [self.features[index] for index in self._others]
        row_bytes = self.row_bytes - self.number_bytes * self._is_store + 1
        has_images = any(feature.kind == "image" for feature in decoded)
        picked_rows = 0 if has_images else min(_PICKED_ROWS, _PICKED_BYTES // row_bytes)
        picks = (wanted.sizes > picked_rows) & (wanted.sizes > 2 * wanted.counts)
        unwanted = int(wanted.sizes.sum()) - len(wanted.rows)
        if unwanted * row_bytes > _UNWANTED_BYTES:
            spans = cuts(np.where(picks, 0, wanted.sizes), _UNWANTED_BYTES // row_bytes)
            if len(spans) > 1:
                parts = map(self._from_clients, wanted.divided(spans))
                return [*map(np.concatenate, zip(*parts, strict=True))]
        if self._is_store and {*decoded} == {_TEXT} and not picks.any():
            with self._stores[0].reporting_damage():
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
        gathered = from_arrays(by_feature, wanted._replace(sizes=sizes, rows=rows))
        for feature, array in zip(decoded, gathered, strict=True):
            if not feature.is_fixed and (feature.dtype == "string" or not self._is_store):
                columns.lock(array)
        return gathered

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
        return self.decode([self.features[i] for i in self._others], pa.concat_batches(pieces))


def _is_mapped(feature: store.Feature) -> bool:
    """Tells whether a store's column of it is a plain array of numbers."""
    return feature.is_fixed and feature.kind == "dense" and feature.dtype != "string"


def _can_share(feature: store.Feature) -> bool:
    """Tells whether an example's objects are immutable: `bytes`, or views of the mapped file."""
    return feature.kind == "dense" and (feature.is_fixed or feature.dtype != "string")


def _stores_under(data: Any) -> list[store.Store]:
    """Returns the stores that some data, or what it is a view of, is read from."""
    if type(data) is ArrowClientData:
        return [data._store]
    sources = (
        data._parts
        if isinstance(data, ZipClientData | ConcatenatedClientData)
        else [getattr(data, "_parent", None)]
    )
    return [own for part in sources if isinstance(part, ClientData) for own in _stores_under(part)]


def _object_bytes(source: store.Store) -> int:
    """Returns an example's mean size on disk, without its numbers in a fixed shape."""
    return source.row_bytes - sum(map(columns.example_bytes, filter(_is_mapped, source.features)))


def _objects_fit(source: store.Store) -> bool:
    """Tells whether a store's strings and varying shapes are few enough to keep decoded."""
    others: list[Any] = [feature for feature in source.features if not _is_mapped(feature)]
    size = _OBJECT_BYTES * sum(math.prod(f.shape) if f.is_fixed else 1 for f in others)
    if any(feature.dtype == "string" for feature in others):  # Numbers stay views of the file.
        size += _object_bytes(source)
    return source.manifest.num_examples * size <= _KEPT_BYTES


def from_arrays(by_feature: Sequence[Sequence[np.ndarray]], wanted: Wanted) -> list[np.ndarray]:
    """Does what a `Gatherer` does, given each feature's array of each client."""
    starts, bounds = offsets_of(wanted.sizes), offsets_of(wanted.counts).tolist()
    rows, total = wanted.rows, int(starts[-1])
    joined_rows = rows + starts[:-1].repeat(wanted.counts)
    gathered = []
    for arrays in by_feature:
        like = arrays[0]
        out = buffers.empty((len(rows), *like.shape[1:]), like.dtype)
        if total * out[:1].nbytes < CALL_BYTES * len(arrays) and len(rows):
            np.concatenate(arrays).take(joined_rows, 0, out, "clip")
        else:
            for array, (start, stop) in zip(arrays, itertools.pairwise(bounds), strict=True):
                array.take(rows[start:stop], 0, out[start:stop], "clip")
        gathered.append(out)
    return gathered
