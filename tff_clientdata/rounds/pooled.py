"""All clients' examples as one stream of NumPy batches."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base import arguments, seeds, threads
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.rounds import memory, orders, padding, prefetch, sequences, workers
from tff_clientdata.rounds.cutting import Cutter
from tff_clientdata.sources import origins, stored
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Rows, Source, source_of, span_of
from tff_clientdata.store import Block, Columns, Gatherer, Text
from tff_clientdata.store.gather import Place

if TYPE_CHECKING:
    from tff_clientdata import ClientData

Finder = Callable[[], Columns]
Chunk = tuple[int, list[np.ndarray]]  # A number of examples, and their `Gatherer.tables`.

_CHUNK_BYTES, _MAX_WINDOW_CHUNKS = 4 << 20, 16
_LISTED_ROWS = 1 << 24  # The order of up to so many examples is listed. A longer one is computed.


def pooled_batches(
    data: ClientData,
    batch_size: int,
    seed: seeds.Seed = None,
    *,
    shuffle: bool = True,
    epochs: int | None = 1,
    drop_remainder: bool = False,
    buffer_size: int | None = None,
    pad: bool | Mapping[str, Any] = False,
    buckets: int = 1,
    text: Text = "bytes",
    worker: int = 0,
    num_workers: int = 1,
) -> PooledBatches:
    """Returns every example once an epoch, in NumPy batches that run across clients and epochs.

    Only the last batch may be short. Each epoch is a shuffle of all examples, however many there
    are. Data that cannot be read at random, such as a `preprocess` view, go through a temporary
    store for that. On a store, TensorFlow is not imported.

    Args:
        data: The clients.
        batch_size: Examples in a batch.
        seed: What the order depends on; `None` for a new order at each pass.
        shuffle: Whether to shuffle. If not, examples come in `client_ids` order.
        epochs: Passes over the data, or `None` for no end.
        drop_remainder: Whether to drop a short last batch.
        buffer_size: To read whole clients in a random order instead, and shuffle only so many
            examples at a time. That mixes less, but is faster for data far larger than memory.
        pad: Whether to yield `(batch, mask)`, with the last batch filled up with zeros. Or, as in
            `cohorts`, features to pad to each batch's longest: `{"tokens": 0}`.
        buckets: With `pad=True`, how many sizes the last batch may have, as in `Cohort.padded`.
        text: Whether text comes as `"bytes"` or as `"str"`.
        worker: Which share of each epoch to read, from 0.
        num_workers: How many shares there are. Those of a store, or of a view of one, differ by
            one example at most. Other data, and any with a `buffer_size`, are shared by client.

    Returns:
        An iterable that can be iterated again, and whose `len` is its number of batches.
    """
    shuffle = arguments.flag("shuffle", shuffle)
    workers.check(worker, num_workers, seed is not None or not shuffle)
    source = source_of(data)
    origins.check_unbatched(origins.steps(source.origin), "pooled_batches")
    gatherer = source.gatherer.with_text(text)
    padders = sequences.padders(pad, gatherer, False)[0] if isinstance(pad, Mapping) else []
    return PooledBatches(
        source,
        gatherer,
        padders,
        arguments.integer("batch_size", batch_size),
        None if seed is None else seeds.check_seed(seed),
        shuffle,
        arguments.optional_integer("epochs", epochs),
        arguments.flag("drop_remainder", drop_remainder),
        arguments.optional_integer("buffer_size", buffer_size),
        arguments.integer("buckets", buckets)
        * (not isinstance(pad, Mapping) and arguments.flag("pad", pad)),
        worker,
        num_workers,
    )


@dataclasses.dataclass(eq=False, repr=False)
class PooledBatches:
    """What `pooled_batches` returns. Each `for` loop starts a pass, or ends one begun by `next`."""

    _source: Source
    _gatherer: Gatherer
    _padders: list[sequences.Padder]
    _batch_size: int
    _seed: int | None
    _shuffle: bool
    _epochs: int | None
    _drop_remainder: bool
    _buffer_size: int | None
    _buckets: int  # 0 for no padding.
    _worker: int
    _num_workers: int
    _begun: Iterator[Any] | None = None

    def __len__(self) -> int:
        if self._epochs is None or not self._source.is_static:
            raise TypeError("The number of batches is known only for static data, with epochs=.")
        if self._is_indexed:
            count = len(self._share(self._source.num_examples))
        else:
            count = int(self._source.sizes(self._own_clients()).sum())
        count *= self._epochs
        return count // self._batch_size if self._drop_remainder else -(-count // self._batch_size)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        begun, self._begun = self._begun, None
        if begun is not None:
            return begun

        team = threads.current_team()
        depth = (team.size + 2) * self._source.is_static
        batches = self._cut(prefetch.ahead(self._jobs(), depth, team, close=False))
        for padder in self._padders:
            batches = map(padder, batches)
        if self._buckets:
            return (padding.pad_batch(own, self._batch_size, self._buckets) for own in batches)
        return batches

    def __next__(self) -> Any:
        self._begun = iter(self)
        return next(self._begun)

    @property
    def _is_indexed(self) -> bool:
        return self._source.has_index and not (self._shuffle and self._buffer_size)

    @functools.cached_property
    def _row_bytes(self) -> int:
        return memory.decoded_bytes(self._source) + 24  # With what it takes to find a row.

    @functools.cached_property
    def _chunk_rows(self) -> int:
        """How many examples a thread copies out at a time."""
        return max(1, _CHUNK_BYTES // (self._row_bytes * self._batch_size)) * self._batch_size

    @functools.cached_property
    def _window_rows(self) -> int:
        """How many examples are found at a time.

        Finding holds the GIL, and a call costs nearly as much for few rows as for many. So where
        most bytes are in wide features, which can be copied later, it serves several chunks.
        """
        narrow = self._row_bytes - sum(self._gatherer.wide.values())
        if self._source.is_remote or not self._shuffle or 4 * narrow > self._row_bytes:
            return self._chunk_rows
        return self._chunk_rows * min(_MAX_WINDOW_CHUNKS, self._row_bytes // narrow)

    def _share(self, count: int) -> range:
        return range(*(count * n // self._num_workers for n in (self._worker, self._worker + 1)))

    def _own_clients(self) -> np.ndarray:
        return np.arange(self._worker, len(self._source), self._num_workers)

    def _jobs(self) -> Iterator[tuple[Callable[[], Chunk], bool]]:
        """Yields what copies out each chunk, and whether that is worth a thread."""
        gatherer, size, is_remote = self._gatherer, self._chunk_rows, self._source.is_remote

        def read(find: Finder) -> Chunk:
            found = find()
            return found.num_rows, gatherer.tables(found)

        def part(tables: list[Any], start: int, stop: int) -> Chunk:
            return stop - start, _rows(tables, gatherer.places, start, stop)

        for find, count in self._finders():
            if count > size and self._window_rows > size:
                tables = gatherer.deferred_tables(find())
                for start in range(0, count, size):
                    yield functools.partial(part, tables, start, min(start + size, count)), True
            else:
                is_slow = is_remote or count * self._row_bytes >= prefetch.WORTH_A_THREAD
                yield functools.partial(read, find), is_slow

    def _finders(self) -> Iterator[tuple[Finder, int]]:
        """Yields what finds each part of each epoch, and its number of examples."""
        source, seed, copy = self._source, seeds.check_seed(self._seed), None
        for epoch in itertools.islice(itertools.count(), self._epochs):
            key = orders.key_of(seed, "pooled", epoch) if self._shuffle else None
            if self._is_indexed:
                chunks = self._at_random(source, key, self._share)
            elif not len(own := self._own_clients()):
                return
            elif key is None:
                found = (chunk.columns for chunk in source.chunks(own))
                chunks = ((functools.partial(_same, table), table.num_rows) for table in found)
            elif self._buffer_size:
                chunks = self._through_buffer(own, key, self._buffer_size)
            else:
                if copy is None or not source.is_static:
                    copy = stored.frozen(Selection(source, None, own))
                chunks = self._at_random(copy, key, range)
            total = 0
            for find, count in chunks:
                total += count
                yield find, count
            if not total:
                return

    def _at_random(
        self, source: Source, key: int | None, share: Callable[[int], range]
    ) -> Iterator[tuple[Finder, int]]:
        """Yields the chunks of a share of all examples, in the key's order or else in their own."""
        find = _in_order(source) if key is None else _shuffled(source, key)
        own = share(source.num_examples)
        starts = own[:: self._window_rows] if len(own) > 2 * self._chunk_rows else own[:1]
        for start, stop in itertools.pairwise(itertools.chain(starts, [own.stop])):
            yield functools.partial(find, start, stop), stop - start

    def _through_buffer(
        self, clients: np.ndarray, key: int, size: int
    ) -> Iterator[tuple[Finder, int]]:
        """Yields the chunks of clients in a random order, shuffled `size` examples at a time."""
        gatherer, rng = self._source.gatherer, seeds.generator(key)
        chunks = self._source.chunks(rng.permutation(clients))
        as_bytes = Gatherer(gatherer.as_bytes)
        for buffer in _regrouped((as_bytes.batch(chunk.columns) for chunk in chunks), size):
            block, order = Block.of_batch(gatherer.features, buffer), rng.permutation(len(buffer))
            for start in range(0, len(order), self._chunk_rows):
                rows = order[start : start + self._chunk_rows]
                yield (
                    functools.partial(Columns.of_block, block, gatherer.everything, rows),
                    len(rows),
                )

    def _cut(self, chunks: Iterable[Chunk]) -> Iterator[Any]:
        """Cuts chunks into batches. What is left of one chunk begins the next one's first."""
        size, gatherer = self._batch_size, self._source.gatherer
        cutter, axes = Cutter(gatherer), [int(isinstance(own, tuple)) for own in gatherer.places]
        held: list[list[np.ndarray]] = []
        missing = size

        def joined() -> list[Any]:
            tables = [*map(np.concatenate, zip(*held, strict=True), axes)]
            return next(cutter.cut(tables, [[0, size - missing]]))

        for count, tables in chunks:
            start = min(missing, count) if held else 0
            if start:
                held.append(_rows(tables, gatherer.places, 0, start))
                missing -= start
                if not missing:
                    yield from joined()
                    held, missing = [], size
            bounds = range(start, count + 1, size)
            yield from next(cutter.cut(tables, [bounds]))
            if bounds[-1] < count:
                held.append(_rows(tables, gatherer.places, bounds[-1], count))
                missing -= count - bounds[-1]
        if held and not self._drop_remainder:
            yield from joined()


