"""Columns of images: those that the source declares, and those with the dtype `"image"`."""

import dataclasses
import functools
import io
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tff_clientdata.base.errors import InputError, MissingFileError
from tff_clientdata.ingest import images
from tff_clientdata.ingest.tables import columns
from tff_clientdata.ingest.tables.chunk import BINARY, CELLS, Chunk, Keep, Reader, Ready
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.store import Feature

_PATHS_AT_ONCE = 128  # A row of a few bytes may name a file of megabytes.


def with_images(reader: Reader, options: Options) -> Reader:
    """Returns a reader that makes features of the columns of images.

    A feature's shape must fit all of its images, so each such column is first read on its own.
    """

    def chunks_of(keep: Keep) -> Iterator[Chunk]:
        """Yields the table with a `tf.data.Dataset`'s strings as plain columns of files."""
        for chunk in reader(keep):
            found = {name: chunk.columns.get(name) for name in options.image_columns}
            files = {
                name: own.array
                for name, own in found.items()
                if isinstance(own, Ready) and own.feature == Feature("string")
            }
            yield dataclasses.replace(chunk, columns=chunk.columns | files) if files else chunk

    def unread(chunk: Chunk) -> dict[str, int | None]:
        """Returns a chunk's columns of images, with their channels if those are declared."""
        named = dict.fromkeys(options.image_columns) | chunk.images if len(chunk) else {}
        return {n: own for n, own in named.items() if isinstance(chunk.columns.get(n), pa.Array)}

    @functools.cache
    def format_of(name: str, channels: int | None) -> images.ImageFormat:
        chunks = (c for c in chunks_of(name.__eq__) if (name, channels) in unread(c).items())
        files = (file for chunk in chunks for file in _files(chunk, name))
        return images.format_of(files, channels, may_be_masks=True)

    def converted(chunk: Chunk) -> Chunk:
        ready = {}
        for name, channels in unread(chunk).items():
            stored = format_of(name, channels)
            ready[name] = Ready(stored.feature, stored.column(_files(chunk, name)))
        return dataclasses.replace(chunk, columns=chunk.columns | ready) if ready else chunk

    def read(keep: Keep) -> Iterator[Chunk]:
        for chunk in chunks_of(keep):
            has_paths = any(chunk.columns[name].type not in BINARY for name in unread(chunk))
            yield from map(converted, chunk.pieces(_PATHS_AT_ONCE) if has_paths else [chunk])

    return read


def as_file(value: Any) -> Any:
    """Returns a Pillow image as a file's bytes, and any other value as it is."""
    if not hasattr(value, "getbands"):
        return value
    value.save(file := io.BytesIO(), "TIFF" if value.mode == "CMYK" else "PNG", compress_level=1)
    return file.getvalue()


def _files(chunk: Chunk, name: str) -> Iterator[images.ImageFile]:
    """Yields the image of each row, which holds a file's bytes or its path."""
    column = columns.decoded(chunk.columns[name])
    values = (column.storage if column.type == CELLS else column).to_pylist()
    places = ((source, start + at) for source, start, size in chunk.spans for at in range(size))
    for value, (source, row) in zip(values, places, strict=True):
        label = f"The image {name!r} in row {row + 1} of {source}"
        if isinstance(value, dict):  # As Hugging Face holds an image.
            value = value.get("bytes") or value.get("path")
        if isinstance(value, bytes):
            yield value, label
        elif isinstance(value, str) and value.strip():
            path = _found(value, os.path.dirname(source) if os.path.isfile(source) else "", label)
            yield images.read_file(path)[0], f"{label} ({path})"
        elif isinstance(value, str | None):
            raise InputError(f"{label} is missing; give the row an image, or remove it.")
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
