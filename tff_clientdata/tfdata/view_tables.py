"""The table of any static source: views pass ranges of examples on to their parents' tables."""

import weakref
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tff_clientdata.sources import stored
from tff_clientdata.sources.combined import Concatenation, Zip
from tff_clientdata.sources.converted import Converted
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source
from tff_clientdata.store.decode import Run
from tff_clientdata.store.feature import Part
from tff_clientdata.tfdata import mapped
from tff_clientdata.tfdata.store_table import StoreTable
from tff_clientdata.tfdata.table import Located, Table, branch, offsets_of

_SMALL_CLIENT_BYTES = 4 << 20
_FEW_PARTS = 4  # Reading nothing of so few parts costs less than a branch that skips them.
_copies: weakref.WeakKeyDictionary[Source, Source] = weakref.WeakKeyDictionary()


def table_of(source: Source, numbers: Sequence[int]) -> Table:
    """Returns the features with these numbers. What is not in a store is copied to one, once."""
    match source:
        case stored.StoreSource():
            return StoreTable(source.store, numbers)
        case Selection(has_index=True):
            return _SelectionTable(source, numbers)
        case Converted(has_index=True):
            return _CastTable(source, numbers)
        case Zip(has_index=True):
            return _ZipTable(source, numbers)
        case Concatenation(has_index=True):
            return _ConcatenationTable(source, numbers)
    if source not in _copies:
        with tf.init_scope():
            _copies[source] = stored.frozen(source)
    return table_of(_copies[source], numbers)


class _ViewTable(Table):
    """Takes its facts from the tables that it reads."""

    def __init__(self, source: Source, numbers: Sequence[int], tables: Sequence[Table]) -> None:
        self.features = [source.gatherer.features[number] for number in numbers]
        self.width = max(table.width for table in tables)
        self.max_size = max(table.max_size for table in tables)
        self.mean_size = max(table.mean_size for table in tables)
        self.row_bytes = max(table.row_bytes for table in tables)
        self.folders = set().union(*(table.folders for table in tables))


class _SelectionTable(_ViewTable):
    """With a row map, an address is the parent's, and then where the client starts in the map."""

    def __init__(self, source: Selection, numbers: Sequence[int]) -> None:
        wanted = source.wanted_of_parent(dict(enumerate(numbers)))
        self._parent = table_of(source.parent, [*wanted.values()])
        super().__init__(source, numbers, [self._parent])
        positions, rows = source.positions, source.rows
        self._positions = None if positions is None else mapped.GraphArray(positions)
        self._rows = rows and [*map(mapped.GraphArray, rows)]
        if rows:
            self.width += 1
            self.max_size, self.mean_size = int(rows.sizes.max()), float(rows.sizes.mean())
        # Where it keeps much of small clients, reading the rows in between too takes fewer copies.
        is_small = self._parent.max_size * self.row_bytes <= _SMALL_CLIENT_BYTES
        self._reads_around = is_small and 8 * self.mean_size >= self._parent.mean_size
        arrays = filter(None, [self._positions, *(self._rows or ())])
        self.folders |= {array.folder for array in arrays} - {None}

    def locate(self, positions: tf.Tensor, weigh: bool) -> Located:
        there = positions if self._positions is None else self._positions.take(positions)
        found = self._parent.locate(there, weigh)
        if not self._rows:
            return found
        starts, sizes = (array.take(positions) for array in self._rows[:2])
        return Located(sizes, found.row_bytes, tf.concat([found.addresses, starts[:, None]], 1))

    def read(
        self, addresses: tf.Tensor, firsts: tf.Tensor, counts: tf.Tensor, is_one: bool
    ) -> list[Run]:
        if not self._rows:
            return self._parent.read(addresses, firsts, counts, is_one)
        starts = addresses[:, -1] + firsts
        owners, entries = mapped.ranges(starts, starts + counts)
        indices = tf.cast(self._rows[2].take(entries), tf.int64)
        if is_one and self._reads_around:
            first = tf.minimum(tf.reduce_min(indices, keepdims=True), self._parent.max_size)
            count = tf.maximum(tf.reduce_max(indices - first, keepdims=True), -1) + 1
            runs = self._parent.read(addresses[:, :-1], first * tf.sign(count), count, True)
            return [_gathered(run, indices - first) for run in runs]
        # Consecutive examples of a client are one range. An empty one follows, so there is a range.
        keys = indices - tf.range(tf.size(indices, tf.int64)) + owners * (1 << 40)
        is_first = tf.not_equal(keys, tf.pad(keys, [[1, 0]], constant_values=-(1 << 62))[:-1])
        heads = tf.pad(tf.where(is_first)[:, 0], [[0, 2]], constant_values=tf.size(keys, tf.int64))
        owners, indices = (tf.gather(_and_one_more(own), heads[:-1]) for own in (owners, indices))
        there = tf.gather(addresses[:, :-1], owners)
        return self._parent.read(there, indices, heads[1:] - heads[:-1], False)


