"""What the library reads through. Here a client is its *position* in `client_ids`."""

from __future__ import annotations

import abc
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tff_clientdata.base.cached import Cached
from tff_clientdata.base.spans import cuts, within
from tff_clientdata.sources.ids import Ids
from tff_clientdata.store import Attributes, Columns, Gatherer, RowFinder, Wanted

SCAN_BYTES = 8 << 20
"""About how much of the examples a scan yields at a time."""

_INDEX_BYTES = 24  # What it takes to find a row, beside the row itself.
_SMALL_BYTES = 64 << 20


class Rows(NamedTuple):
    """Some examples of each of some clients, in any order, and perhaps repeated.

    Attributes:
        counts: How many examples of each client; `None` for one of each.
        indices: The index of each of them within its client, as int64.
    """

    counts: np.ndarray | None
    indices: np.ndarray

    @classmethod
    def all_of(cls, sizes: np.ndarray) -> Rows:
        """Returns every example, in order, of clients that have these sizes."""
        return cls(sizes, within(sizes))

    def spread(self, per_client: np.ndarray) -> np.ndarray:
        """Returns a value for each example, given one for each client."""
        return per_client if self.counts is None else per_client.repeat(self.counts)


class Span(NamedTuple):
    """A range of all the clients' rows.

    Attributes:
        positions: Their clients. Of consecutive spans, exactly one has any given empty client.
        sizes: How many of the rows each has.
        rows: Which they are.
        continued: Whether the first client began in the span before.
    """

    positions: np.ndarray
    sizes: np.ndarray
    rows: Rows
    continued: bool


def span_of(offsets: np.ndarray, start: int, stop: int) -> Span:
    """Returns a range of the rows of clients that start at these offsets."""
    first = int(offsets.searchsorted(start, "right")) - 1 if start else 0
    last = int(offsets.searchsorted(stop, "right")) - 1
    last += offsets.item(last) < stop
    sizes = np.diff(offsets[first : last + 1].clip(start, stop))
    indices, skipped = within(sizes), start - offsets.item(first)
    indices[: sizes[0]] += skipped
    return Span(np.arange(first, last), sizes, Rows(sizes, indices), skipped > 0)


class Chunk(NamedTuple):
    """The examples of consecutive clients of a scan.

    Attributes:
        columns: The examples.
        sizes: How many of them each client has.
        continued: Whether the first client is the last of the chunk before, with more examples.
    """

    columns: Columns
    sizes: np.ndarray
    continued: bool = False


