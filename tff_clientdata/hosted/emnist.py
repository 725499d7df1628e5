"""Federated EMNIST: handwritten characters, by writer."""

import collections

import numpy as np

from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.in_memory import TestClientData
from tff_clientdata.hosted import database, download
from tff_clientdata.store import Feature

_ARCHIVE = download.Archive("emnist_all.sqlite.lzma", None, max_bytes=32 << 30)
_ELEMENT = collections.OrderedDict(label=Feature("int32"), pixels=Feature("float32", (28, 28)))

# A seven-segment display: the rows and columns of each stroke, and the strokes of each digit.
_STROKES = {
    "a": np.s_[4:7, 8:20],
    "b": np.s_[4:15, 17:20],
    "c": np.s_[13:24, 17:20],
    "d": np.s_[21:24, 8:20],
    "e": np.s_[13:24, 8:11],
    "f": np.s_[4:15, 8:11],
    "g": np.s_[13:15, 8:20],
}
_DIGITS = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")


def load_data(
    only_digits: bool = True, cache_dir: download.CacheDir = None
) -> tuple[ClientData, ClientData]:
    """Returns (train, test), downloading and converting them on first use.

    Both have the same writers, sorted by id. An example is an `OrderedDict` of `label` (int32: 0-9
    digits, 10-35 upper case, 36-61 lower case) and `pixels` (float32, (28, 28), from 0.0 for ink to
    1.0 for background). The data is NIST Special Database 19, as prepared by LEAF (Caldas et al.,
    2018) and TFF.

    Args:
        only_digits: Whether to load 3,383 writers' digits (341,873 and 40,832 examples), or 3,400
            writers' digits and letters (671,585 and 77,483).
        cache_dir: Where files are kept; by default `~/.tff`.
    """
    prefix = "digits_only" if only_digits else "all"
    names = f"{prefix}_train", f"{prefix}_test"
    train, test = database.load_splits(_ARCHIVE, _ELEMENT, names, cache_dir)
    return train, test


def get_synthetic() -> ClientData:
    """Returns `synthetic1` and `synthetic2`, each with the same ten drawn digits, 0 to 9."""
    pixels = np.ones((10, 28, 28), np.float32)
    for image, strokes in zip(pixels, _DIGITS, strict=True):
        for stroke in strokes:
            image[_STROKES[stroke]] = 0
    client = collections.OrderedDict(label=np.arange(10, dtype=np.int32), pixels=pixels)
    return TestClientData({"synthetic1": client, "synthetic2": client})
