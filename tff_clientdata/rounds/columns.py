"""The features of batches: their arrays, and their size in memory."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from tff_clientdata.base import nested
from tff_clientdata.sources.source import Source
from tff_clientdata.store import Feature


def to_columns(structure: Any, batches: Sequence[Any]) -> list[Sequence[Any]]:
    """Returns, for each leaf of `structure`, its value in every batch."""
    pairs = nested.children(structure)
    if pairs is None:
        return [batches]
    return [
        column
        for key, child in pairs
        for column in to_columns(child, list(map(operator.itemgetter(key), batches)))
    ]


def decoded_bytes(source: Source) -> int:
    """Returns about how much memory one example takes in its NumPy form."""
    gatherer = source.gatherer
    objects = sum(_object_bytes(feature) for feature in gatherer.features if not feature.is_plain)
    return gatherer.plain_bytes + objects if gatherer.is_plain else source.row_bytes + objects


def _object_bytes(feature: Feature) -> int:
    """Returns what decoding adds to the size of one example of a feature."""
    shape: Any = feature.shape
    count = math.prod(shape) if feature.is_fixed else 0
    return (count or 1 << 19) if feature.kind == "image" else 128 * max(count, 1)