class _CastTable(_ViewTable):
    def __init__(self, source: Converted, numbers: Sequence[int]) -> None:
        self._parent = table_of(source.parent, numbers)
        super().__init__(source, numbers, [self._parent])

    def locate(self, positions: tf.Tensor, weigh: bool) -> Located:
        return self._parent.locate(positions, weigh)

    def read(
        self, addresses: tf.Tensor, firsts: tf.Tensor, counts: tf.Tensor, is_one: bool
    ) -> list[Run]:
        runs = zip(self._parent.read(addresses, firsts, counts, is_one), self.parts, strict=True)
        return [run._replace(values=tf.cast(run.values, part.dtype)) for run, part in runs]


class _ZipTable(_ViewTable):
    """An address is those of the parts, side by side."""

    def __init__(self, source: Zip, numbers: Sequence[int]) -> None:
        shares = source.shares(dict(enumerate(numbers)))
        self._tables = [table_of(part, [*share.values()]) for part, share in shares]
        self._columns = [column for _, share in shares for column in share]
        super().__init__(source, numbers, self._tables)
        self.width = sum(table.width for table in self._tables)
        self.row_bytes = sum(table.row_bytes for table in self._tables)

    def locate(self, positions: tf.Tensor, weigh: bool) -> Located:
        found = (table.locate(positions, weigh) for table in self._tables)
        sizes, row_bytes, addresses = zip(*found, strict=True)
        return Located(sizes[0], tf.add_n(row_bytes), tf.concat(addresses, 1))

    def read(
        self, addresses: tf.Tensor, firsts: tf.Tensor, counts: tf.Tensor, is_one: bool
    ) -> list[Run]:
        shares = tf.split(addresses, [table.width for table in self._tables], 1)
        pairs = zip(self._tables, shares, strict=True)
        runs = (run for table, own in pairs for run in table.read(own, firsts, counts, is_one))
        found = {c: [next(runs) for _ in self.features[c].parts] for c in self._columns}
        return [run for column in sorted(found) for run in found[column]]