def _in_order(source: Source) -> Callable[[int, int], Columns]:
    """Returns what finds a range of all examples, which come client after client."""
    offsets = offsets_of(source.sizes(source.all_positions()))

    def find(start: int, stop: int) -> Columns:
        span = span_of(offsets, start, stop)
        return source.take(span.positions, span.rows, source.gatherer.everything)

    return find


def _shuffled(source: Source, key: int) -> Callable[[int, int], Columns]:
    """Returns what finds a range of all examples, in the order that the key gives them."""
    total = source.num_examples
    order = orders.permutation(key, total) if total <= _LISTED_ROWS else None
    if order is not None and (finder := source.row_finder):
        return lambda start, stop: finder.find(order[start:stop])
    sizes = source.sizes(source.all_positions())
    offsets = offsets_of(sizes)
    # Looking up an example's client is several times faster than searching for it.
    clients = None if order is None else np.arange(len(sizes), dtype=np.int32).repeat(sizes)

    def find(start: int, stop: int) -> Columns:
        if order is None or clients is None:
            numbers = orders.window(key, total, start, stop)
            positions = offsets.searchsorted(numbers, "right") - 1
        else:
            positions = clients.take(numbers := order[start:stop]).astype(np.int64)
        rows = Rows(None, numbers - offsets.take(positions))
        return source.take(positions, rows, source.gatherer.everything)

    return find


def _rows(tables: list[Any], places: list[Place], start: int, stop: int) -> list[np.ndarray]:
    """Returns a range of the examples in some `Gatherer.tables`."""
    pairs = zip(tables, places, strict=True)
    return [own[:, start:stop] if isinstance(at, tuple) else own[start:stop] for own, at in pairs]


def _same(found: Columns) -> Columns:
    return found


def _regrouped(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Yields the same examples `size` at a time, or fewer at the end."""
    held, count = [], 0
    for batch in batches:
        while len(batch):
            part, batch = batch[: size - count], batch[size - count :]
            held.append(part)
            count += len(part)
            if count == size:
                yield pa.concat_batches(held)
                held, count = [], 0
    if held:
        yield pa.concat_batches(held)
