"""Splitting each client's examples into disjoint views."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import nested, seeds
from tff_clientdata.base.cached import Cached
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.base.spans import cuts, offsets_of, ranges, within
from tff_clientdata.clientdata import arrow
from tff_clientdata.clientdata.backend import View
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.ids import hash_arrays, tfdata
from tff_clientdata.clientdata.splits import Shares, held_out_shares, held_out_totals
from tff_clientdata.store.ids import hash_ids

_DROPPED = -1
_CHUNK_ROWS = 1 << 18


class _Membership(Cached):
    """The part of each example, at one byte each; a client's lie between two of `offsets`."""

    def __init__(self, parts: np.ndarray, offsets: np.ndarray) -> None:
        self.parts, self.offsets = parts, offsets

    @functools.cached_property
    def _graph(self) -> tuple[Any, Any]:
        return tfdata.GraphArray(self.parts), tfdata.GraphArray(self.offsets)

    def graph_parts(self, position: tf.Tensor) -> tf.Tensor:
        parts, offsets = self._graph
        bounds = offsets.window(position, 2)
        return parts.window(bounds[0], bounds[1] - bounds[0])


class ExamplesClientData(View):
    """One part of each client of a static parent."""

    def __init__(
        self, parent: ClientData, members: _Membership, part: int, sizes: np.ndarray
    ) -> None:
        super().__init__(parent)
        self._members, self._part, self._sizes = members, part, sizes

    @property
    def _content_hash(self) -> int:
        return seeds.derive(
            self._parent._content_hash, hash_arrays(self._members.parts), self._part
        )

    def _read(self, position: int) -> tf.data.Dataset:
        return self._read_rows(position)

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        mask = tf.equal(self._members.graph_parts(position), self._part)
        return tfdata.masked(self._parent._graph_at(position), mask)

    def _graph_steps(self) -> Any:
        parent, (parts, offsets) = self._parent._graph_steps(), self._members._graph
        if not parent or parent.keeps:
            return None
        part = self._part
        return parent._replace(
            locate=lambda at: (parent.locate(at)[0], offsets.take(at)),
            keeps=lambda numbers: tf.equal(parts.take(numbers), part),
        )

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        return self._sizes[positions]

    def _arrays_at(self, position: int) -> Any:
        start, stop = self._members.offsets[position : position + 2]
        rows = (self._members.parts[start:stop] == self._part).nonzero()[0]
        return nested.map_leaves(lambda a: a.take(rows, 0), self._parent._arrays_at(position))

    def _rows_at(self, positions: np.ndarray) -> Iterator[store.Rows]:
        done = carried = 0  # Clients begun, and rows seen of the last one.
        for batch, sizes, continued in self._parent._rows_at(positions):
            sizes = np.asarray(sizes, np.int64)
            done -= continued
            starts = self._members.offsets[positions[done : done + len(sizes)]]
            starts[0] += carried * continued
            carried = sizes[-1] + (carried if continued and len(sizes) == 1 else 0)
            done += len(sizes)
            keep = self._members.parts[ranges(starts, sizes)] == self._part
            kept = np.diff(offsets_of(keep)[offsets_of(sizes)])
            yield store.Rows(batch.take(np.flatnonzero(keep)), kept, continued)

    def _with_features(self, keys: tuple[Any, ...]) -> ClientData:
        parent = self._parent._with_features(keys)
        return ExamplesClientData(parent, self._members, self._part, self._sizes)


