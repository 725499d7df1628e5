"""Federated CelebA: faces with 40 attributes, by celebrity."""

import collections

import numpy as np

from tff_clientdata.clientdata.base import ClientData, ClientDataView
from tff_clientdata.clientdata.in_memory import TestClientData
from tff_clientdata.hosted import database, download
from tff_clientdata.sources.converted import Converted
from tff_clientdata.sources.source import source_of
from tff_clientdata.store import Feature

IMAGE_NAME = "image"
ATTRIBUTE_NAMES = """five_o_clock_shadow arched_eyebrows attractive bags_under_eyes bald bangs
    big_lips big_nose black_hair blond_hair blurry brown_hair bushy_eyebrows chubby double_chin
    eyeglasses goatee gray_hair heavy_makeup high_cheekbones male mouth_slightly_open mustache
    narrow_eyes no_beard oval_face pale_skin pointy_nose receding_hairline rosy_cheeks sideburns
    smiling straight_hair wavy_hair wearing_earrings wearing_hat wearing_lipstick wearing_necklace
    wearing_necktie young""".split()  # noqa: SIM905

_ARCHIVE = download.Archive("celeba.sqlite.lzma", None, max_bytes=128 << 30)
_SHAPE = (84, 84, 3)


def _element(image_dtype: str) -> database.Element:
    features = {name: Feature("bool") for name in ATTRIBUTE_NAMES}
    features[IMAGE_NAME] = Feature(image_dtype, _SHAPE)
    return collections.OrderedDict(sorted(features.items()))


def load_data(
    split_by_clients: bool = True, cache_dir: download.CacheDir = None
) -> tuple[ClientData, ClientData]:
    """Returns (train, test), downloading and converting them on first use.

    Clients are sorted by id. An example is an `OrderedDict`, sorted by key, of `image` (int64 as in
    TFF, (84, 84, 3), from 0 to 255) and a bool for each of `ATTRIBUTE_NAMES`. The data is by Liu et
    al. (2015), for non-commercial research only, as prepared by LEAF (Caldas et al., 2018) and TFF.

    Args:
        split_by_clients: Whether 8,408 celebrities are for training and 935 others for testing
            (180,429 and 19,859 examples), or each of 9,343 is in both (177,457 and 22,831).
        cache_dir: Where files are kept; by default `~/.tff`.
    """
    prefix = "split_by_clients" if split_by_clients else "split_by_examples"
    names = f"{prefix}_train", f"{prefix}_test"
    # As int64, the images would take 34 GB of disk, eight times what they need.
    stored = database.load_splits(_ARCHIVE, _element("uint8"), names, cache_dir)
    train, test = (
        ClientDataView(Converted(source_of(split), _element("int64"))) for split in stored
    )
    return train, test


def get_synthetic() -> ClientData:
    """Returns `synthetic1` and `synthetic2`, each with the same three examples of fixed noise."""
    generator = np.random.RandomState(0)  # Whose stream NumPy never changes.
    features = {name: generator.randint(2, size=3) == 1 for name in ATTRIBUTE_NAMES}
    features[IMAGE_NAME] = generator.randint(256, size=(3, *_SHAPE), dtype=np.int64)
    client = collections.OrderedDict(sorted(features.items()))
    return TestClientData({"synthetic1": client, "synthetic2": client})
