"""One table from one or many files, of any of the formats."""

import concurrent.futures
import dataclasses
import importlib
import lzma
import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from tff_clientdata.base.errors import InputError, MissingFileError
from tff_clientdata.base.spans import batched
from tff_clientdata.ingest.tables import json_text, small_files
from tff_clientdata.ingest.tables.chunk import CELLS, Chunk, Keep
from tff_clientdata.ingest.tables.options import Options, folded
from tff_clientdata.ingest.tables.paths import Files
from tff_clientdata.ingest.tables.streams import File

_MODULES = {"csv": "delimited", "json": "json_lines", "arrow": "ipc"}
_ARROW_FORMATS = ("arrow", "parquet")  # The other readers apply the dtype "json" themselves.
_DAMAGE = (pa.ArrowException, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)

Part = tuple[str, dict[str, str | None], Iterable[Chunk]]
"""One of several tables: its name, the values of columns that its folders give, and its rows."""


def read(files: Files, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields the rows of the files in order. Columns are matched by name."""
    chunks = gathered(alike(_parts(files, options, keep), keep), options.block_bytes)
    chunk = next(chunks, None)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:  # Parses while the caller converts.
        while chunk is not None:
            following = thread.submit(next, chunks, None)
            yield chunk
            chunk = following.result()


def _parts(files: Files, options: Options, keep: Keep) -> Iterator[Part]:
    """Yields the chunks of each file, or of a run of small ones under the first one's path."""
    used = [*options.expected, *(options.dtypes or ())]
    wanted = {folded(name): name for name in used}

    def may_keep(name: str) -> bool:
        return keep(name) or keep(wanted.get(folded(name), name))

    for run in small_files.runs(files, options.block_bytes):
        joined = small_files.read(run, options, may_keep)
        for path in run.paths if joined is None else run.paths[:1]:
            chunks = _read_one(path, options, may_keep) if joined is None else [joined]
            yield path, run.constants, (_respelled(chunk, used) for chunk in chunks)


def _respelled(chunk: Chunk, used: list[str]) -> Chunk:
    """Gives a column the name that the caller used, where only that column fits the name."""
    spellings = {}
    for name in set(used).difference(chunk.names):
        fitting = [own for own in chunk.names if folded(own) == folded(name)]
        if len(fitting) == 1 and fitting[0] not in used:
            spellings[fitting[0]] = name
    if not spellings:
        return chunk
    return dataclasses.replace(
        chunk,
        names=[spellings.get(name, name) for name in chunk.names],
        columns={spellings.get(name, name): column for name, column in chunk.columns.items()},
        images={spellings.get(name, name): channels for name, channels in chunk.images.items()},
        classes={spellings.get(name, name): names for name, names in chunk.classes.items()},
    )


def alike(parts: Iterable[Part], keep: Keep) -> Iterator[Chunk]:
    """Yields the rows of several tables, which must have the same columns."""
    first = None
    known: set[str] = set()
    for path, constants, chunks in parts:
        for number, chunk in enumerate(chunks):
            if not number and chunk.names:  # Even JSON files must share at least one key.
                if known and known.isdisjoint(chunk.names):
                    raise InputError(
                        f"{path} has none of the columns of the files before it, but "
                        f"{list(chunk.names[:10])}. Pass a glob or a list of only the table's "
                        "files, or column_names= if they have no header."
                    )
                known.update(chunk.names)
            if added := {k: v for k, v in constants.items() if k not in chunk.names}:
                repeated = {
                    name: CELLS.wrap_array(pa.repeat(pa.scalar(value, pa.string()), len(chunk)))
                    for name, value in added.items()
                    if keep(name)
                }
                names, columns = [*chunk.names, *added], chunk.columns | repeated
                chunk = dataclasses.replace(chunk, names=names, columns=columns)
            if not number and not chunk.is_open:
                own = set(filter(keep, chunk.names))
                first = first or (path, own)
                if own != first[1]:
                    raise InputError(
                        f"The files must have the same columns, but {path} lacks "
                        f"{sorted(first[1] - own)[:10]} and adds {sorted(own - first[1])[:10]} "
                        f"beside {first[0]}. Pass columns= with those that all have, or "
                        "column_names= if they have no header."
                    )
            yield chunk


def _read_one(path: str, options: Options, keep: Keep) -> Iterator[Chunk]:
    try:
        file = File(path)
        name = options.format or file.format(options.encoding)
        reader = importlib.import_module(f"{__package__}.{_MODULES.get(name, name)}")
        chunks = reader.read(file, options, keep)
        yield from json_text.in_chunks(chunks, options) if name in _ARROW_FORMATS else chunks
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {options.encoding or 'UTF-8'} text ({error}). Pass its encoding=, such "
            "as 'cp1252' for Excel's CSV on Western Windows or 'utf-16' for its Unicode Text, or "
            "save it as UTF-8. If it has a binary format, load it with that format's library, and "
            "pass a dict of its arrays."
        ) from error
    except FileNotFoundError as error:
        raise MissingFileError(f"There is no file at {path}.") from error
    except (PermissionError, MemoryError):
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path} cannot be read: {str(error)[:300]}. If it was cut short or damaged, copy it "
            "again; if its format was mistaken, pass format=."
        ) from error


def gathered(chunks: Iterable[Chunk], budget: int) -> Iterator[Chunk]:
    """Joins small chunks, so that a folder of small files costs little more than one file."""
    return map(_joined, batched(chunks, _weight, budget, _form))


def _weight(chunk: Chunk) -> float:
    """Returns about a chunk's bytes, or infinity if it has columns that Arrow cannot join."""
    return sum(
        column.get_total_buffer_size() + 256 if isinstance(column, pa.Array) else math.inf
        for column in chunk.columns.values()
    )


def _form(chunk: Chunk) -> tuple[Any, ...]:
    """Returns all that two chunks must have in common to be joined."""
    types = [(name, getattr(column, "type", None)) for name, column in chunk.columns.items()]
    flags = chunk.is_open, chunk.semicolons, chunk.like is None
    return list(chunk.names), types, flags, chunk.images, chunk.classes


def _joined(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    columns = {n: pa.concat_arrays([c.columns[n] for c in chunks]) for n in chunks[0].columns}
    spans = [span for chunk in chunks for span in chunk.spans]
    return dataclasses.replace(chunks[0], columns=columns, spans=spans)
