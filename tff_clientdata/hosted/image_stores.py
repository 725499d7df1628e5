"""From a dataset's list of images, and their files, to its stores in the cache."""

from __future__ import annotations

import collections
import csv
import io
import pathlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from absl import logging

from tff_clientdata import store
from tff_clientdata.base import arguments
from tff_clientdata.base.errors import DownloadError, InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.base import ArrowClientData, ClientData
from tff_clientdata.clientdata.in_memory import TestClientData
from tff_clientdata.files import staging
from tff_clientdata.hosted import download
from tff_clientdata.ingest import images

_BATCH_IMAGES = 128
_TEST_CLIENT = "test"
_CLASSIFIED = collections.OrderedDict(
    [
        ("image/decoded", store.Feature("uint8", (None, None, 3), "image")),
        ("class", store.Feature("int64", (1,))),
    ]
)


class Listed(NamedTuple):
    """One example: its client, its image, and what it has beside that."""

    client_id: str
    image_id: str
    labels: Any


class Listing(NamedTuple):
    """The examples of one split.

    Attributes:
        element: What an example holds. The image comes first.
        rows: The examples, in the order that their clients hold them.
        encode: From the `labels` of some rows to an array for each of the other features.
        origin: What the store records.
    """

    element: collections.OrderedDict[str, store.Feature]
    rows: list[Listed]
    encode: Callable[[list[Any]], list[np.ndarray]]
    origin: dict[str, Any]


def write(
    listings: Mapping[pathlib.Path, Listing], files: Mapping[str, str], allow_missing: bool
) -> None:
    """Writes the store of each listing, at its path.

    Raises:
        DownloadError: If an image has no file, or one that cannot be read, unless `allow_missing`.
    """
    listed = [row.image_id for listing in listings.values() for row in listing.rows]
    if not allow_missing:
        _refuse_missing([image_id for image_id in listed if image_id not in files], len(listed))
    for path, listing in listings.items():
        _write(path, listing, files, allow_missing)


def _refuse_missing(image_ids: Collection[str], total: int) -> None:
    if image_ids:
        raise DownloadError(
            f"{len(image_ids):,} of the {total:,} listed images are missing or cannot be read, "
            f"such as {min(image_ids)!r}, so results would not compare with published ones. Pass "
            "allow_missing=True to go on without them; nothing is downloaded again."
        )


def _write(
    path: pathlib.Path, listing: Listing, files: Mapping[str, str], allow_missing: bool
) -> None:
    element, clients, missing = listing.element, collections.defaultdict(list), []
    for row in listing.rows:
        clients[row.client_id].append(row)
    picture, *others = element.values()
    image_format = images.ImageFormat(picture, masks=False)

    def readable(rows: list[Listed]) -> Iterator[tuple[list[Listed], pa.Array]]:
        """Yields the rows that have a sound image, with their column, and counts the others."""
        try:
            column = image_format.column(images.read_file(files[row.image_id]) for row in rows)
        except (KeyError, InputError):
            if len(rows) == 1:
                missing.append(rows[0].image_id)
            else:
                yield from (found for row in rows for found in readable([row]))
        else:
            yield rows, column

    def batch_of(rows: list[Listed], column: pa.Array) -> pa.RecordBatch:
        arrays = listing.encode([row.labels for row in rows])
        return pa.record_batch([column, *map(store.to_column, others, arrays)], schema=schema)

    schema, ids = store.feature.schema(element), sorted(clients)
    target = store.Target(path, overwrite=True, origin=dict(listing.origin))
    with store.Writer(element, target) as writer:
        for own in (clients[client_id] for client_id in ids):
            parts = (own[at : at + _BATCH_IMAGES] for at in range(0, len(own), _BATCH_IMAGES))
            batches = (batch_of(*found) for part in parts for found in readable(part))
            first = next(batches, None) or pa.RecordBatch.from_pylist([], schema)
            writer.append(first, [len(first)])
            for batch in batches:
                writer.append(batch, [len(batch)], continued=True)
        if not allow_missing:
            _refuse_missing(missing, len(listing.rows))
        target.origin["missing_images"] = len(missing)
        writer.commit(ids)


def opened(path: pathlib.Path, allow_missing: bool) -> ArrowClientData:
    """Opens a store that `write` made, saying so if it lacks images."""
    data = ArrowClientData(path)
    if count := data.origin["missing_images"]:
        if not allow_missing:
            raise DownloadError(
                f"{path} lacks {count:,} of its listed images. Pass allow_missing=True to use it, "
                "or remove it to make it again."
            )
        logging.warning("%s lacks %d of its listed images.", path, count)
    return data


def csv_rows(content: bytes) -> list[dict[str, str]]:
    """Returns the rows of a CSV file, each by the names in its header."""
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def classified(rows: Iterable[Mapping[str, str]], client_column: str | None) -> list[Listed]:
    """Returns CSV rows of `image_id` and `class`. Without a client column, they are one client."""
    return [
        Listed(row[client_column] if client_column else _TEST_CLIENT, row["image_id"], row["class"])
        for row in rows
    ]


def load_classified(
    folder: pathlib.Path,
    variant: str,
    find: Callable[[], tuple[list[Listed], list[Listed], Mapping[str, str]]],
    allow_missing: bool,
) -> tuple[ClientData, tf.data.Dataset]:
    """Returns the training clients and the test set of photos with classes, making them once.

    Args:
        folder: The dataset's folder in the cache, which has its name.
        variant: Which of its variants this is.
        find: Returns the training rows, the test rows, and the file of each image.
        allow_missing: Whether to go on without the images that are missing.
    """
    arguments.flag("allow_missing", allow_missing)
    paths = {split: folder / f"{variant}_{split}.clients" for split in ("train", "test")}

    def listing(split: str, rows: list[Listed]) -> Listing:
        origin = {"hosted": folder.name, "variant": variant, "split": split}
        return Listing(_CLASSIFIED, rows, lambda own: [np.array(own, np.int64)[:, None]], origin)

    if not all(map(download.opens, paths.values())):
        with download.writing_in(folder), staging.workspace(str(folder / variant), True):
            if not all(map(download.opens, paths.values())):
                train_rows, test_rows, files = find()
                both = {"train": train_rows, "test": test_rows}.items()
                write({paths[s]: listing(s, rows) for s, rows in both}, files, allow_missing)
    train, test = (opened(path, allow_missing) for path in paths.values())
    return train, test.create_tf_dataset_for_client(_TEST_CLIENT)


def gradients(count: int, height: int, width: int) -> np.ndarray:
    """Returns made-up colour images, each unlike the others and unlike its mirror image."""
    number, row, column, channel = np.ogrid[:count, :height, :width, :3]
    return (((number + 1) * row + (channel + 1) * column) % 256).astype(np.uint8)


def synthetic_classified(height: int, width: int) -> ClientData:
    """Returns the client `synthetic`, with three images of the classes 0, 1 and 2."""
    arrays = gradients(3, height, width), np.arange(3, dtype=np.int64)[:, None]
    client = collections.OrderedDict(zip(_CLASSIFIED, arrays, strict=True))
    return TestClientData({"synthetic": client})
