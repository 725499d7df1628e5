"""Which reader a table needs, told from its type without importing its library."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tfdata
from tff_clientdata.ingest.tables import (
    arrays,
    files,
    frames,
    hugging_face,
    indexed,
    json_text,
    paths,
)
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, Reader
from tff_clientdata.ingest.tables.options import Options


def of_table(source: Any, options: Options) -> Reader:
    """Returns the reader of anything that `from_table` takes."""
    source = _listed(source)
    if _is_files(source):
        return functools.partial(files.read, paths.expand(source), options)
    options.refuse_file_arguments()
    return _in_memory(source, options)


def of_clients(source: Any, options: Options) -> tuple[list[str], Reader, dict[str, str]]:
    """Returns the ids of `from_table_per_client`, its reader, and the id of each span's source."""
    tables = {}
    if isinstance(source, Mapping):
        given = {client_id: _listed(table) for client_id, table in paths.by_id(source).items()}
        tables = {i: table for i, table in given.items() if not (_is_files(table) and table)}
        clients = {i: paths.expand(own) for i, own in given.items() if i not in tables}
    else:
        clients = paths.by_client(source)
    owners = {file: client_id for client_id, own in clients.items() for file, _ in own}
    readers: dict[str, Reader] = {}
    if clients or not tables:
        every_file = paths.distinct([file for own in clients.values() for file in own])
        readers[every_file[0][0]] = functools.partial(files.read, every_file, options)
    else:
        options.refuse_file_arguments()
    for client_id, table in tables.items():
        owners[name := f"the table of the client {client_id!r}"] = client_id
        readers[name] = functools.partial(_renamed, name, _in_memory(table, options))

    def read(keep: Keep) -> Iterator[Chunk]:
        parts: Iterator[files.Part] = ((name, {}, reader(keep)) for name, reader in readers.items())
        return files.gathered(files.alike(parts, keep), options.block_bytes)

    return [*clients, *tables], read if tables else readers.popitem()[1], owners


def _renamed(name: str, reader: Reader, keep: Keep) -> Iterator[Chunk]:
    try:
        for chunk in reader(keep):
            yield dataclasses.replace(chunk, spans=[s._replace(source=name) for s in chunk.spans])
    except InputError as error:
        raise type(error)(f"In {name}: {error}") from error


def _listed(source: Any) -> Any:
    """Returns an iterator, such as `Path.glob`'s, as a list: a table may be read twice."""
    if isinstance(source, Iterator) and not hasattr(source, "__arrow_c_stream__"):
        source = list(source)
        return sorted(source) if _is_files(source) else source
    return source


def _is_files(source: Any) -> bool:
    is_list = isinstance(source, list | tuple)
    return paths.is_path(source) or (is_list and all(map(paths.is_path, source)))


def _is(source: Any, module: str, *classes: str) -> bool:
    """Checks a type without importing its library: a value of that type has imported it."""
    library = sys.modules.get(module)
    return any(isinstance(source, getattr(library, name, ())) for name in classes)


def _is_dataset(source: Any) -> bool:
    tensorflow = sys.modules.get("tensorflow")
    return tensorflow is not None and isinstance(source, tensorflow.data.Dataset)


def is_packed(source: Any) -> bool:
    """Tells whether a source is a `tf.data.Dataset` whose examples are packed rows."""
    return _is_dataset(source) and tfdata.is_packed(source)


def _in_memory(source: Any, options: Options) -> Reader:
    if reader := _with_names(source, options):
        if options.column_names is not None:
            raise InputError("column_names= is for files and tuples, not for a table with names.")
        return reader
    if isinstance(source, tuple):
        return functools.partial(arrays.read, indexed.named(source, options.column_names), options)
    if indexed.is_indexed(source):
        return functools.partial(indexed.read, source, options)
    raise TypeError(
        "source must be a path, a list of paths, a data frame, an Arrow table, a Hugging Face, "
        "tf.data or map-style dataset, a dict of arrays, or a list of dicts or tuples, not "
        f"{type(source).__name__}."
    )


def _with_names(source: Any, options: Options) -> Reader | None:
    """Returns the reader of a table in memory whose columns have names, if this is one."""
    if _is(source, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise InputError(f"source has the splits {list(source)}. Pass one, as source['train'].")

    def typed(reader: Callable[..., Iterator[Chunk]], *given: Any) -> Reader:
        """Adds the dtype `"json"` to a reader whose columns have types of their own."""
        return lambda keep: json_text.in_chunks(reader(*given, keep), options)

    if _is(source, "datasets", "Dataset", "IterableDataset"):
        return typed(hugging_face.read, source, options)
    if _is(source, "pandas", "DataFrame"):
        return functools.partial(frames.read_pandas, source, options)
    if _is_dataset(source):
        return typed(_read_dataset, source)
    if _is(source, "polars", "LazyFrame"):
        source = source.collect()
    if _is(source, "polars", "DataFrame"):
        return typed(frames.read_polars, source)
    if hasattr(source, "__arrow_c_stream__") and len(getattr(source, "shape", (0, 0))) == 2:
        return typed(frames.read_arrow, pa.table(source))
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    if isinstance(source, Mapping):
        return functools.partial(arrays.read, source, options)
    if isinstance(source, list) and source and all(isinstance(row, Mapping) for row in source):
        return functools.partial(arrays.read_records, source, options)
    return None


def _read_dataset(dataset: Any, keep: Keep) -> Iterator[Chunk]:
    element = tfdata.element_of(dataset.element_spec)
    if tfdata.is_batched(dataset):
        raise InputError(
            "The dataset is batched, so each batch would be one example. Pass dataset.unbatch(); "
            "or, to make examples of packed rows, batch it with drop_remainder=True."
        )
    return arrays.read_examples(element, tfdata.to_chunks(dataset, element), keep)
