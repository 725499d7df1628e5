"""Refusing what needs the same examples from each read, of data whose reads differ."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources.combined import Zip
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source
from tff_clientdata.tfdata.definitions import Definition
from tff_clientdata.tfdata.python_state import varies
from tff_clientdata.tfdata.reader import DatasetReader

_CLIENTS, _ELEMENTS = 3, 256  # How much is read twice, to see randomness that no graph shows.


def zipped(source: Zip) -> Source:
    """Returns a zip of functions' data in which each example's parts belong together, or raises."""
    if (whole := _one_read(source)) is not None:
        return whole
    harm = "zip would pair parts that do not belong together"
    remedy = "Zip first and preprocess the result"
    parts = [*{id(part): part for part in source.parts}.values()]  # A repeated one is read twice.
    if len(source.parts) > 1:
        source.check_order(harm, remedy)
    for one, other in itertools.combinations(parts, 2):
        for shared in set(_functions(one)).intersection(_functions(other)):
            if differs(shared, order_only=False):
                raise refusal(shared, "other values", harm, remedy)
    return source


def _one_read(source: Zip) -> Source | None:
    """Returns a zip of different features of one parent as a selection, which reads that once."""
    parts = [part for part in source.parts if isinstance(part, Selection) and part.paths]
    if len(parts) < len(source.parts):
        return None
    first, paths = parts[0], [path for part in parts for path in nested.leaves(part.paths)]
    if any(a[: len(b)] == b for a, b in itertools.permutations(paths, 2)) or not all(
        part.parent is first.parent and np.array_equal(part.positions, first.positions)  # type: ignore[arg-type]
        for part in parts
    ):
        return None
    arranged = nested.map_leaves(lambda part: part.paths, source.structure)
    added = {**dict.fromkeys(first.parent.attributes), **source.attributes}  # Exactly the zip's.
    return Selection(first.parent, {"step": "zip"}, first.positions, paths=arranged, added=added)


def refusal(source: Any, what: str, harm: str, remedy: str) -> InputError:
    """Returns the error for a `DatasetSource` whose reads differ in `what`."""
    return InputError(
        f"{getattr(source.fn, '__qualname__', source.fn)} gives a client {what} on each read, as "
        f"a shuffle without a seed does, so {harm}. {remedy}, give the shuffle a seed, or call "
        "save(path) once and use the store."
    )


def _functions(source: Source) -> Iterator[Any]:
    """Yields the sources of users' functions that a source reads, itself included."""
    return (own for own in source.walk() if isinstance(own, DatasetReader))


def differs(source: Any, order_only: bool) -> bool:
    """Tells whether reads of a `DatasetSource` differ: from its graphs, or by reading it again.

    Args:
        source: The clients, of which the first few that have examples stand for all.
        order_only: Whether to overlook noise that leaves each example in its place.
    """

    def first_graph(without_last_maps: bool = False) -> list[int]:
        graphs = (Definition.of(source.dataset(position)) for position in positions[:1])
        return [(own.without_last_maps() if without_last_maps else own).digest() for own in graphs]

    with tf.init_scope():
        filled = (p for p in range(len(source)) if source.dataset(p).cardinality() != 0)
        positions = [*itertools.islice(filled, _CLIENTS)]
        datasets = [*map(source.dataset, positions)]
        graphs, functions = [*map(Definition.of, datasets)], [f.fn for f in _functions(source)]
        if any(dataset.options().deterministic is False for dataset in datasets):
            return True
        if any(map(Definition.is_random, graphs)) or varies(functions, first_graph):
            return (
                not order_only
                or any(graph.without_last_maps().is_random() for graph in graphs)
                or varies(functions, lambda: first_graph(True), any_draw=False)
            )
        if order_only and any(graph.last_maps_call_python() for graph in graphs):
            return False  # They may add noise, so that reads differ whatever their order.
        with contextlib.suppress(InputError, tf.errors.OpError):  # A real read reports these.
            return any(
                len({source.digest(source.dataset(p).take(_ELEMENTS)) for _ in range(3)}) > 1
                for p in positions
            )
        return False
