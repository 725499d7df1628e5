"""Federated iNaturalist 2017: photos of 1,203 species, by observer or by place."""

from __future__ import annotations

import enum
import os
from typing import Any

from tff_clientdata.base import arguments
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.hosted import download, image_stores
from tff_clientdata.hosted.image_archives import ImageArchives

_HOST = "https://ml-inat-competition-datasets.s3.amazonaws.com/2017"
_TRAIN_LIST = download.Archive("iNaturalist_train.csv", md5="63d5a41699434bc2b13f5853f3764c18")
_TEST_LIST = download.Archive("iNaturalist_test.csv", md5="bcf08a5a740ee76dac4e5af668081891")
_IMAGES = download.Archive(
    "train_val_images.tar.gz", md5="7c784ea5e424efaec655bd392f87301f", host=_HOST
)
_MORE_IMAGES = download.Archive(
    "test2017.tar.gz", md5="7d9b096fa1cd94d67a0fa779ea301234", host=_HOST
)
_NO_CLIENT = "NA"


class INaturalistSplit(enum.Enum):
    """What a client is: an observer (`USER_120K`), or a map cell with about so many images."""

    USER_120K = 1
    GEO_100 = 2
    GEO_300 = 3
    GEO_1K = 4
    GEO_3K = 5
    GEO_10K = 6
    GEO_30K = 7


def load_data(
    image_dir: str | os.PathLike[str] = "images",
    cache_dir: str | os.PathLike[str] = "cache",
    split: INaturalistSplit | str = INaturalistSplit.USER_120K,
    *,
    allow_missing: bool = False,
) -> tuple[ClientData, tf.data.Dataset]:
    """Returns the training clients and the test set, fetching and converting them on first use.

    That streams 186 GB, and 53 GB more only if images are still lacking. An example is an
    `OrderedDict` of `image/decoded` (uint8, RGB, of any size) and `class` (int64, (1,)). Clients
    are sorted by id, and examples keep the published order. The data is by Van Horn et al. (2018),
    for non-commercial use without redistribution, and the clients by Hsu, Qi and Brown (2020).

    Args:
        image_dir: Where the listed images of all splits are kept, so that another split needs no
            download. Images that are already somewhere under it are used.
        cache_dir: Where the stores are kept.
        split: What a client is, or its name. `USER_120K` has 9,275 clients with 120,300 images.
        allow_missing: Whether to go on without listed images that are missing or unreadable.

    Raises:
        DownloadError: If a file cannot be fetched, the disk is too small, or images are missing.
    """
    name = getattr(split, "name", split)  # A member of TFF's own enum has one too.
    column = arguments.choice("split", name, INaturalistSplit.__members__).lower()
    folder = download.own_folder(cache_dir, "inaturalist")

    def find() -> Any:
        train, test = (
            image_stores.csv_rows(download.fetch(own, folder).read_bytes())
            for own in (_TRAIN_LIST, _TEST_LIST)
        )
        archives = ImageArchives("iNaturalist", {_IMAGES: 186, _MORE_IMAGES: 53}, 280_000)
        ids = {row["image_id"] for row in train + test}
        files = archives.gather(ids, download.cache_root(image_dir))
        own = (row for row in train if row[column] != _NO_CLIENT)
        return image_stores.classified(own, column), image_stores.classified(test, None), files

    return image_stores.load_classified(folder, column, find, allow_missing)


def get_synthetic() -> ClientData:
    """Returns the client `synthetic`, with three made-up (128, 128, 3) images.

    Its `class` has the shape (1,), as the real data's has.
    """
    return image_stores.synthetic_classified(128, 128)