class _ConcatenationTable(_ViewTable):
    """An address is the number of a part, and then that part's address."""

    def __init__(self, source: Concatenation, numbers: Sequence[int]) -> None:
        self._starts = source.starts
        self._tables = [
            table_of(part, [*source.wanted_of(index, dict(enumerate(numbers))).values()])
            for index, part in enumerate(source.parts)
        ]
        super().__init__(source, numbers, self._tables)
        self.width += 1
        sizes = [table.mean_size for table in self._tables]
        self.mean_size = float(np.average(sizes, weights=np.diff(source.starts)))

    def locate(self, positions: tf.Tensor, weigh: bool) -> Located:
        owners = tf.searchsorted(tf.constant(self._starts[1:]), positions, "right", tf.int64)

        def in_part(part: int, own: tf.Tensor) -> list[Run]:
            table = self._tables[part]
            there = _and_one_more(tf.gather(positions, own) - self._starts.item(part))
            found = Located(*(each[:-1] for each in table.locate(there, weigh)))
            addresses = tf.pad(found.addresses, [[0, 0], [0, self.width - 1 - table.width]])
            return [*map(Run, found._replace(addresses=addresses))]

        parts = [Part("", "int64", inner, False) for inner in ((), (), (self.width - 1,))]
        runs = self._by_part(owners, tf.ones_like(owners), in_part, parts)
        sizes, row_bytes, addresses = (run.values for run in runs)
        return Located(sizes, row_bytes, tf.concat([owners[:, None], addresses], 1))

    def read(
        self, addresses: tf.Tensor, firsts: tf.Tensor, counts: tf.Tensor, is_one: bool
    ) -> list[Run]:
        ranges = addresses, firsts, counts

        def read_part(part: int, *own: tf.Tensor) -> list[Run]:
            table = self._tables[part]
            return table.read(own[0][:, 1 : 1 + table.width], own[1], own[2], is_one)

        def in_part(part: int, own: tf.Tensor) -> list[Run]:
            return read_part(part, *(_and_one_more(tf.gather(each, own)) for each in ranges))

        if is_one:
            numbers = range(len(self._tables) + 1)
            found = branch(addresses[0, 0], numbers, lambda part: _flat(read_part(part, *ranges)))
            return _runs(self.parts, found)
        return self._by_part(addresses[:, 0], counts, in_part, self.parts)

    def _by_part(
        self, owners: tf.Tensor, counts: tf.Tensor, fn: Callable[..., list[Run]], parts: list[Part]
    ) -> list[Run]:
        """Calls `fn(part, its items)` for each part that owns items, and restores their order.

        Each item gives its `counts` of rows. Halving skips many parts without items at once.
        """
        order = tf.math.top_k(-owners, tf.size(owners)).indices  # It keeps ties in order.
        numbers = tf.range(len(self._tables) + 1, dtype=tf.int64)
        bounds = tf.searchsorted(tf.gather(owners, order), numbers)

        def among(first: int, stop: int) -> list[tf.Tensor]:
            if stop - first == 1:
                return _flat(fn(first, order[bounds[first] : bounds[stop]]))
            halves = if_any(first, middle := (first + stop) // 2), if_any(middle, stop)
            return [tf.concat(pair, 0) for pair in zip(*halves, strict=True)]

        def if_any(first: int, stop: int) -> list[tf.Tensor]:
            if len(self._tables) <= _FEW_PARTS:
                return among(first, stop)
            has_items = bounds[first] < bounds[stop]
            return tf.cond(has_items, lambda: among(first, stop), lambda: _no_rows(parts))

        starts = tf.cumsum(tf.gather(counts, order), exclusive=True)
        starts = tf.gather(starts, tf.math.invert_permutation(order))
        rows = mapped.ranges(starts, starts + counts)[1]
        return [_gathered(run, rows) for run in _runs(parts, among(0, len(self._tables)))]


def _and_one_more(items: tf.Tensor) -> tf.Tensor:
    """Adds an item of zeros, since a table takes at least one: its first client, or no examples."""
    return tf.pad(items, [[0, 1], [0, 0]][: items.shape.rank])


def _flat(runs: list[Run]) -> list[tf.Tensor]:
    """Returns runs as tensors that can be concatenated: values and, for lists, their lengths."""
    flat = []
    for values, offsets in runs:
        flat += [values] if offsets is None else [values, offsets[1:] - offsets[:-1]]
    return flat


def _runs(parts: list[Part], flat: list[tf.Tensor]) -> list[Run]:
    """The inverse of `_flat`."""
    tensors = iter(flat)
    return [Run(next(tensors), offsets_of(next(tensors)) if p.is_list else None) for p in parts]


def _no_rows(parts: list[Part]) -> list[tf.Tensor]:
    none = tf.zeros([1], tf.int64)
    return _flat(
        [Run(tf.zeros([0, *p.inner], p.dtype), none if p.is_list else None) for p in parts]
    )


def _gathered(run: Run, rows: tf.Tensor) -> Run:
    if run.offsets is None:
        return Run(tf.gather(run.values, rows))
    (offsets,), values = tf.raw_ops.RaggedGather(
        params_nested_splits=[run.offsets],
        params_dense_values=run.values,
        indices=rows,
        OUTPUT_RAGGED_RANK=1,
    )
    return Run(values, offsets)
