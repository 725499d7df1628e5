"""Federated CIFAR-100: small colour images, dealt to clients by Pachinko allocation."""

import collections

import numpy as np

from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.in_memory import TestClientData
from tff_clientdata.hosted import database, download
from tff_clientdata.store import Feature

_ARCHIVE = download.Archive(
    "cifar100.sqlite.lzma",
    "23d3916c9caa33395737ee560cc7cb77bbd05fc7b73647ee7be3a7e764172939",
    max_bytes=8 << 30,
)
_ELEMENT = collections.OrderedDict(
    coarse_label=Feature("int64"), image=Feature("uint8", (32, 32, 3)), label=Feature("int64")
)


def load_data(cache_dir: download.CacheDir = None) -> tuple[ClientData, ClientData]:
    """Returns (train, test), downloading and converting them on first use.

    They have 500 and 100 clients of 100 examples, with ids from `"0"`, sorted as text. An example
    is an `OrderedDict` of `coarse_label` (int64, 20 classes), `image` (uint8, (32, 32, 3)) and
    `label` (int64, 100 classes). The images are by Krizhevsky (2009), and the clients by Reddi et
    al. (2021).

    Args:
        cache_dir: Where files are kept; by default `~/.tff`.
    """
    train, test = database.load_splits(_ARCHIVE, _ELEMENT, ("train", "test"), cache_dir)
    return train, test


def get_synthetic() -> ClientData:
    """Returns `synthetic1` and `synthetic2`, each with the same five labelled colour gradients."""
    labels = np.array([0, 51, 51, 88, 71], np.int64)
    number, row, column, channel = np.indices((5, 32, 32, 3))
    image = (labels[number] + (number + 1) * row + (channel + 1) * 2 * column) % 256
    client = collections.OrderedDict(
        coarse_label=np.array([4, 4, 4, 8, 10], np.int64),
        image=image.astype(np.uint8),
        label=labels,
    )
    return TestClientData({"synthetic1": client, "synthetic2": client})
