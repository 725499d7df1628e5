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

from tff_clientdata import nested, progress, store
from tff_clientdata.errors import InputError
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, no_column
from tff_clientdata.ingest.tables.columns import Column, Leaf
from tff_clientdata.ingest.tables.options import Options

Reader = Callable[[Keep], Iterator[Chunk]]
T = TypeVar("T")


class Rows(NamedTuple):
    """A chunk, its examples, and the columns that only the partitioner reads."""

    chunk: Chunk
    batch: pa.RecordBatch
    aside: dict[str, pa.Array]


Write = Callable[[Any, dict[str, store.Feature], Iterator[Rows]], T]
"""Takes the element, the features of the columns set aside, and the rows."""


class _WidenedError(Exception):
    """Aborts a write whose types turned out too narrow."""


def _within(name: str, outer: str) -> bool:
    return name == outer or name.startswith(f"{outer}/")


class Scan:
    """One import of a table.

    Args:
        reader: Starts reading the table.
        options: How to read it.
        columns: The features, or `None` for every column but the client column.
        client_column: The column of ids, if there is one.
        aside: The columns that a partitioner reads.
    """

    def __init__(
        self,
        reader: Reader,
        options: Options,
        columns: Sequence[str] | None,
        client_column: str | None = None,
        aside: Sequence[str] = (),
    ) -> None:
        self._reader, self._columns, self._aside = reader, columns, aside
        self._client = [] if client_column is None else [client_column]
        self._named = {
            "client_column": self._client,
            "columns": columns or (),
            "The partitioner": aside,
            "dtypes": list(options.dtypes or ()),
        }
        listed = [*(columns or ()), *aside]
        self._listed = set(listed)
        self._around = {n[:at] for n in listed for at, c in enumerate(n) if c == "/"}
        self._table = Column(options, self._is_typed)
        self._names: dict[str, None] = {}
        self._conventions: set[str] = set()

    def run(self, write: Write[T]) -> T:
        """Returns the result of `write`, which may be aborted and called a second time."""
        for _ in range(2):
            chunks = self._observed()
            try:
                first = next(chunks)
                plan = self._plan_so_far()
                if plan is None:
                    raise _WidenedError
                element, aside = self._element(plan, first.like)
                rows = self._rows(itertools.chain([first], chunks), plan, element, aside)
                return write(element, aside, rows)
            except _WidenedError:
                collections.deque(chunks, maxlen=0)
                self._plan()  # Raises what the whole table leaves unsettled.
            finally:
                chunks.close()
        raise InputError("The source changed while it was read. Import it once it is complete.")

    def _is_feature(self, name: str) -> bool:
        if self._columns is None:
            return name not in self._client
        return any(_within(name, outer) for outer in self._columns)

    def _is_typed(self, name: str) -> bool:
        return name in self._listed or name in self._around or self._is_feature(name)

    def _is_read(self, name: str) -> bool:
        return self._is_typed(name) or any(_within(client, name) for client in self._client)

    def _observed(self) -> Any:
        """Yields the chunks that have rows, each once its evidence is in."""
        count = 0
        with progress.bar(label="Reading", unit=" rows") as bar:
            for chunk in self._reader(self._is_read):
                self._names.update(dict.fromkeys(chunk.names))
                if not count and not chunk.is_open:
                    self._check_names()
                if len(chunk):
                    self._conventions |= {"semicolons"} if chunk.semicolons else set()
                    self._table.observe(chunk.columns, len(chunk))
                    count += len(chunk)
                    bar.update(len(chunk))
                    yield chunk
        if not count:
            raise InputError("The source has no rows. Pass a table with at least one.")
        self._check_names()

    def _check_names(self) -> None:
        for argument, names in self._named.items():
            for name in names:
                if name not in self._names and not any(_within(name, n) for n in self._names):
                    raise no_column(argument, name, list(self._names))

    def _plan(self) -> list[Leaf]:
        plan = self._table.plan(self._conventions)
        names = [nested.path_name(leaf.path) for leaf in plan]
        known = set(names)
        for argument in ("columns", "The partitioner"):
            for name in self._named[argument]:
                is_group = argument == "columns" and any(_within(n, name) for n in names)
                if name not in known and not is_group:
                    raise no_column(argument, name, names or list(self._names))
        if not any(map(self._is_feature, names)):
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
        for path, feature, _ in plan:
            if self._is_feature(name := nested.path_name(path)):
                features[path] = feature
            elif name in self._aside:
                aside[name] = feature
        element = self._table.element(features)
        if self._columns is not None:
            order = (key for name in self._columns for key in element if _within(name, key))
            element = collections.OrderedDict((key, element[key]) for key in order)
        if like is not None:
            is_whole = list(element) == [str(at) for at in range(len(like))]
            element = nested.rebuild(like, element.values()) if is_whole else element
        return element, aside

    def _rows(
        self, chunks: Iterator[Chunk], plan: list[Leaf], element: Any, aside: dict[str, Any]
    ) -> Iterator[Rows]:
        names = [nested.path_name(leaf.path) for leaf in plan]
        order = [at for at, name in enumerate(names) if self._is_feature(name)]
        if isinstance(element, dict):
            rank = {key: at for at, key in enumerate(element)}
            order.sort(key=lambda at: rank[plan[at].path[0]])
        fields = store.feature.schema(element).names
        evidence = self._table.evidence, len(self._conventions)
        for chunk in chunks:
            before, evidence = evidence, (self._table.evidence, len(self._conventions))
            if evidence != before and self._plan_so_far() != plan:
                raise _WidenedError
            arrays = list(self._table.convert(iter(plan)))
            batch = pa.RecordBatch.from_arrays([arrays[at] for at in order], fields)
            yield Rows(chunk, batch, {name: arrays[names.index(name)] for name in aside})
        self._table.warn(plan)
