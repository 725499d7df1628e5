"""Turns a table's chunks into batches of one schema, in one pass where the first rows tell it.

Types come from the whole table. A scan starts writing with the types that its first chunk needs.
If a later row needs others, it reads on to the end without writing, and starts again with types
that fit every row. So a table is read at most twice.
"""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import nested, progress
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables.chunk import Chunk, Reader, needed, no_column
from tff_clientdata.ingest.tables.columns import ColumnSurvey, Leaf
from tff_clientdata.ingest.tables.options import Options

T = TypeVar("T")


class ScannedRows(NamedTuple):
    """A chunk, its examples, and the columns that are set aside."""

    chunk: Chunk
    batch: pa.RecordBatch
    aside: dict[str, pa.Array]


Write = Callable[[Any, dict[str, store.Feature], Iterator[ScannedRows]], T]
"""Takes the element, the features of the columns set aside, and the rows."""


class WidenedError(Exception):
    """Aborts a write whose types turned out too narrow."""


def _heads(name: str) -> list[str]:
    """Returns a name, and those of the structs that it would be a field of."""
    return [name[:at] for at, character in enumerate(name) if character == "/"] + [name]


def _lineage(path: nested.Path) -> list[str]:
    """Returns the names of a column and of the structs that it is in."""
    return [nested.path_name(path[: end + 1]) for end in range(len(path))]


