"""One table from one or many files, of any of the formats."""

import concurrent.futures
import dataclasses
import importlib
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator

import pyarrow as pa

from tff_clientdata.errors import InputError, MissingFileError
from tff_clientdata.ingest.tables.chunk import CELLS, Chunk, Keep
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.paths import Files
from tff_clientdata.ingest.tables.streams import File

_MODULES = {"csv": "delimited", "json": "json_lines", "arrow": "ipc"}
_DAMAGE = (pa.ArrowException, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def read(files: Files, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields the rows of the files in order. Columns are matched by name."""
    chunks = _gathered(_alike(files, options, keep), options.block_bytes)
    chunk = next(chunks, None)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:  # Parses while the caller converts.
        while chunk is not None:
            following = thread.submit(next, chunks, None)
            yield chunk
            chunk = following.result()


def _alike(files: Files, options: Options, keep: Keep) -> Iterator[Chunk]:
    first = None
    for path, constants in files:
        for number, chunk in enumerate(_read_one(path, options, keep)):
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
        yield from reader.read(file, options, keep)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {options.encoding or 'UTF-8'} text ({error}). Pass its encoding=, such "
            "as 'cp1252' for a file from Excel on Western Windows, or save it as UTF-8."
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


def _gathered(chunks: Iterable[Chunk], budget: int) -> Iterator[Chunk]:
    """Joins small chunks, so that a folder of small files costs little more than one file."""
    held: list[Chunk] = []
    held_form, size = None, 0
    for chunk in chunks:
        types = [(name, column.type) for name, column in chunk.columns.items()]
        form = list(chunk.names), types, chunk.is_open, chunk.semicolons
        own = sum(column.get_total_buffer_size() + 256 for column in chunk.columns.values())
        if held and (form != held_form or size + own > budget):
            yield _joined(held)
            held, size = [], 0
        held.append(chunk)
        held_form, size = form, size + own
    if held:
        yield _joined(held)


def _joined(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    columns = {n: pa.concat_arrays([c.columns[n] for c in chunks]) for n in chunks[0].columns}
    spans = [span for chunk in chunks for span in chunk.spans]
    return dataclasses.replace(chunks[0], columns=columns, spans=spans)