def split_examples(
    data: ClientData,
    test: Shares,
    seed: seeds.Seed,
    stratify: str | int | None,
    ordered: bool,
    gap: int,
) -> tuple[ClientData, ...]:
    """Does `ClientData.split_examples`."""
    shares, key = held_out_shares(test), seeds.derive(seeds.check_seed(seed), "examples") >> 64
    if not isinstance(gap, int | np.integer) or gap < 0 or (gap and not ordered):
        raise InputError(f"gap={gap!r} must be a count of examples, and needs ordered=True.")
    if ordered and stratify is not None:
        raise InputError("A split is ordered or stratified, not both: drop one of the two.")
    if stratify is not None:
        _check_label(data.select(stratify), stratify)
    if not data._is_static:
        frozen = arrow.write(data, store.Target(origin=data._saved_origin))
        frozen._own_ids = data._id_lookup  # Which may be integers.
        data = frozen
    labels = None if stratify is None else data.select(stratify)
    sizes = data.client_sizes()
    offsets = offsets_of(sizes)
    parts = np.empty(offsets[-1], np.int8)
    part_sizes = np.empty((len(shares) + 1, len(sizes)), np.int64)
    for first, last in cuts(sizes + 1, _CHUNK_ROWS):
        positions, own = np.arange(first, last), sizes[first:last]
        totals = np.minimum(held_out_totals(shares, own), np.maximum(own - 1, 0)[:, None])
        counts = np.diff(totals, prepend=0)
        if ordered:
            chunk = _ordered_parts(own, counts, gap)
        else:
            client_keys = seeds.mix(
                hash_ids(data._id_lookup.text(positions)).view(np.uint64) ^ np.uint64(key)
            )
            codes = None if labels is None else _label_codes(labels, positions)
            chunk = _random_parts(own, counts, client_keys, codes)
        parts[offsets[first] : offsets[last]] = chunk
        for part, row in enumerate(part_sizes):
            row[first:last] = np.diff(offsets_of(chunk == part)[offsets_of(own)])
    if not part_sizes.any(axis=1).all():
        raise InputError(
            f"test={test!r} leaves a part with no example at all: clients have at most "
            f"{sizes.max():,}. Hold out another share, or use split_clients."
        )
    members = _Membership(parts, offsets)
    return tuple(ExamplesClientData(data, members, *pair) for pair in enumerate(part_sizes))


def _check_label(labels: ClientData, name: str | int) -> None:
    features = nested.leaves(labels._feature_tree)
    if len(features) != 1 or features[0].shape not in ((), (1,)) or not features[0].is_fixed:
        raise InputError(f"stratify={name!r} must be one value per example, not {features[0]}.")


def _label_codes(labels: ClientData, positions: np.ndarray) -> np.ndarray:
    """Returns each example's rank among the labels, which does not depend on other clients."""
    column = pa.concat_arrays([rows.batch.column(0) for rows in labels._rows_at(positions)])
    column = column.flatten() if pa.types.is_nested(column.type) else column
    encoded = column.dictionary_encode()
    distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
    if (distinct != distinct).any():
        raise InputError("The stratify label is missing (NaN). Fill in or remove such examples.")
    return distinct.argsort().argsort()[encoded.indices.to_numpy()]


def _random_parts(
    sizes: np.ndarray, counts: np.ndarray, client_keys: np.ndarray, labels: np.ndarray | None
) -> np.ndarray:
    """Lines a client's examples up by label, then at random, and takes evenly spaced ones."""
    noise = seeds.noise(np.repeat(client_keys, sizes), within(sizes) + 1)
    # A chunk has at most 2**18 clients, so the client and 46 bits of noise fit in one sort key.
    clients = np.repeat(np.arange(len(sizes), dtype=np.uint64), sizes)
    line = (clients << np.uint64(46) | noise >> np.uint64(18)).argsort()
    if labels is not None:
        line = line[
            (clients.view(np.int64) * (labels.max(initial=0) + 1) + labels[line]).argsort(
                kind="stable"
            )
        ]
    parts = np.zeros(len(line), np.int8)
    for part, count in enumerate(counts.T, 1):
        phase = (
            seeds.mix(client_keys ^ np.uint64(part)) % np.maximum(sizes, 1).view(np.uint64)
        ).view(np.int64)
        size, wanted = np.repeat(sizes, sizes), np.repeat(count, sizes)
        taken = (within(sizes) * wanted + np.repeat(phase, sizes)) % size < wanted
        parts[line[taken]] = part
        line, sizes = line[~taken], sizes - count
    return parts


def _ordered_parts(sizes: np.ndarray, counts: np.ndarray, gap: int) -> np.ndarray:
    """Gives the last examples to the last part; a client with no room for gaps is not split."""
    spans = counts + gap * (counts > 0)
    spans[spans.sum(axis=1) >= sizes] = 0
    counts = np.minimum(counts, spans)
    lengths = np.stack([spans - counts, counts], axis=2).reshape(len(sizes), -1)
    lengths = np.column_stack([sizes - spans.sum(axis=1), lengths])
    pattern = [0, *(value for part in range(counts.shape[1]) for value in (_DROPPED, part + 1))]
    return np.repeat(np.tile(np.array(pattern, np.int8), len(sizes)), lengths.reshape(-1))
