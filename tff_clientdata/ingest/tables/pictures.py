"""Columns of images as Hugging Face holds them: a struct of each file's bytes and its path."""

import json
from collections.abc import Iterator

import pyarrow as pa

from tff_clientdata.ingest.tables.chunk import Chunk
from tff_clientdata.ingest.tables.options import Options

CHANNELS = {None: None, "L": 1, "RGB": 3, "RGBA": 4}
"""The modes that are read, with their channels. Without a mode, the images tell."""


def declared(schema: pa.Schema, options: Options) -> dict[str, int | None]:
    """Returns the columns that a file's metadata calls images, with their channels.

    One stays a struct if the caller names a field of it, as in `image/bytes`.
    """
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: CHANNELS[feature.get("mode")]
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "Image"
            if feature.get("decode", True) and feature.get("mode") in CHANNELS
            if name in schema.names and pa.types.is_binary(_bytes_type(schema.field(name).type))
            if not any(used.startswith(f"{name}/") for used in options.expected)
        }
    except (TypeError, LookupError, ValueError, AttributeError):  # No such metadata.
        return {}


def _bytes_type(kind: pa.DataType) -> pa.DataType:
    inner = kind.field("bytes").type if pa.types.is_struct(kind) else pa.null()
    return pa.binary() if pa.types.is_large_binary(inner) else inner


def files(chunk: Chunk, name: str) -> list[bytes]:
    """Returns a chunk's images. A path is never followed, since the file may be anyone's."""
    column = chunk.columns[name]
    return column.flatten()[column.type.get_field_index("bytes")].to_pylist()


def labels(chunk: Chunk, name: str) -> Iterator[str]:
    """Yields what to call each of a chunk's images in a message."""
    for source, start, size in chunk.spans:
        for row in range(start + 1, start + size + 1):
            yield f"The image {name!r} in row {row} of {source}"
