"""A table whose parts are scanned on different machines, with the types that all of them need."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tff_clientdata.errors import InputError
from tff_clientdata.ingest.tables import keys
from tff_clientdata.ingest.tables.chunk import from_batches, needed
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.scan import Scan, _WidenedError
from tff_clientdata.store.sort import Keyed

CHANGED = (
    "The DataFrame changed between its two reads. If it is random, or its source is still being "
    "written, pass dataframe.localCheckpoint() instead."
)
_QUOTED_CHARACTERS = 80


class Part(Scan):
    """A scan of some of a table's batches. All parts have the same Arrow schema.

    Each part gives its `survey`. A part that has learnt every survey then has the types that a
    scan of the whole table would find.

    Args:
        source: What to call the part in a message.
        names: All of the table's columns.
        batches: The rows, with at least the `needed` columns.
        options: How to read them.
        columns: The features, or `None` for every column but the client column.
        client_column: The column of ids.
    """

    def __init__(
        self,
        source: str,
        names: Sequence[str],
        batches: Iterable[pa.RecordBatch],
        options: Options,
        columns: Sequence[str] | None,
        client_column: str,
    ) -> None:
        super().__init__(
            lambda keep: from_batches(source, names, batches, keep), options, columns, client_column
        )
        self._names.update(dict.fromkeys(names))
        self._check_names()
        self.needed = needed(source, names, self._is_read)

    def survey(self) -> str:
        """Reads the part, which has rows, checks its ids, and returns what bears on the types."""
        for chunk in self._observed():
            keys.of(chunk, self._client[0], None)
        return self.knowledge()

    def knowledge(self) -> str:
        """Returns what this part has seen or learnt, as one survey."""
        return json.dumps(
            [
                (
                    sorted(column._sizes),
                    sorted(column._scalars._types),
                    {k: v[:_QUOTED_CHARACTERS] for k, v in column._scalars._seen.items()},
                )
                for column in self._table.walk()
            ]
        )

    def learn(self, schema: pa.Schema, surveys: Iterable[str]) -> Any:
        """Takes in surveys of parts with this schema, and returns the element that fits all."""
        self._table.observe({field.name: pa.nulls(0, field.type) for field in schema}, 0)
        for survey in surveys:
            pairs = zip(self._table.walk(), json.loads(survey), strict=True)
            for column, (sizes, types, seen) in pairs:
                column._sizes.update(sizes)
                column._scalars._types.update(types)
                column._scalars._seen.update(seen)
        return self._element(self._plan(), None)[0]

    def keyed(self) -> Iterator[Keyed]:
        """Reads the part, and yields its ids and its examples with the types that were learnt."""
        plan = self._plan()
        element, _ = self._element(plan, None)
        try:
            for chunk, batch, _ in self._rows(self._observed(), plan, element, {}):
                yield keys.of(chunk, self._client[0], None), batch
        except _WidenedError:
            raise InputError(CHANGED) from None
