"""Hugging Face datasets, read from their Arrow data without decoding it."""

import functools
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tff_clientdata.base.errors import InputError, MissingFileError
from tff_clientdata.ingest import images
from tff_clientdata.ingest.tables import categories
from tff_clientdata.ingest.tables.chunk import Chunk, Keep, Ready, Span
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.pictures import CHANNELS

_SOURCE = "the dataset"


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
    names = dataset.column_names
    kept = list(filter(keep, names))
    rows = max(1, 4 * options.block_bytes * len(dataset.data) // max(dataset.data.nbytes, 1))

    def tables(columns: list[str], size: int) -> Iterator[pa.Table]:
        return dataset.select_columns(columns).with_format("arrow").iter(size)

    pictures = {}
    for name in kept:
        if _is_image(name, dataset.features[name]):
            rows = min(rows, 256)  # The files may be outside the table.
            files = (f for table in tables([name], rows) for f in _files(table[name]))
            channels = CHANNELS[dataset.features[name].mode]
            row_names = _names(name, 0, len(dataset))
            pictures[name] = images.format_of(files, row_names, channels, may_be_masks=True)
    yield Chunk(names, {}, [Span(_SOURCE, 0, 0)])
    start, classes = 0, categories.of_features(dataset.features.to_dict())
    for table in tables(kept, rows):
        columns = {name: table[name].combine_chunks() for name in kept}
        for name, stored in pictures.items():
            row_names = _names(name, start, len(table))
            column = stored.column(_files(table[name]), row_names)
            columns[name] = Ready(stored.feature, column)
        yield Chunk(names, columns, [Span(_SOURCE, start, len(table))], classes=classes)
        start += len(table)


def _is_image(name: str, feature: Any) -> bool:
    if not _is_media(feature):
        return False
    if type(feature).__name__ == "Image" and feature.mode in CHANNELS:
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


def _names(name: str, start: int, count: int) -> Iterator[str]:
    return map(functools.partial("{!r} at index {}".format, name), range(start, start + count))


def _files(column: pa.ChunkedArray) -> Iterator[Any]:
    for image in column.to_pylist():
        if image is None or image["bytes"] is not None:
            yield image and image["bytes"]
        elif os.path.isfile(image["path"] or ""):
            with open(image["path"], "rb") as file:
                yield file.read()
        else:
            raise MissingFileError(f"The dataset's image {image['path']} is not a local file.")
