"""Clients for a Flower app, behind the interface of Flower Datasets. It needs `datasets`."""

from __future__ import annotations

import dataclasses
import functools
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tff_clientdata.base import arguments, nested
from tff_clientdata.base.cached import Cached
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import require
from tff_clientdata.export.table_form import TableForm
from tff_clientdata.sources import origins, stored
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source, is_client_data, source_of
from tff_clientdata.store import Feature, to_arrays

if TYPE_CHECKING:
    import datasets

    from tff_clientdata import ClientData

__all__ = ["FederatedDataset", "Partitions"]

_SMALLEST_IMAGE = 8  # Pixels a side. A smaller uint8 matrix is more likely a table of numbers.


class FederatedDataset:
    """Stands in for `flwr_datasets.FederatedDataset`, with clients that already exist.

    Partition i is the same client in every split. Ids that are all integers count in numeric order,
    and any others in the first split's order. A split with other clients than the first, such as
    a central test set, has no partitions, and is read with `load_split`.

    Args:
        splits: The data of each split, by name. Data given alone are the split `"train"`.
        num_partitions: The app's `num-partitions`, to be checked against the number of clients.
        images: The uint8 arrays to give as Pillow images, as image files always are. By default,
            those of shape (height, width) or (height, width, 1 or 3), with 8 or more on each side.

    Attributes:
        client_ids: The id of each partition.
        partitioners: The `Partitions` of each split that has those clients.
    """

    def __init__(
        self,
        splits: Mapping[str, ClientData] | ClientData,
        *,
        num_partitions: int | str | None = None,
        images: Sequence[str] | None = None,
    ) -> None:
        given: Any = {"train": splits} if is_client_data(splits) else splits
        if not isinstance(given, Mapping) or not given:
            raise arguments.refusal("splits", "a dict such as {'train': data}", splits)
        sources = {name: source_of(data, f"splits[{name!r}]") for name, data in given.items()}
        for source in sources.values():
            origins.check_unbatched(origins.steps(source.origin), "Flower")
        first = next(iter(sources.values())).ids
        texts, order = first.text().to_pylist(), np.arange(len(first))
        if all(map(re.compile("-?[0-9]+").fullmatch, texts)):
            order = np.array(sorted(order, key=lambda at: (int(texts[at]), texts[at])))
        self.client_ids: list[Any] = first.take(order)
        if num_partitions is not None and _integer("num_partitions", num_partitions) != len(order):
            raise InputError(
                f"The app has {num_partitions} partitions, but the data have {len(order)} clients. "
                f"Run it with num-supernodes={len(order)}, or pass a subset of the clients."
            )
        self._splits = {
            name: Partitions(source, source.ids.find_all(first.text(order)), images)
            for name, source in sources.items()
        }
        self.partitioners = {name: own for name, own in self._splits.items() if own.is_federated}

    def load_partition(self, partition_id: int | str, split: str | None = None) -> datasets.Dataset:
        """Returns one client's examples, in order. `split` is needed if several have partitions."""
        if split is None and len(self.partitioners) > 1:
            raise InputError(f"Pass split=, one of {list(self.partitioners)}.")
        split = next(iter(self.partitioners)) if split is None else split
        if arguments.choice("split", split, self._splits) not in self.partitioners:
            raise InputError(
                f"The split {split!r} does not have the same clients as "
                f"{next(iter(self._splits))!r}, so a partition would be two different clients. "
                "Read it whole with load_split, or give both the same ids with subset."
            )
        return self.partitioners[split].load_partition(partition_id)

    def load_split(self, split: str) -> datasets.Dataset:
        """Returns all the examples of a split, client after client."""
        return self._splits[arguments.choice("split", split, self._splits)].dataset