class Source(Cached, abc.ABC):
    """Examples by client. A backend supplies `ids`, `features`, `sizes` and `take`.

    The other members have defaults that are right for any backend whose examples never change.

    Attributes:
        ids: The clients.
        features: What an example holds: dicts and tuples whose leaves are `Feature`s.
        is_static: Whether every read gives the same examples. Those that a user's function makes
            may differ, and are then known only by reading the whole client.
        has_index: Whether sizes, and any single example, are found without reading others.
        is_remote: Whether a read may wait for the network, and so is slow however small.
        row_bytes: About how large an encoded example is.
    """

    ids: Ids
    features: Any
    is_static = True
    has_index = False
    is_remote = False
    row_bytes = 1 << 10

    @abc.abstractmethod
    def sizes(self, positions: np.ndarray) -> np.ndarray:
        """Returns these clients' numbers of examples, as a new int64 array."""

    @abc.abstractmethod
    def take(self, positions: np.ndarray, rows: Rows | None, wanted: Wanted) -> Columns:
        """Finds examples of some clients, which may repeat, and returns them still encoded.

        Args:
            positions: The clients.
            rows: Which of their examples; `None` for all, client after client.
            wanted: Which features.
        """

    def scan(self, positions: np.ndarray, wanted: Wanted, gatherer: Gatherer) -> Iterator[Chunk]:
        """Yields all examples of these clients in order, about `SCAN_BYTES` at a time.

        Args:
            positions: The clients.
            wanted: Which features.
            gatherer: The one that will copy them out, which tells how large they are.
        """
        row_bytes = gatherer.plain_bytes if gatherer.is_plain else self.row_bytes
        most = max(1, SCAN_BYTES // (row_bytes + _INDEX_BYTES))

        def clients(own: np.ndarray, sizes: np.ndarray) -> Iterator[Chunk]:
            if len(own) == 1:
                yield from part_of_client(own, 0, sizes.item(0), most)
            elif gatherer.nbytes(columns := self.take(own, None, wanted)) <= 4 * SCAN_BYTES:
                yield Chunk(columns, sizes)
            else:  # Their examples are far larger than the mean.
                half = len(own) // 2
                yield from clients(own[:half], sizes[:half])
                yield from clients(own[half:], sizes[half:])

        def part_of_client(own: np.ndarray, first: int, last: int, step: int) -> Iterator[Chunk]:
            for start in range(first, max(last, first + 1), step):
                stop = min(start + step, last)
                count = np.array([stop - start])
                columns = self.take(own, Rows(count, np.arange(start, stop)), wanted)
                if stop - start <= 1 or gatherer.nbytes(columns) <= 4 * SCAN_BYTES:
                    yield Chunk(columns, count, start > 0)
                else:
                    yield from part_of_client(own, start, stop, (stop - start + 1) // 2)

        sizes = self.sizes(positions)
        for first, last in cuts(sizes + 1, most):
            yield from clients(positions[first:last], sizes[first:last])

    def expected_sizes(self, positions: np.ndarray) -> np.ndarray:
        """Returns a measure of these clients' work that is alike in every process, and cheap."""
        return self.sizes(positions)

    @property
    def known_total(self) -> int | None:
        """The number of examples, if it is known without reading any."""
        return self.num_examples if self.has_index else None

    @functools.cached_property
    def num_examples(self) -> int:
        """The number of examples of a static source, which may have to read them to tell."""
        return int(self.sizes(self.all_positions()).sum())

    @property
    def identity(self) -> int:
        """A hash that tells this data from other data, as far as that is known without reading."""
        return self.ids.identity

    @property
    def origin(self) -> dict[str, Any]:
        """How the data were made, as plain values that nobody may change. See `origins`."""
        return {}

    @property
    def attributes(self) -> Attributes:
        """Facts about the clients, in their order. See `sources.attributes`."""
        return {}

    @property
    def inputs(self) -> Sequence[Source]:
        """The sources that this one reads, which a view has as `parent` or as `parts`."""
        return getattr(self, "parts", None) or ([self.parent] if hasattr(self, "parent") else [])

    def walk(self) -> Iterator[Source]:
        """Yields this source, and all that it reads, directly or not."""
        yield self
        for source in self.inputs:
            yield from source.walk()

    def check_order(self, harm: str, remedy: str) -> None:
        """Raises, naming `harm` and `remedy`, if reads of a client differ in examples or order."""
        for source in () if self.is_static else self.inputs:
            source.check_order(harm, remedy)

    def source_rows(self) -> np.ndarray | None:
        """Returns each example's row in the table that was partitioned, client after client.

        It is `None` if there was no such table, or the examples are no longer its rows.
        """
        return None

    def __len__(self) -> int:
        return len(self.ids)

    def all_positions(self) -> np.ndarray:
        """Returns the position of every client."""
        return np.arange(len(self.ids))

    @staticmethod
    def only(position: int) -> np.ndarray:
        """Returns the positions of just one client."""
        return np.array([position])

    @functools.cached_property
    def gatherer(self) -> Gatherer:
        """Copies out all of the features."""
        return Gatherer(self.features)

    def client(self, position: int) -> Columns:
        """Returns all of one client's examples."""
        return self.take(self.only(position), None, self.gatherer.everything)

    def everything(self) -> Columns:
        """Returns all examples, client after client."""
        if self.has_index:
            return self.take(self.all_positions(), None, self.gatherer.everything)
        return Columns.joined([chunk.columns for chunk in self.chunks()])

    @functools.cached_property
    def row_finder(self) -> RowFinder | None:
        """Finds rows of `everything`, if that is small enough to be found once and kept."""
        if self.is_remote or not (self.has_index and self.is_static):
            return None
        size = self.num_examples * (self.row_bytes + _INDEX_BYTES)
        return RowFinder(self.everything()) if size <= _SMALL_BYTES else None

    def head(self, position: int, count: int) -> Columns:
        """Returns a client's first `count` examples or, where only a read can tell, them all."""
        if not self.is_static:
            return self.client(position)
        positions = self.only(position)
        rows = Rows.all_of(np.minimum(self.sizes(positions), count))
        return self.take(positions, rows, self.gatherer.everything)

    def chunks(self, positions: np.ndarray | None = None) -> Iterator[Chunk]:
        """Scans all features of these clients, or of all clients."""
        positions = self.all_positions() if positions is None else positions
        return self.scan(positions, self.gatherer.everything, self.gatherer)

    def placed_chunks(self, positions: np.ndarray | None = None) -> Iterator[tuple[slice, Chunk]]:
        """Yields `chunks`, each after the range that its clients have among those scanned."""
        stop = 0
        for chunk in self.chunks(positions):
            start = stop - chunk.continued
            stop = start + len(chunk.sizes)
            yield slice(start, stop), chunk


def source_of(data: object, name: str = "data") -> Source:
    """Returns the source of a `ClientData`, or raises `TypeError` about the argument `name`."""
    if not is_client_data(data):
        raise TypeError(f"Expected ClientData, found {type(data).__name__}, as {name}.")
    return data.__client_source__  # type: ignore[attr-defined]


def is_client_data(value: object) -> bool:
    """Tells whether a value is a `ClientData`, whose class is defined above this package."""
    return hasattr(type(value), "__client_source__")
