"""`from_table` and `from_table_per_client`: a table's rows as clients."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tff_clientdata import partition, store
from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.clientdata.base import ArrowClientData
from tff_clientdata.importers import attributes, readers
from tff_clientdata.ingest.tables import paths
from tff_clientdata.ingest.tables.chunk import Chunk
from tff_clientdata.ingest.tables.downloaded import with_local_paths
from tff_clientdata.ingest.tables.image_files import with_images
from tff_clientdata.ingest.tables.keys import Keys, without_missing
from tff_clientdata.ingest.tables.options import Options, feature_names, texts
from tff_clientdata.ingest.tables.scan import Scan, ScannedRows
from tff_clientdata.ingest.tables.shared_classes import with_shared_classes
from tff_clientdata.sources import origins, partitioned

_NOT_ARGUMENTS = {"expected", "memory", "json_columns", "image_columns", "classes", "first_classes"}


class DescribedTable(NamedTuple):
    """A source of `from_table` with facts for the origin, as `from_hub` knows them."""

    table: Any
    facts: dict[str, Any]


def from_table(
    source: Any,
    client_column: str | int | None = None,
    *,
    partitioner: partition.Partitioner | Callable[..., Any] | None = None,
    columns: Sequence[str] | None = None,
    client_attributes: Sequence[str] | None = None,
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
    drop_missing_ids: bool = False,
    dtypes: Mapping[str, Any] | None = None,
    float_dtype: npt.DTypeLike | None = None,
    missing: Sequence[str | float] | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    column_names: Sequence[str] | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    strip: bool | None = None,
    delimiter: str | None = None,
    quote: str | None = None,
    escape: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    format: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> ArrowClientData:
    """Makes clients of a table's rows, by a column's values or by a partitioner.

    An example is an `OrderedDict` of the table's columns. Clients are sorted as text, and each
    one's rows keep the table's order. Types come from the whole table, which is read once, or
    twice if a late row needs a wider type than the first ones. Arguments left as `None` are told
    from the table; where it is ambiguous, the error names the argument that settles it.

    Args:
        source: A CSV, TSV, Parquet, JSON Lines, Arrow, Excel or `.npz` file, compressed or not; a
            folder, glob or list of them; a pandas or Polars frame; an Arrow table; a Hugging Face
            `Dataset`; a dict of arrays; a list of dicts or tuples; a map-style dataset, such as
            PyTorch's; or a finite `tf.data.Dataset`.
        client_column: The column of ids, or a field's path such as `"user/id"`. An id is its key's
            own text; integers and whole floats are written in decimal, as `7`. In a text file,
            so is `7.0` if all ids are whole numbers and `dtypes` does not say `"string"`. In a
            file, a name that no column has may differ from one column's in letter case.
        partitioner: What assigns rows to clients, in place of `client_column`. It may read
            columns that `columns` leaves out.
        columns: The features, in order. By default, every column but the client column and the
            attributes.
        client_attributes: Columns that describe a client, such as its hospital, and so become
            `attributes`. All of a client's rows must agree, but for those where it is missing.
        path: The folder to write the store to. By default it is a temporary one.
        overwrite: Whether to replace a store at `path`.
        memory_limit: Bytes of examples to hold before spilling to disk; 1 GiB by default.
        drop_missing_ids: Whether to leave out rows without a client id, instead of refusing them.
        dtypes: For some columns, `"string"`, a NumPy dtype, a unit such as `"datetime64[s]"` for
            an int64 count since 1970, or `"json"` for values of any form as JSON text. Only a
            float dtype may round. A number dtype reads `$5` and `5 kg` as 5, and `(5)` as -5.
            `"image"` reads the image files that a column names, relative to the table's folder,
            or whose bytes or Pillow images it holds.
            `"category"` numbers a column's values in sorted order, with -1 for a missing one, and
            keeps their names in `class_names`; a list of names gives the order. Files that stand
            side by side, such as `train.csv` and `test.csv`, get the same numbers.
        float_dtype: The dtype, such as `"float32"`, of every float column that `dtypes` omits.
        missing: Words or numbers that mean a missing number or `"category"`, besides `NA`, `?` and
            the like among numbers. A number is matched by its value, in any format. A column of
            text keeps these words, with a warning.
        decimal: The decimal mark, `"."` or `","`.
        day_first: Whether `01/02/2024` is in February.
        column_names: A name for each column of a CSV or Excel file, in place of any header; or
            for each item of a tuple.
        header: Whether the table's first row holds names. Without, they are `column0`, ...
        skip_rows: The number of lines above the table.
        skip_footer: The number of rows to leave out at the end of each file.
        strip: Whether to remove spaces around text cells. By default only names, numbers,
            dates and client ids lose theirs.
        delimiter: What separates cells; `" "` is any run of spaces.
        quote: What encloses cells, `'"'` by default, or `""` if nothing does.
        escape: What guards a quote inside a cell, or `""` if such quotes are doubled.
        encoding: That of a text file; UTF-8 by default. It is never guessed.
        sheet: The name or position of a workbook's sheet, if several hold values.
        format: `"csv"`, `"json"`, `"parquet"`, `"arrow"`, `"excel"` or `"npz"`.
        storage_options: Where `source` has URLs, which are downloaded for as long as the import
            takes, arguments of their fsspec filesystem, such as credentials.

    Raises:
        InputError: If the table is missing, damaged or ambiguous, lacks a column, has a row
            without an id, or holds values that no dtype keeps exactly; or if a folder or glob
            holds several splits, such as `train.csv` and `test.csv`. Nothing is written.
        StoreError: If the store cannot be written at `path`.
    """
    if (client_column is None) == (partitioner is None):
        raise InputError(
            "Pass exactly one of client_column=, the column that holds each row's client, and "
            "partitioner=, such as partition.IID(10)."
        )
    if not isinstance(client_column, str | int | None):
        raise InputError(
            f"client_column must be one column's name, not {client_column!r}. To make clients by "
            "a partitioner or a function, pass it as partitioner=."
        )
    if arguments.flag("drop_missing_ids", drop_missing_ids) and client_column is None:
        raise InputError("drop_missing_ids= goes with client_column=. Remove it.")
    if (facts := _attribute_names(client_attributes)) and client_column is None:
        raise InputError(
            "client_attributes= goes with client_column=. To describe the clients that a "
            "partitioner makes, use with_attributes."
        )
    source, known = source if isinstance(source, DescribedTable) else (source, {})
    target = store.Target(path, overwrite, memory_limit)
    splitter = None if partitioner is None else partition.as_partitioner(partitioner)
    named = [str(client_column)] if splitter is None else list(splitter.columns)
    features = feature_names(columns)
    options = Options(
        column_names=column_names,
        dtypes=dtypes,
        float_dtype=float_dtype,
        format=format,
        delimiter=delimiter,
        quote=quote,
        escape=escape,
        encoding=encoding,
        header=header,
        skip_rows=skip_rows,
        skip_footer=skip_footer,
        strip=strip,
        decimal=decimal,
        day_first=day_first,
        missing=missing,
        sheet=sheet,
        expected=named + (features or []) + facts,
        memory=target.memory,
    )

    def by_column(element: Any, aside: Any, rows: Iterator[ScannedRows]) -> ArrowClientData:
        keys = Keys(named[0], options)
        keyed = ((keys.of(own.chunk), own) for own in rows)
        written = attributes.write(element, aside, keyed, target, check_ids=keys.check_spellings)
        return ArrowClientData(written)

    def by_partitioner(element: Any, aside: Any, rows: Iterator[ScannedRows]) -> ArrowClientData:
        outside: Any = {name: (feature, []) for name, feature in aside.items()}

        def batches() -> Iterator[pa.RecordBatch]:
            for _, batch, unkept in rows:
                for name, array in unkept.items():
                    outside[name][1].append(array)
                yield batch

        return ArrowClientData(partitioned.write(element, batches(), splitter, target, outside))

    with with_local_paths(source, storage_options) as local:
        options = with_shared_classes(
            options, local, lambda own, keep: readers.of_table(own, options)(keep)
        )
        options = options.with_classes(splitter.class_names if splitter else {})
        reader = readers.of_table(local, options)
        reader = without_missing(reader, named[0]) if drop_missing_ids else reader
        given = _given(options) | {"client_column": client_column, "columns": features}
        given |= {"drop_missing_ids": drop_missing_ids or None, "client_attributes": facts or None}
        given |= {"packed": readers.is_packed(local) or None}
        target.origin.update(origins.started("table", local, given | known) | known)
        reader = with_images(reader, options)
        if splitter is None:
            return Scan(reader, options, features, named[0], attributes=facts).run(by_column)
        return Scan(reader, options, features, aside=named).run(by_partitioner)


def from_table_per_client(
    source: Any,
    column_names: Sequence[str] | None = None,
    *,
    columns: Sequence[str] | None = None,
    client_attributes: Sequence[str] | None = None,
    path: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **reading: Any,
) -> ArrowClientData:
    """Makes a client of each table, with one schema over all of them.

    Columns are matched by name, and each has the type that fits its values in every table. One
    with no rows is an empty client.

    Args:
        source: A folder, a glob, a list of files, or a dict from each id to anything that
            `from_table` takes. Without a dict, an id is the file's path from the folder that holds
            them all, without its suffix; or its folder's, if all files have the same name. In a
            folder that holds only subfolders, each subfolder is a client. Hidden files, README
            and the like are skipped.
        column_names: A name for each column, in place of any header; or for each item of a tuple.
        columns: The features, in order. By default, every column but the attributes.
        client_attributes: As in `from_table`.
        path: As in `from_table`.
        overwrite: As in `from_table`.
        memory_limit: As in `from_table`.
        storage_options: As in `from_table`.
        **reading: The arguments of `from_table` from `dtypes` on.

    Raises:
        InputError: As `from_table` does, or if the tables have different columns.
    """
    if not (paths.is_path(source) or isinstance(source, Mapping | Sequence | Iterator)):
        raise TypeError(
            f"source must be a folder, a glob, a list of files or a dict from id to table, not "
            f"{type(source).__name__}."
        )
    if unknown := reading.keys() - (Options.__dataclass_fields__.keys() - _NOT_ARGUMENTS):
        raise TypeError(f"from_table_per_client() takes no argument {min(unknown)!r}.")
    target, features = store.Target(path, overwrite, memory_limit), feature_names(columns)
    facts = _attribute_names(client_attributes)
    options = Options(
        column_names, **reading, expected=(features or []) + facts, memory=target.memory
    )

    def ids(chunk: Chunk) -> pa.Array:
        own = pa.array([owners[span.source] for span in chunk.spans], pa.large_string())
        return own.take(np.repeat(np.arange(len(own)), [span.size for span in chunk.spans]))

    def write(element: Any, aside: Any, rows: Iterator[ScannedRows]) -> ArrowClientData:
        keyed = ((ids(own.chunk), own) for own in rows)
        return ArrowClientData(attributes.write(element, aside, keyed, target, clients))

    with with_local_paths(source, storage_options, by_client=True) as local:
        options = with_shared_classes(
            options, local, lambda own, keep: readers.of_clients(own, options)[1](keep)
        )
        given = _given(options) | {"columns": features, "client_attributes": facts or None}
        target.origin.update(origins.started("table_per_client", local, given))
        clients, reader, owners = readers.of_clients(local, options)
        return Scan(with_images(reader, options), options, features, attributes=facts).run(write)


def _attribute_names(given: Sequence[str] | None) -> list[str]:
    return [] if given is None else texts("client_attributes", given)


def _given(options: Options) -> dict[str, Any]:
    return {name: value for name, value in vars(options).items() if name not in _NOT_ARGUMENTS}
