"""The rows below a header, without empty ones, repeats of the header, and the footer."""

import collections
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import arrow
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import cells, totals
from tff_clientdata.ingest.tables.chunk import CELLS, Keep
from tff_clientdata.ingest.tables.headers import Row
from tff_clientdata.ingest.tables.layout import SheetLayout
from tff_clientdata.ingest.tables.options import Options


def read(
    source: str,
    layout: SheetLayout,
    batches: Callable[[], Iterable[pa.RecordBatch]],
    keep: Keep,
    options: Options,
) -> Iterator[pa.RecordBatch]:
    """Yields the rows of data as cells. `batches` reads the text, and may be called again."""

    def rows() -> Iterator[pa.RecordBatch]:
        return (data_rows(source, batch, layout) for batch in batches())

    held: collections.deque[pa.RecordBatch] = collections.deque()
    footer, count, passed = options.skip_footer or 0, 0, 0
    for batch in rows():
        for at in range(len(layout.names), layout.width):
            if stray := batch[at].filter(pc.not_equal(pc.utf8_trim_whitespace(batch[at]), "")):
                raise InputError(
                    f"{source} holds {stray[0].as_py()[:80]!r} in column {at + 1}, which has no "
                    "name. Remove it, or pass column_names= with a name for every column."
                )
        if len(batch):
            held.append(batch)
            count += len(batch)
        while len(held) > 2 and count - len(held[0]) > footer + totals.LAST_ROWS:
            count, passed = count - len(held[0]), passed + len(held[0])
            yield as_cells(held.popleft(), layout.names, keep, options)
    if count > footer:
        last = pa.Table.from_batches(held).slice(0, count - footer)
        if options.skip_footer is None:
            totals.refuse(source, last, passed + count, rows if passed else last.to_batches)
        yield from (as_cells(batch, layout.names, keep, options) for batch in last.to_batches())


def data_rows(source: str, batch: pa.RecordBatch, layout: SheetLayout) -> pa.RecordBatch:
    """Returns a batch without empty rows and repeats of the header."""
    batch = _without(batch, [""] * layout.width)
    if len(layout.header) < 2 or all(cells.is_typed(name) for name in layout.header if name):
        return batch
    rest = _without(batch, layout.header)
    if layout.may_repeat and len(rest) < len(batch):
        raise InputError(
            f"{source} has its header {list(layout.header[:8])} again further down. Remove the "
            "repeat; or, if it is data, pass header=False, column_names=, and skip_rows= to "
            "leave out the header."
        )
    return rest


def as_cells(
    batch: pa.RecordBatch, names: list[str], keep: Keep, options: Options
) -> pa.RecordBatch:
    """Returns the needed columns of a batch of text as cells, under their names."""
    columns = {name: batch[at] for at, name in enumerate(names) if keep(name)}
    if options.strip:
        columns = {name: pc.utf8_trim_whitespace(column) for name, column in columns.items()}
    if not columns:
        return batch
    return pa.record_batch({name: CELLS.wrap_array(column) for name, column in columns.items()})


def _without(batch: pa.RecordBatch, row: Row) -> pa.RecordBatch:
    """Returns a batch without the rows that equal `row`."""
    same = None
    for at, cell in enumerate(row[: batch.num_columns]):
        if cell:
            matches = _equals(batch[at], cell)
            if not at:  # Files joined end to end keep their byte-order marks.
                matches = pc.or_(matches, _equals(batch[at], f"\ufeff{cell}"))
        else:
            matches = pc.or_(_equals(batch[at], ""), pc.ascii_is_space(batch[at]))
        same = matches if same is None else pc.and_(same, matches)
        if not same.true_count:
            return batch
    return batch.filter(pc.invert(same))


def _equals(cells: pa.Array, text: str) -> pa.Array:
    return pc.equal(cells, arrow.from_texts([text]).cast(cells.type)[0])
