"""Federated Google Landmarks v2: photos of landmarks, by photographer."""

from __future__ import annotations

import os
import pathlib
import re
import shutil
import zipfile
from typing import Any

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import DownloadError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.files import downloads
from tff_clientdata.hosted import download, image_stores
from tff_clientdata.hosted.image_archives import ImageArchives

GLD_SHARD_BASE_URL = "https://s3.amazonaws.com/google-landmark"

_NUM_ARCHIVES = 500
_LISTS_160K = download.Archive(
    "landmarks-user-160k.zip",
    md5="53c36bd7d5fc12f927af2820b7e4a57c",
    host="https://storage.googleapis.com/gresearch/federated-vision-datasets",
)
_TRAIN_23K = download.Archive("mini_gld_train_split.csv", md5="9fd62cf79a67046fdd673d3a0ac52841")
_TEST_23K = download.Archive("mini_gld_test.csv", md5="298e9d19d66357236f66fe8e22920933")


def load_data(
    num_worker: int = 1,
    cache_dir: str | os.PathLike[str] = "cache",
    gld23k: bool = False,
    base_url: str = GLD_SHARD_BASE_URL,
    *,
    allow_missing: bool = False,
) -> tuple[ClientData, tf.data.Dataset]:
    """Returns the training clients and the test set, fetching and converting them on first use.

    That streams about 500 GB, for either variant, and keeps only the listed images. An example is
    an `OrderedDict` of `image/decoded` (uint8, RGB, of any size) and `class` (int64, (1,)). Clients
    are sorted by id, and examples keep the published order. The data is by Weyand et al. (2020),
    and the clients by Hsu, Qi and Brown (2020).

    Args:
        num_worker: How many archives to stream at once.
        cache_dir: Where files are kept.
        gld23k: Whether to load 233 clients with 23,080 images of 203 classes, instead of 1,262
            with 164,172 of 2,028.
        base_url: Where `train/images_000.tar` and `md5sum/train/md5.images_000.txt` are.
        allow_missing: Whether to go on without listed images that are missing or unreadable.

    Raises:
        DownloadError: If a file cannot be fetched, the disk is too small, or images are missing.
    """
    workers = arguments.integer("num_worker", num_worker)
    folder, variant = download.own_folder(cache_dir, "gldv2"), "gld23k" if gld23k else "gld160k"
    kept = folder / f"{variant}_images"

    def find() -> Any:
        train_file, test_file = _lists(folder, gld23k)
        train = image_stores.classified(image_stores.csv_rows(train_file), "user_id")
        test = image_stores.classified(image_stores.csv_rows(test_file), None)
        ids = {row.image_id for row in train + test}
        return train, test, _archives(base_url).gather(ids, kept, workers)

    loaded = image_stores.load_classified(folder, variant, find, allow_missing)
    for copies in kept.glob("*.images"):  # The stores hold them now.
        shutil.rmtree(copies, ignore_errors=True)
    return loaded


def get_synthetic() -> ClientData:
    """Returns the client `synthetic`, with three made-up (600, 800, 3) images."""
    return image_stores.synthetic_classified(600, 800)


def _lists(folder: pathlib.Path, gld23k: bool) -> list[bytes]:
    """Returns the CSV files of the training and the test examples."""
    if gld23k:
        return [download.fetch(own, folder).read_bytes() for own in (_TRAIN_23K, _TEST_23K)]
    with zipfile.ZipFile(download.fetch(_LISTS_160K, folder)) as both:
        return [both.read(f"landmarks-user-160k/{own}.csv") for own in ("federated_train", "test")]


def _archives(base_url: str) -> ImageArchives:
    def at(subfolder: str, name: str) -> download.Archive:
        host = f"{base_url.rstrip('/')}/{subfolder}"
        return download.Archive(name, host=host, is_mirrored=base_url == GLD_SHARD_BASE_URL)

    def md5_of(archive: download.Archive) -> str:
        hashes = at("md5sum/train", f"md5.{archive.name.removesuffix('.tar')}.txt")
        # The file has the hash, and then the archive's name.
        found = re.match(
            rb"\s*([0-9a-f]{32})\b", downloads.read(hashes.remote(), hashes.name, 4096)
        )
        if not found:
            raise DownloadError(f"{hashes.name} at {hashes.remote().name} holds no MD5 hash.")
        return found[1].decode()

    archives = [at("train", f"images_{number:03d}.tar") for number in range(_NUM_ARCHIVES)]
    return ImageArchives("Google Landmarks", dict.fromkeys(archives, 1.0), 130_000, md5_of)