class Partitions(Cached):
    """One split's clients by number. Flower Datasets' plots and counts take it as a partitioner."""

    def __init__(self, source: Source, order: np.ndarray, images: Sequence[str] | None) -> None:
        self._source, self._order, self._images = source, order, images
        for name in images or ():
            if not _fits_an_image(dict(nested.items(source.features)).get((name,)), 1):
                raise arguments.refusal("images", "names of uint8 grey or RGB arrays", images)

    @property
    def is_federated(self) -> bool:
        """Whether the split has exactly the first split's clients."""
        return len(self._order) == len(self._source) and self._order.min() >= 0

    @property
    def num_partitions(self) -> int:
        """The number of clients."""
        return len(self._source)

    @functools.cached_property
    def dataset(self) -> datasets.Dataset:
        """All the examples."""
        return self._read(self._order if self.is_federated else self._source.all_positions())

    def load_partition(self, partition_id: int | str) -> datasets.Dataset:
        """Returns one client's examples. It reads no other client, and decodes nothing."""
        number = _integer("partition_id", partition_id)
        if number >= self.num_partitions:
            raise InputError(
                f"There is no partition {number}: the data have {self.num_partitions} clients. Run "
                f"the app with num-supernodes={self.num_partitions}."
            )
        return self._read(self._order[number : number + 1])

    def _read(self, positions: np.ndarray) -> datasets.Dataset:
        source = stored.with_known_text(Selection(self._source, None, positions))
        gatherer = source.gatherer
        features = [self._for_flower(*pair) for pair in nested.items(source.features)]
        element = nested.pack(source.features, features)
        pairs = nested.children(element)
        form = TableForm(element, [((k,), own) for k, own in pairs] if pairs else [((), element)])

        def converted(batch: pa.RecordBatch) -> pa.RecordBatch:
            own = [*map(_converted, gatherer.features, features, batch.columns)]
            columns = form.columns(pa.record_batch(own, batch.schema.names))
            return pa.record_batch(columns, form.names, metadata=form.metadata)

        batches = [converted(gatherer.batch(chunk.columns)) for chunk in source.chunks()]
        # Without a fingerprint, `datasets` would make one by hashing all the data.
        return require("datasets", "flower").Dataset(
            pa.Table.from_batches(batches), fingerprint=uuid.uuid4().hex
        )

    def _for_flower(self, path: nested.Path, feature: Feature) -> Feature:
        """Returns a feature as Flower's apps expect it: an image as a file, a class as int64."""
        if self._images is None:
            is_image = len(path) == 1 and _fits_an_image(feature, _SMALLEST_IMAGE)
        else:
            is_image = nested.path_name(path) in self._images
        if is_image and feature.kind == "dense":
            return Feature("uint8", (*(feature.shape or ()), 1)[:3], "image")
        is_class = feature.class_names and feature.shape in ((), (None,))
        return dataclasses.replace(feature, dtype="int64") if is_class else feature


def _integer(name: str, value: int | str) -> int:
    """Checks a number from a node's configuration, which Flower's older engine gives as text."""
    is_digits = isinstance(value, str) and value.isdecimal()
    return arguments.integer(name, int(value) if is_digits else value, minimum=0)


def _fits_an_image(feature: Feature | None, smallest: int) -> bool:
    if feature is None or feature.dtype != "uint8" or feature.kind not in ("dense", "image"):
        return False
    shape = feature.shape or ()
    is_large = all(size is None or size >= smallest for size in shape[:2])
    return len(shape) > 1 and shape[2:] in ((), (1,), (3,)) and is_large


def _converted(feature: Feature, wanted: Feature, column: pa.Array) -> pa.Array:
    if wanted.kind == feature.kind:
        return column if wanted is feature else column.cast(wanted.arrow_type)
    # A Netpbm file is a header and then the pixels, so that it costs nothing to write or to read.
    files = [
        b"P%d %d %d 255\n" % (6 if own.shape[2:] == (3,) else 5, own.shape[1], own.shape[0])
        + own.tobytes()
        for own in to_arrays(feature, pa.record_batch([column], ["pixels"]))
    ]
    return pa.array(files, pa.large_binary())
