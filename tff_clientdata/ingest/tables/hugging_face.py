"""Hugging Face datasets, and the metadata in which their files declare images and classes."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables.chunk import BINARY, Chunk, Classes, Keep, from_batches
from tff_clientdata.ingest.tables.options import Options

_SOURCE = "the dataset"
# The modes of images that are read, with their channels. Without a mode, the images tell.
_CHANNELS = {None: None, "L": 1, "RGB": 3, "RGBA": 4}
_NO_METADATA = (TypeError, LookupError, ValueError, AttributeError, RecursionError)


def read(dataset: Any, options: Options, keep: Keep) -> Iterator[Chunk]:
    """Yields the rows in the dataset's own order, after any `shuffle`, `select` or `filter`."""
    if not hasattr(dataset, "num_rows"):
        raise InputError(
            "A streamed dataset may differ each time it is read. Load it without streaming, or "
            "pass datasets.Dataset.from_list(list(dataset))."
        )
    if dataset.format["type"] == "custom":
        raise InputError(
            "The dataset has a transform, which would be lost. Apply it with map, or remove it "
            "with with_format(None)."
        )
    names, features = dataset.column_names, dataset.features
    kept = list(filter(keep, names))
    images = {n: _CHANNELS[features[n].mode] for n in kept if _is_image(n, features[n])}
    rows = max(1, 4 * options.block_bytes * len(dataset.data) // max(dataset.data.nbytes, 1))
    tables = dataset.select_columns(kept).with_format("arrow").iter(rows)
    batches = (batch for table in tables for batch in table.combine_chunks().to_batches())
    classes = _classes(features.to_dict())
    yield from from_batches(_SOURCE, names, batches, keep, images=images, classes=classes)


def as_declared(chunks: Iterable[Chunk], schema: pa.Schema, options: Options) -> Iterator[Chunk]:
    """Yields a file's chunks with the images and the classes that its metadata declares."""
    images, classes = _declared_images(schema, options), declared_classes(schema)
    for chunk in chunks:
        # Only an image's bytes are kept. Its path is never followed: the file may be anyone's.
        kept = images.keys() & chunk.columns.keys()
        columns = chunk.columns | {n: pc.struct_field(chunk.columns[n], "bytes") for n in kept}
        yield dataclasses.replace(chunk, columns=columns, images=images, classes=classes)


def declared_classes(schema: pa.Schema) -> Classes:
    """Returns the classes of the columns that a table's metadata calls `ClassLabel`."""
    try:
        return _classes(_features(schema))
    except _NO_METADATA:
        return {}


def _declared_images(schema: pa.Schema, options: Options) -> dict[str, int | None]:
    """Returns the columns that a table's metadata calls `Image`, with their channels.

    One stays a struct if the caller names a field of it, as in `image/bytes`.
    """
    try:
        return {
            name: _CHANNELS[feature.get("mode")]
            for name, feature in _features(schema).items()
            if isinstance(feature, dict) and feature.get("_type") == "Image"
            if feature.get("decode", True) and feature.get("mode") in _CHANNELS
            if name in schema.names and pa.types.is_struct(kind := schema.field(name).type)
            if kind.field("bytes").type in BINARY
            if not any(used.startswith(f"{name}/") for used in options.expected)
        }
    except _NO_METADATA:
        return {}


def _features(schema: pa.Schema) -> Any:
    return json.loads(schema.metadata[b"huggingface"])["info"]["features"]


def _classes(features: Any) -> Classes:
    """Returns the classes in a Hugging Face dataset's features, given as plain data."""

    def walk(node: Any, path: nested.Path) -> Iterator[tuple[str, tuple[str, ...]]]:
        if isinstance(node, list):
            yield from walk(node[0], path)
        elif isinstance(node, dict) and not isinstance(node.get("_type"), str):
            for key, child in node.items():
                yield from walk(child, (*path, key))
        elif node["_type"] == "ClassLabel":
            yield nested.path_name(path), tuple(map(str, node["names"]))
        elif "feature" in node:
            yield from walk(node["feature"], path)

    return dict(walk(features, ()))


def _is_image(name: str, feature: Any) -> bool:
    if not _is_media(feature):
        return False
    if type(feature).__name__ == "Image" and feature.mode in _CHANNELS:
        return True
    raise InputError(
        f"The column {name!r} is {feature}; of encoded files, only one grey, RGB or RGBA Image a "
        "row is read. Map it to arrays, cast it with decode=False to keep its bytes and paths, or "
        "leave it out with columns=."
    )


def _is_media(feature: Any) -> bool:
    if isinstance(feature, dict):
        return any(map(_is_media, feature.values()))
    if hasattr(feature, "feature"):
        return _is_media(feature.feature)
    return hasattr(feature, "decode_example") and feature.decode