class Scan:
    """One import of a table.

    Args:
        reader: Starts reading the table.
        options: How to read it.
        columns: The features, or `None` for every column but the client column.
        client_column: The column of ids, if there is one.
        aside: The columns that a partitioner reads.
        attributes: The columns that describe clients. They are set aside too, and are features
            only if `columns` lists them.

    Attributes:
        table: The evidence of the rows read so far.
    """

    def __init__(
        self,
        reader: Reader,
        options: Options,
        columns: Sequence[str] | None,
        client_column: str | None = None,
        aside: Sequence[str] = (),
        attributes: Sequence[str] = (),
    ) -> None:
        self._reader, self._columns, self._aside = reader, columns, aside
        self._attributes = attributes
        self._client = [] if client_column is None else [client_column]
        self._named = {
            "client_column": self._client,
            "columns": columns or (),
            "The partitioner": aside,
            "client_attributes": attributes,
            "dtypes": list(options.dtypes or ()),
        }
        self._ranks = {name: at for at, name in enumerate(columns or ())}
        self._on_the_way = {
            head for name in (*self._ranks, *aside, *attributes) for head in _heads(name)
        }
        self.table = ColumnSurvey(options, self._is_typed)
        self._names: dict[str, None] = {}
        self._conventions: set[str] = set()

    def run(self, write: Write[T]) -> T:
        """Returns the result of `write`, which may be aborted and called a second time."""
        for _ in range(2):
            chunks = self.chunks()
            try:
                first = next(chunks)
                plan = self._plan_so_far()
                if plan is None:
                    raise WidenedError
                element, aside = self._element(plan, first.like)
                rows = self._rows(itertools.chain([first], chunks), plan, element, aside)
                return write(element, aside, rows)
            except WidenedError:
                collections.deque(chunks, maxlen=0)
                self.table.refuse_strays(self._plan())  # Planning raises if a type is in doubt.
            finally:
                chunks.close()
        raise InputError("The source changed while it was read. Import it once it is complete.")

    def declare(self, source: str, names: Sequence[str]) -> list[str]:
        """Checks the arguments against a table's names, and returns those that will be read."""
        self._names.update(dict.fromkeys(names))
        self._check_names()
        return needed(source, names, self._is_read)

    def element(self) -> Any:
        """Returns the element that fits the evidence so far."""
        return self._element(self._plan(), None)[0]

    def rows(self) -> Iterator[ScannedRows]:
        """Reads the table once with that element, and raises `WidenedError` if it does not fit."""
        return self._rows(self.chunks(), self._plan(), self.element(), {})

    def _rank(self, path: nested.Path) -> int | None:
        """Returns where a column comes among the features, or `None` if it is not one."""
        if self._columns is None:
            return None if nested.path_name(path) in (*self._client, *self._attributes) else 0
        return min((self._ranks[n] for n in _lineage(path) if n in self._ranks), default=None)

    def _is_typed(self, path: nested.Path) -> bool:
        return nested.path_name(path) in self._on_the_way or self._rank(path) is not None

    def _is_read(self, name: str) -> bool:
        return self._is_typed((name,)) or any(name in _heads(c) for c in self._client)

    def chunks(self) -> Any:
        """Yields the chunks that have rows, each once its evidence is in."""
        count = 0
        with progress.bar(label="Reading", unit=" rows") as bar:
            for chunk in self._reader(self._is_read):
                self._names.update(dict.fromkeys(chunk.names))
                if not count and not chunk.is_open:
                    self._check_names()
                if len(chunk):
                    self._conventions |= {"semicolons"} if chunk.semicolons else set()
                    self.table.observe_chunk(chunk)
                    count += len(chunk)
                    bar.update(len(chunk))
                    yield chunk
        if not count:
            raise InputError("The source has no rows. Pass a table with at least one.")
        self._check_names()

    def _check_names(self) -> None:
        for argument, names in self._named.items():
            for name in names:
                if not any(head in self._names for head in _heads(name)):
                    raise no_column(argument, name, list(self._names))

    def _plan(self) -> list[Leaf]:
        plan = self.table.plan(self._conventions)
        names = [nested.path_name(leaf.path) for leaf in plan]
        groups = {name for leaf in plan for name in _lineage(leaf.path)}
        for argument, known in (
            ("columns", groups),
            ("The partitioner", names),
            ("client_attributes", names),
        ):
            for name in self._named[argument]:
                if name not in known:
                    raise no_column(argument, name, names or list(self._names))
        if all(self._rank(leaf.path) is None for leaf in plan):
            raise InputError(
                f"No column is left to be a feature: the table has only {list(self._names)}. If "
                "it has more, pass delimiter=; to keep the client column, list it in columns=."
            )
        return plan

    def _plan_so_far(self) -> list[Leaf] | None:
        try:
            return self._plan()
        except InputError:  # Later rows may settle it.
            return None

    def _element(self, plan: list[Leaf], like: Any) -> tuple[Any, dict[str, store.Feature]]:
        features, aside = {}, {}
        ranks: dict[str, int] = {}
        for path, feature, _ in plan:
            if (rank := self._rank(path)) is not None:
                features[path], ranks[path[0]] = feature, min(rank, ranks.get(path[0], rank))
            name = nested.path_name(path)
            if name in self._attributes or (rank is None and name in self._aside):
                aside[name] = feature
        parts = self.table.element(features).items()
        element = collections.OrderedDict(sorted(parts, key=lambda part: ranks[part[0]]))
        if like is not None:
            is_whole = list(element) == [str(at) for at in range(len(like))]
            element = nested.rebuild(like, element.values()) if is_whole else element
        return element, aside

    def _rows(
        self, chunks: Iterator[Chunk], plan: list[Leaf], element: Any, aside: dict[str, Any]
    ) -> Iterator[ScannedRows]:
        names = [nested.path_name(leaf.path) for leaf in plan]
        order = [at for at, leaf in enumerate(plan) if self._rank(leaf.path) is not None]
        if isinstance(element, dict):
            rank = {key: at for at, key in enumerate(element)}
            order.sort(key=lambda at: rank[plan[at].path[0]])
        fields = store.feature.schema(element).names
        evidence = self.table.evidence, len(self._conventions)
        for chunk in chunks:
            before, evidence = evidence, (self.table.evidence, len(self._conventions))
            if evidence != before and self._plan_so_far() != plan:
                raise WidenedError
            arrays = list(self.table.convert(iter(plan)))
            batch = pa.RecordBatch.from_arrays([arrays[at] for at in order], fields)
            yield ScannedRows(chunk, batch, {name: arrays[names.index(name)] for name in aside})
        self.table.refuse_strays(plan)
        self.table.warn_of_kept_text(plan)
