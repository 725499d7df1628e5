"""FLAIR: Flickr photos with several labels each, by user."""

from __future__ import annotations

import collections
import json
import os
import pathlib
from typing import Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import DownloadError, MissingFileError, MissingStoreError
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.in_memory import TestClientData
from tff_clientdata.files import staging
from tff_clientdata.hosted import download, image_archives, image_stores
from tff_clientdata.store import Feature

_HOST = "https://docs-assets.developer.apple.com/ml-research/datasets/flair"
_METADATA = download.Archive("labels_and_metadata.json", host=f"{_HOST}/labels")
_METADATA_OF_TFF = "flair_metadata.json"
_NUM_ARCHIVES = 43
_SPLITS = "train", "val", "test"
_SIDE = 256
_IMAGE_BYTES = 15_000 + 4 * (17 + 1628)


def download_data(data_dir: str | os.PathLike[str]) -> None:
    """Fetches the labels and the images, about 6 GB, into a folder. It goes on where it stopped.

    Raises:
        DownloadError: If a file cannot be fetched, or the disk is too small.
    """
    folder = download.cache_root(data_dir)
    rows = _rows(_metadata_in(folder) or download.fetch(_METADATA, folder))
    names = (f"small_images-{number:02d}.tar.gz" for number in range(_NUM_ARCHIVES))
    archives = [download.Archive(name, host=f"{_HOST}/images/small") for name in names]
    ids = {row.image_id for own in rows.values() for row in own}
    image_archives.ImageArchives("FLAIR", dict.fromkeys(archives, 0.14), _IMAGE_BYTES).gather(
        ids, folder
    )


def write_data(
    data_dir: str | os.PathLike[str],
    cache_dir: str | os.PathLike[str],
    *,
    allow_missing: bool = False,
) -> None:
    """Converts what `download_data` fetched, here or in TFF, to the stores that `load_data` opens.

    Args:
        data_dir: The folder given to `download_data`. It is not needed afterwards.
        cache_dir: Where to keep the stores.
        allow_missing: Whether to go on without listed images that are missing or unreadable.

    Raises:
        DownloadError: If the disk is too small, or images are missing.
    """
    arguments.flag("allow_missing", allow_missing)
    source, folder = download.cache_root(data_dir), download.own_folder(cache_dir, "flair")
    if not (metadata := _metadata_in(source)):
        raise MissingFileError(f"{source} has no {_METADATA.name}. Call download_data first.")
    rows = _rows(metadata)
    every = [row for own in rows.values() for row in own]
    names = [sorted({name for row in every for name in row.labels[level]}) for level in (0, 1)]
    columns = [{name: column for column, name in enumerate(own)} for own in names]
    element = collections.OrderedDict(
        image=Feature("uint8", (_SIDE, _SIDE, 3), "image"),
        label=Feature("int32", (len(names[0]),)).with_classes(names[0]),
        fine_grained_label=Feature("int32", (len(names[1]),)).with_classes(names[1]),
    )

    def multi_hot(labels: list[Any]) -> list[np.ndarray]:
        arrays = [np.zeros((len(labels), len(own)), np.int32) for own in names]
        for number, levels in enumerate(labels):
            for array, column_of, own in zip(arrays, columns, levels, strict=True):
                array[number, [column_of[name] for name in own]] = 1
        return arrays

    listings = {
        path: image_stores.Listing(
            element, rows[split], multi_hot, {"hosted": "flair", "split": split}
        )
        for split, path in _paths(folder).items()
    }
    with download.writing_in(folder), staging.workspace(str(folder / "stores"), True) as scratch:
        staging.check_room(scratch, _IMAGE_BYTES * len(every))
        image_stores.write(listings, image_archives.files_under(source), allow_missing)


def load_data(cache_dir: str | os.PathLike[str]) -> tuple[ClientData, ClientData, ClientData]:
    """Returns (train, val, test), which `write_data` has made.

    They have 41,131, 5,141 and 5,142 users, sorted by id, with 345,879, 39,239 and 43,960 images.
    An example is an `OrderedDict` of `image` (uint8, (256, 256, 3)), and the multi-hot int32
    `label` (17,) and `fine_grained_label` (1628,). Their columns are in the sorted order of their
    names, which are in `class_names`. The data is by Song, Granqvist and Talwar (2022),
    and its annotations are under CC BY-NC 4.0.

    Args:
        cache_dir: The folder given to `write_data`.
    """
    folder = download.own_folder(cache_dir, "flair")
    if not all(map(download.opens, paths := _paths(folder).values())):
        raise MissingStoreError(
            f"FLAIR's stores are not in {folder}. Call flair.download_data(data_dir), and then "
            "flair.write_data(data_dir, cache_dir)."
        )
    train, val, test = (image_stores.opened(path, allow_missing=True) for path in paths)
    return train, val, test


def get_synthetic() -> ClientData:
    """Returns `synthetic1` and `synthetic2`, each with the same three made-up examples."""
    client = collections.OrderedDict(
        image=image_stores.gradients(3, _SIDE, _SIDE),
        label=np.tri(3, 17, dtype=np.int32),
        fine_grained_label=np.tri(3, 1628, 1, dtype=np.int32),
    )
    return TestClientData({"synthetic1": client, "synthetic2": client})


def _paths(folder: pathlib.Path) -> dict[str, pathlib.Path]:
    return {split: folder / f"{split}.clients" for split in _SPLITS}


def _metadata_in(folder: pathlib.Path) -> pathlib.Path | None:
    paths = (folder / name for name in (_METADATA.name, _METADATA_OF_TFF))
    return next(filter(pathlib.Path.is_file, paths), None)


def _rows(metadata: pathlib.Path) -> dict[str, list[image_stores.Listed]]:
    """Returns the examples of each split."""
    rows: dict[str, list[image_stores.Listed]] = {split: [] for split in _SPLITS}
    try:
        for own in json.loads(metadata.read_bytes()):
            labels = own["labels"], own["fine_grained_labels"]
            row = image_stores.Listed(str(own["user_id"]), str(own["image_id"]), labels)
            rows[own["partition"]].append(row)
    except (ValueError, KeyError, TypeError) as error:
        raise DownloadError(
            f"{metadata} is damaged, or holds other data ({error!r}). Remove it, and call "
            "download_data again."
        ) from error
    return rows
