"""A `ClientData` as one table, with a row per example and a column that names its client."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from absl import logging

from tff_clientdata.base import arguments, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import require
from tff_clientdata.export import cells, structs
from tff_clientdata.export.table_form import TableForm
from tff_clientdata.files import staging
from tff_clientdata.sources import bulk
from tff_clientdata.sources.source import source_of
from tff_clientdata.sources.stored import with_known_text

if TYPE_CHECKING:
    from tff_clientdata import ClientData

_Path = str | os.PathLike[str]
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_OTHER_ARCHIVES = (".xz", ".lzma", ".zip", ".7z", ".tar", ".tgz")


def to_arrow(data: ClientData, client_column: str = "client_id") -> pa.Table:
    """Returns all examples as an Arrow table, client by client in the order of `client_ids`.

    A feature is a column named by its path, such as `meta/age`, with a list for each dimension.
    Client attributes come last, repeated in each of a client's rows.
    A list of structs, such as chat messages, is one column in the shape that it was imported in.
    An image is a struct of its file's `bytes` and a null `path`. An empty client has no row, so
    it is left out, with a warning. A store's columns are shared where their type is the same.

    Args:
        data: Any `ClientData`.
        client_column: The name of the first column, which holds each row's client id as text.
    """
    batches = list(_batches(data, client_column))
    return pa.Table.from_batches(batches[1:] or batches)


def to_pandas(data: ClientData, client_column: str = "client_id") -> Any:
    """Returns the table of `to_arrow` as a pandas `DataFrame`."""
    require("pandas")
    return to_arrow(data, client_column).to_pandas()


def to_parquet(
    data: ClientData, path: _Path, client_column: str = "client_id", *, overwrite: bool = False
) -> None:
    """Writes the table of `to_arrow` as a Parquet file, in bounded memory.

    The file appears only when it is complete.

    Raises:
        FileExistsError: If `path` exists, without `overwrite`.
    """
    source_of(data)
    with staged_file(path, overwrite) as file:
        batches = _batches(data, client_column)
        with pyarrow.parquet.ParquetWriter(file, next(batches).schema) as writer:
            for batch in batches:
                writer.write_batch(batch)


def to_csv(
    data: ClientData,
    path: _Path,
    client_column: str = "client_id",
    *,
    escape_formulas: bool = True,
    overwrite: bool = False,
) -> None:
    """Writes the table of `to_arrow` as a UTF-8 CSV file, in bounded memory.

    A feature of fixed shape gets a column per value, such as `x/0` and `x/1`. The file appears only
    when it is complete.

    Args:
        data: Any `ClientData`.
        path: The file. The suffixes `.gz`, `.bz2` and `.zst` compress it, and `.tsv` uses tabs.
        client_column: The name of the column of client ids.
        escape_formulas: Whether to put `'` before a name, id or text that a spreadsheet would run.
            A warning then says how many cells were changed.
        overwrite: Whether to replace a file at `path`.

    Raises:
        FileExistsError: If `path` exists, without `overwrite`.
        InputError: If a feature is an image, varies in shape, or holds bytes that are not UTF-8.
    """
    source_of(data)
    guard = cells.FormulaGuard() if arguments.flag("escape_formulas", escape_formulas) else None
    stem, suffix = os.path.splitext(staging.local(path).lower())
    if suffix in _OTHER_ARCHIVES:
        raise InputError(f"A CSV file cannot be written as {suffix}. Use .gz, .bz2 or .zst.")
    has_tabs = (stem if suffix in _CODECS else suffix).endswith(".tsv")
    options = pyarrow.csv.WriteOptions(delimiter="\t" if has_tabs else ",")
    with staged_file(path, overwrite) as file:
        batches = (cells.of(batch, guard) for batch in _batches(data, client_column, nested.items))
        header = next(batches)
        if guard:
            header = header.rename_columns(guard.escaped(pa.array(header.schema.names)).to_pylist())
        with (
            pa.output_stream(file, _CODECS.get(suffix)) as sink,
            pyarrow.csv.CSVWriter(sink, header.schema, write_options=options) as writer,
        ):
            for batch in batches:
                writer.write_batch(batch.rename_columns(header.schema.names))
    if guard:
        guard.report()


def staged_file(path: _Path, overwrite: bool) -> AbstractContextManager[str]:
    """Returns a context that gives where to write a file, which goes to `path` once complete."""

    def check(final: str) -> None:
        if os.path.exists(final) and not os.path.isfile(final):
            raise InputError(f"path must name a regular file, but {final} is a folder or a device.")
        if os.path.exists(final) and not overwrite:
            raise FileExistsError(f"{final} exists. Pass overwrite=True to replace it.")

    arguments.flag("overwrite", overwrite)
    return staging.staged(staging.local(path), check)


def _batches(
    data: ClientData, client_column: str, parts: Callable[[Any], Any] = structs.parts
) -> Iterator[pa.RecordBatch]:
    """Yields the table of an element's `parts`. The first batch has no rows, only the schema."""
    source = with_known_text(source_of(data))
    stored, ids = source.gatherer.schema, source.ids.text()
    form = TableForm(source.features, parts(source.features))
    if not isinstance(client_column, str) or client_column in form.names:
        raise InputError(
            f"client_column must be a name that no feature has, not {client_column!r}. "
            "Pass another, such as client_column='owner'."
        )
    names = [client_column, *form.names]
    for name in source.attributes:
        while name in names:
            name = f"client_{name}"
        names.append(name)

    def table(owners: np.ndarray, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = [ids.take(owners), *form.columns(batch)]
        columns += (column.take(owners) for column in source.attributes.values())
        return pa.record_batch(columns, names, metadata=form.metadata)

    yield table(np.empty(0, np.int64), pa.RecordBatch.from_pylist([], stored))
    empty = np.ones(len(ids), bool)
    for owners, batch in bulk.batches(source, "Exporting"):
        empty[owners] = False
        yield table(owners, batch)
    if empty.any():
        logging.warning(
            "A table has no row for a client with no examples: %d left out, such as %r.",
            empty.sum(),
            ids[empty.argmax()].as_py(),
        )
