"""Clients in a store, and writing any source as one."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import lazy, nested, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.files import staging, urls
from tff_clientdata.sources import origins
from tff_clientdata.sources.ids import Ids, IndexedIds
from tff_clientdata.sources.origins import Origin
from tff_clientdata.sources.source import Rows, Source
from tff_clientdata.store import Columns, Gatherer, Wanted
from tff_clientdata.store.gather import NotTextError

upload = lazy.module("tff_clientdata.store.upload")


class StoreSource(Source):
    """The clients of an open store.

    Args:
        opened: The store.
        ids: Its ids, if they are to be seen as another type than text.
    """

    has_index = True

    def __init__(self, opened: store.Store, ids: Ids | None = None) -> None:
        self.store, self.ids = opened, ids or IndexedIds(opened)
        self.features, self.row_bytes = opened.manifest.element, opened.row_bytes
        self.is_remote = opened.is_remote

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.store.sizes_at(positions)

    def take(self, positions: np.ndarray, rows: Rows | None, wanted: Wanted) -> Columns:
        if rows is None:
            return self.store.find_clients(positions, wanted)
        if len(positions) == 1:
            return self.store.find_in_client(positions.item(), rows.indices, wanted)
        numbers = rows.spread(self.store.starts_at(positions))
        numbers += rows.indices
        return self.store.find_rows(numbers, wanted)

    @property
    def known_total(self) -> int:
        return self.store.manifest.num_examples

    @property
    def identity(self) -> int:
        manifest = self.store.manifest
        return seeds.derive(*(file.checksum for file in (manifest.clients, *manifest.shards)))

    @property
    def origin(self) -> dict[str, Any]:
        return self.store.manifest.origin

    @property
    def attributes(self) -> store.Attributes:
        return self.store.attributes

    def source_rows(self) -> np.ndarray | None:
        return self.store.source_rows


def write(source: Source, target: store.Target, origin: Origin | None = None) -> store.Store:
    """Writes a store with the clients of a source, in the same order, and opens it."""
    features, attributes = source.features, source.attributes
    origin = origin or (source.origin if target.path is None else origins.kept(source.origin))
    target = dataclasses.replace(target, origin=origin, attributes=lambda _: attributes)
    target = dataclasses.replace(target, source_rows=lambda _: source.source_rows())
    while True:
        gatherer = Gatherer(features)
        try:
            with store.Writer(features, target) as writer:
                for columns, sizes, continued in source.chunks():
                    writer.append(gatherer.batch(columns), sizes, continued)
                return writer.commit(source.ids.text())
        except NotTextError as error:  # A function made bytes that are not text: start again.
            leaves = gatherer.features
            leaves[error.number] = leaves[error.number].as_bytes
            features = nested.pack(features, leaves)


def save(
    source: Source,
    path: str | os.PathLike[str],
    overwrite: bool,
    memory_limit: int | None,
    storage_options: Mapping[str, Any] | None,
) -> store.Store:
    """Does `ClientData.save`."""
    origin = origins.kept(source.origin)
    if urls.is_url(path):
        folder = urls.RemoteFolder(str(path), storage_options)
        if not folder.local_path:
            target = store.Target(None, overwrite, memory_limit)
            return upload.upload(lambda: write(source, target, origin), folder, overwrite)
        path = folder.local_path
    return write(source, store.Target(staging.local(path), overwrite, memory_limit), origin)


def frozen(source: Source, origin: Origin | None = None) -> StoreSource:
    """Returns a temporary copy of a source, which holds one draw of anything random in it."""
    ids = None if source.ids.kind is str else source.ids
    return StoreSource(write(source, store.Target(), origin), ids)


def static(source: Source) -> Source:
    """Returns a source whose reads all agree: the same one, or else a temporary copy."""
    if source.is_static:
        return source
    try:
        source.check_order("", "")
    except InputError:  # The copy's order is fixed, but the next run's copy will have another.
        return frozen(source, origins.drawn(source.origin))
    return frozen(source)


def with_known_text(source: Source) -> Source:
    """Returns a source whose text features are sure to be text: the same one, or else a copy."""
    return static(source) if any(feature.text for feature in source.gatherer.features) else source
