"""A table whose parts are scanned on different machines, with the types that all of them need."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import json_text
from tff_clientdata.ingest.tables.chunk import from_batches
from tff_clientdata.ingest.tables.keys import Keys
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.scan import Scan, WidenedError
from tff_clientdata.store.sort import Keyed

CHANGED = (
    "The DataFrame changed between its two reads. If it is random, or its source is still being "
    "written, pass dataframe.localCheckpoint() instead."
)


class Part:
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
        self._keys = Keys(client_column, options)
        self._options = options
        self._scan = Scan(
            lambda keep: json_text.in_chunks(from_batches(source, names, batches, keep), options),
            options,
            columns,
            client_column,
        )
        self.needed = self._scan.declare(source, names)

    def survey(self) -> str:
        """Reads the part, which has rows, checks its ids, and returns the evidence of its types."""
        for chunk in self._scan.chunks():
            self._keys.of(chunk)
        return self.knowledge()

    def knowledge(self) -> str:
        """Returns what this part has seen or learnt, as one survey."""
        return json.dumps(self._scan.table.knowledge())

    def learn(self, schema: pa.Schema, surveys: Iterable[str]) -> Any:
        """Takes in surveys of parts with this schema, and returns the element that fits all."""
        empty = {field.name: pa.nulls(0, field.type) for field in schema}
        self._scan.table.observe(json_text.in_columns(empty, self._options.json_columns), 0)
        for survey in surveys:
            self._scan.table.learn(json.loads(survey))
        return self._scan.element()

    def keyed(self) -> Iterator[Keyed]:
        """Reads the part, and yields its ids and its examples with the types that were learnt."""
        try:
            for chunk, batch, _ in self._scan.rows():
                yield self._keys.of(chunk), batch
        except WidenedError:
            raise InputError(CHANGED) from None
