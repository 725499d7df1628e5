"""Copying out found rows with an `augment` transform applied, a few images at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tff_clientdata.augment.compose import Chain
from tff_clientdata.base import threads
from tff_clientdata.base.spans import as_indices, as_slice
from tff_clientdata.rounds import memory
from tff_clientdata.store import Columns, Gatherer
from tff_clientdata.store.columns import Piece

# A task's images stay in the processor's cache from step to step, and are enough to pay for Python.
_MOST_BYTES, _LEAST_BYTES = 2 << 20, 256 << 10


def tables(
    gatherer: Gatherer, found: Columns, chains: dict[int, Chain], keys: np.ndarray
) -> list[np.ndarray]:
    """Does `gatherer.tables`, with these features augmented by each row's key."""
    others = iter(gatherer.tables(found, [own for own in gatherer.places if own not in chains]))
    return [
        _augmented(gatherer, found, place, chains[place], keys)
        if isinstance(place, int) and place in chains
        else next(others)
        for place in gatherer.places
    ]


def _augmented(
    gatherer: Gatherer, found: Columns, number: int, chain: Chain, keys: np.ndarray
) -> np.ndarray:
    out, draws = chain.empty(found.num_rows), chain.draws(keys)

    def fill(part: tuple[Columns, Any]) -> None:
        some, places = part
        chain.run(gatherer.tables(some, [number])[0], draws[places], out, places)

    row_bytes = max(memory.feature_bytes(gatherer.features[number]), chain.result.plain_bytes)
    size = found.num_rows * row_bytes
    tasks = max(-(-size // _MOST_BYTES), min(threads.current_team().size, size // _LEAST_BYTES), 1)
    threads.map(fill, _parts(found, number, -(-found.num_rows // tasks)))
    return out


def _parts(found: Columns, number: int, most: int) -> Iterator[tuple[Columns, Any]]:
    """Yields the rows of one feature, `most` at a time, with their places in the whole."""
    pieces: list[Piece] = []
    places: list[np.ndarray] = []
    count = 0

    def part() -> tuple[Columns, Any]:
        joined = as_slice(places[0]) if len(places) == 1 else np.concatenate(places)
        return Columns(count, pieces), joined

    for block, wanted, rows, own_places in found.pieces:
        if number not in wanted:
            continue
        rows, own_places = as_indices(rows), as_indices(own_places)
        while taken := min(len(rows), most - count):
            pieces.append(Piece(block, wanted, rows[:taken], slice(count, count + taken)))
            places.append(own_places[:taken])
            rows, own_places, count = rows[taken:], own_places[taken:], count + taken
            if count == most:
                yield part()
                pieces, places, count = [], [], 0
    if count:
        yield part()
