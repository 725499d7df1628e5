"""A table as the cells of a CSV file: one value each, and none that a spreadsheet would run."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import limits
from tff_clientdata.base.errors import InputError

# Text that already looks escaped is escaped again, so that no two values become one.
_FORMULA = r"^'*(?:[\t\r\n]|[\s\p{Z}]*[-+=@\x{ff0d}\x{ff0b}\x{ff1d}\x{ff20}])"
_NUMBER = r"^[-+]\d+(?:\.\d+)?$"


def of(batch: pa.RecordBatch, escape: bool) -> pa.RecordBatch:
    """Returns a batch of `natural` columns with a column per value."""
    columns: dict[str, pa.Array] = {}
    for feature, column in zip(batch.schema.names, batch.columns, strict=True):
        for name, cells in _spread(feature, column):
            if name in columns or len(columns) > limits.MAX_FEATURES:
                raise _unfit(feature, "needs too many columns, or another feature's name")
            columns[name] = _escaped(cells) if escape and cells.type == pa.large_string() else cells
    names = pa.array(list(columns), pa.large_string())
    return pa.record_batch(
        list(columns.values()), (_escaped(names) if escape else names).to_pylist()
    )


def _spread(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    if pa.types.is_fixed_size_list(column.type):
        size, values = column.type.list_size, column.flatten()
        for index in range(size):
            yield from _spread(f"{name}/{index}", values.take(np.arange(index, len(values), size)))
    elif pa.types.is_nested(column.type):
        raise _unfit(name, "is an image, is complex, or varies in shape")
    elif column.type == pa.large_binary():
        try:
            yield name, column.cast(pa.large_string())
        except pa.ArrowInvalid:
            raise _unfit(name, "holds bytes that are not UTF-8 text") from None
    else:
        yield name, column


def _escaped(text: pa.Array) -> pa.Array:
    risky = pc.match_substring_regex(text, _FORMULA)
    if not risky.true_count:
        return text
    risky = pc.and_not(risky, pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _unfit(name: str, problem: str) -> InputError:
    return InputError(
        f"A CSV file cannot hold the feature {name!r}, which {problem}. Leave it out with select, "
        "or use to_parquet."
    )
