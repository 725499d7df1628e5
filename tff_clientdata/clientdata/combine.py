"""Joining several `ClientData`: side by side, or one after another."""

import functools
from collections.abc import Iterable
from typing import Any

from tff_clientdata import store
from tff_clientdata.base import arguments, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tfdata
from tff_clientdata.clientdata.base import ClientData, ClientDataView
from tff_clientdata.sources import fitting, merging
from tff_clientdata.sources.combined import Concatenation, Zip, common_features
from tff_clientdata.sources.converted import Loosened
from tff_clientdata.sources.source import Source, source_of


def zip(structure: Any) -> ClientData:
    """Joins `ClientData` client by client and example by example, as `tf.data.Dataset.zip` does.

    Args:
        structure: A nest of tuples and dicts of `ClientData` with the same ids, in any order.

    Returns:
        A view whose elements have that structure, and whose clients are in the first one's order.

    Raises:
        TypeError: If the structure holds a list, or anything else that is no `ClientData`.
        InputError: If the parts were split in different ways or have a random order, if their ids
            differ, or if a client's sizes do: now for stores, or else when it is read.
    """
    parts = []
    for path, leaf in nested.items(structure):
        if isinstance(leaf, list):
            raise TypeError("zip does not take a list, whose meaning is unclear: use a tuple.")
        parts.append(source_of(leaf, f"zip's part {nested.path_name(path)!r}"))
    if not parts:
        raise InputError("zip needs at least one ClientData.")
    joined = Zip(nested.pack(structure, parts))
    return ClientDataView(joined if joined.is_static else tfdata.zipped(joined))


def concatenate(
    client_data: Iterable[ClientData], *, merge: bool = False, memory_limit: int | None = None
) -> ClientData:
    """Returns a view of the clients of each `ClientData` in turn.

    An attribute that only some parts have is NaN or empty text for the clients of the others.

    Args:
        client_data: The parts.
        merge: Whether a client may be in several parts. It then has all their examples, in the
            parts' order, and stands where it first occurs. The result is a temporary store.
        memory_limit: With `merge`, bytes of examples to hold at a time; 1 GiB by default.

    Raises:
        InputError: If an id is in more than one without `merge`, if they number their classes
            differently, or if they disagree on a client's attribute.
        SpecMismatchError: If one's spec does not fit the first one's.
    """
    merged = functools.partial(merging.concatenate, target=store.Target(memory_limit=memory_limit))
    join: Any = merged if arguments.flag("merge", merge) else Concatenation
    if isinstance(client_data, ClientData):
        raise TypeError("concatenate takes a list of ClientData, not one.")
    parts = [source_of(part, f"concatenate's part {n}") for n, part in enumerate(client_data)]
    if not parts:
        raise InputError("concatenate needs at least one ClientData.")
    first = parts[0]
    if all(part.is_static for part in parts):
        for part in parts:
            fitting.check_fits(part.features, first.features, part.ids.at(0))
        common_features(parts)
        loose = [
            p if _by_path(p) == _by_path(first) else Loosened(p, first.features) for p in parts
        ]
        if all(_by_path(part) == _by_path(first) for part in loose):
            return ClientDataView(join(loose))
    declared = tfdata.reader_of(first).layout
    for part in parts[1:]:
        tfdata.check_fits(tfdata.reader_of(part).layout, declared, part.ids.at(0))
    return ClientDataView(join([tfdata.declared_as(own, declared) for own in parts]))


def _by_path(source: Source) -> dict[nested.Path, Any]:
    return dict(nested.items(source.features))
