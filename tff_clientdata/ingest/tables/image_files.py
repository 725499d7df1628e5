"""The dtype `"image"`: a column that names image files, or that holds their bytes."""

import dataclasses
import io
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from tff_clientdata.base.errors import InputError, MissingFileError
from tff_clientdata.ingest import images
from tff_clientdata.ingest.tables import columns, pictures
from tff_clientdata.ingest.tables.chunk import CELLS, Chunk, Keep, Ready
from tff_clientdata.ingest.tables.options import Options

_Reader = Callable[[Keep], Iterator[Chunk]]
_ROWS = 128  # A row of a few bytes may name a file of megabytes.


def with_images(reader: _Reader, options: Options) -> _Reader:
    """Returns a reader whose columns of that dtype are features. Their shapes take a pass."""
    formats: dict[str, images.ImageFormat] = {}

    def format_of(name: str, keep: Keep) -> images.ImageFormat:
        if name not in formats:
            files, labels = itertools.tee(p for c in reader(keep) for p in _labelled(c, name))
            formats[name] = images.format_of(
                (p[0] for p in files), (p[1] for p in labels), None, may_be_masks=True
            )
        return formats[name]

    def converted(chunk: Chunk, name: str, keep: Keep) -> Ready:
        stored = format_of(name, keep)
        return Ready(stored.feature, stored.column(*zip(*_labelled(chunk, name), strict=True)))

    def read(keep: Keep) -> Iterator[Chunk]:
        for whole in reader(keep):
            names = [name for name in options.image_columns if _is_unread(whole, name)]
            for chunk in whole.pieces(_ROWS) if names and len(whole) else [whole]:
                own = {name: converted(chunk, name, keep) for name in names if len(chunk)}
                yield dataclasses.replace(chunk, columns=chunk.columns | own)

    return read if options.image_columns else reader


def as_file(value: Any) -> Any:
    """Returns a Pillow image as a file's bytes, and any other value as it is."""
    if not hasattr(value, "getbands"):
        return value
    value.save(file := io.BytesIO(), "TIFF" if value.mode == "CMYK" else "PNG", compress_level=1)
    return file.getvalue()


def _is_unread(chunk: Chunk, name: str) -> bool:
    return isinstance(chunk.columns.get(name), pa.Array)


def _labelled(chunk: Chunk, name: str) -> Iterator[tuple[Any, str]]:
    """Yields each row's file, or `None` if it has none, and what to call it in a message."""
    if not _is_unread(chunk, name):
        return
    column = columns.decoded(chunk.columns[name])
    column = column.storage if column.type == CELLS else column
    sources = (span.source for span in chunk.spans for _ in range(span.size))
    rows = zip(column.to_pylist(), pictures.labels(chunk, name), sources, strict=True)
    for value, label, source in rows:
        if isinstance(value, dict):  # As Hugging Face holds an image.
            value = value.get("bytes") or value.get("path")
        if isinstance(value, str) and value.strip():
            path = _found(value, os.path.dirname(source) if os.path.isfile(source) else "", label)
            with open(path, "rb") as file:
                yield file.read(), f"{label} ({path})"
        elif isinstance(value, bytes | str | None):
            yield value if isinstance(value, bytes) else None, label
        else:
            raise InputError(f"{label} must be a file's path or its bytes, not {value!r:.80}.")


def _found(name: str, folder: str, label: str) -> str:
    """Returns the path of a file, whose name may have been typed, or saved on Windows."""
    for spelling in name, name.strip().replace("\\", "/"):
        if os.path.isfile(path := os.path.join(folder, spelling)):
            return path
    raise MissingFileError(
        f"{label} is {name!r}, but there is no file at {os.path.abspath(path)}. A relative path "
        "starts from the table's folder or, for a table in memory, from the working folder."
    )
