"""Clients that users' code defines: a subclass, or a function of an id, file or dataset."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf
import xxhash

from tff_clientdata.base import nested, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources.attributes import taken
from tff_clientdata.sources.ids import Ids, IndexedIds
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Chunk, Source
from tff_clientdata.store import Attributes, Gatherer, Wanted
from tff_clientdata.store.ids import text_buffers
from tff_clientdata.tfdata import bulk, checks, mapped
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.dataset_source import DatasetSource, DerivedDatasets
from tff_clientdata.tfdata.definitions import Definition
from tff_clientdata.tfdata.gate import engine
from tff_clientdata.tfdata.python_state import PythonState, varies
from tff_clientdata.tfdata.readers import reader_of
from tff_clientdata.tfdata.serving import call_traced, pooling
from tff_clientdata.tfdata.specs import SpecLayout

_FILE_END = 4096
_NOT_INVERSE = "reduce_client_id must give back the id that expand_client_id was given"


class FunctionOfId(DatasetSource):
    """See `ConcreteClientData`."""

    def __init__(self, ids: Ids, fn: Callable[[Any], Any], spec: Any) -> None:
        self.ids, self.fn = ids, fn
        self.learn_spec(spec)


class Subclassed(DatasetSource):
    """Reads a `ClientData` through its three abstract members alone."""

    def __init__(self, data: Any) -> None:
        self.data = data

    @functools.cached_property
    def ids(self) -> Ids:  # type: ignore[override]
        return IndexedIds.of(self.data.client_ids)

    @functools.cached_property
    def spec(self) -> Any:
        return self.data.element_type_structure

    @property
    def fn(self) -> Any:
        """The user's function."""
        return self.data.serializable_dataset_fn


class Overridden(Subclassed):
    """Reads a `ClientData` through a `create_tf_dataset_for_client` of its own.

    An override may be any Python, and most only check the id or log it. So graphs hold
    `serializable_dataset_fn`, provided that it gives every client the same dataset.
    """

    @functools.cached_property
    def without_override(self) -> Subclassed:
        return Subclassed(self.data)

    @property
    def fn(self) -> Any:
        return self.data.create_tf_dataset_for_client

    def as_in_graphs(self) -> Callable[[int], ClientDataset]:
        return self.without_override.dataset

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        if difference := self.difference():
            with tf.init_scope():
                is_repeatable = not pooling().may_call_python or not varies(
                    self.fn, lambda: Definition.of(self.dataset(0)).digest()
                )
            problem = f"is not its serializable_dataset_fn: {difference}"
            return self.through_python(position, problem, is_repeatable)
        return self.without_override.traced(position)


class FunctionOfFile(DatasetSource):
    """See `FilePerUserClientData`."""

    argument = "path"

    def __init__(self, ids: Ids, paths: list[str], fn: Callable[[Any], Any], spec: Any) -> None:
        self.ids, self._paths, self.fn = ids, paths, fn
        self.learn_spec(spec)

    @functools.cached_property
    def _graph_paths(self) -> mapped.GraphStrings:
        return mapped.GraphStrings(*text_buffers(pa.array(self._paths, pa.large_string())))

    @property
    def identity(self) -> int:
        return seeds.derive(self.ids.identity, *map(_file_identity, self._paths))

    @functools.cached_property
    def _needs_python_path(self) -> bool:
        return PythonState(self.fn).may_inspect_argument

    def eager(self, position: int) -> tf.data.Dataset:
        path = self._paths[position]
        return self.fn(path) if self._needs_python_path else engine().file_dataset(self.fn, path)

    def trace(self, position: tf.Tensor) -> tf.data.Dataset:
        return self.trace_alone(self._graph_paths[position])


def _file_identity(path: str) -> str:
    """Returns a file's name and, if it is local, its size and a hash of its two ends."""
    name = os.path.basename(path)
    if not os.path.isfile(path):
        return name
    with open(path, "rb") as file:
        start, size = file.read(_FILE_END), file.seek(0, os.SEEK_END)
        file.seek(max(size - _FILE_END, 0))
        return f"{name} {size} {xxhash.xxh3_64_hexdigest(start + file.read())}"


class Preprocessed(DerivedDatasets):
    """See `PreprocessClientData`."""

    step, argument = "preprocess", None

    def __init__(self, parent: Source, fn: Callable[[Any], Any], spec: Any) -> None:
        self.parent, self.ids, self.fn, self._reader = parent, parent.ids, fn, reader_of(parent)
        self.learn_spec(spec)

    def first_dataset(self) -> Any:
        given = checks.first_dataset(map(self._reader.dataset, range(len(self))))
        return checks.first_dataset([self.fn(given)])

    @property
    def _reads_in_bulk(self) -> bool:
        """Functions of an id are left out, since a tensor does not compute quite as Python does."""
        parent = self.parent
        while isinstance(parent, Selection | Preprocessed):
            parent = parent.parent
        return parent.is_static

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        found = bulk.sizes(self, positions) if self._reads_in_bulk else None
        return super().sizes(positions) if found is None else found

    def scan(self, positions: np.ndarray, wanted: Wanted, gatherer: Gatherer) -> Iterator[Chunk]:
        chunks = bulk.scan(self, positions, wanted) if self._reads_in_bulk else None
        return chunks or super().scan(positions, wanted, gatherer)

    def expected_sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.parent.expected_sizes(positions)

    def eager(self, position: int) -> tf.data.Dataset:
        return self.fn(self._reader.dataset(position))

    def trace(self, position: tf.Tensor) -> tf.data.Dataset:
        return call_traced(self.fn, self._reader.graph_dataset(position), "the dataset")

    def trace_alone(self, argument: tf.Tensor) -> Any:
        return call_traced(self.fn, checks.empty(self._reader.layout), "the dataset")


class Transformed(DerivedDatasets):
    """See `TransformingClientData`. `bases` has each client's position in the parent."""

    step = "transform"

    def __init__(
        self,
        parent: Source,
        ids: Ids,
        bases: np.ndarray,
        make_transform: Callable[[Any], Any],
        reduce: Callable[[Any], Any] | None,
        spec: Any,
    ) -> None:
        self.parent, self.ids, self._bases, self._reader = parent, ids, bases, reader_of(parent)
        self.fn, self._reduce = make_transform, reduce
        self.learn_spec(spec)

    @functools.cached_property
    def _is_reduced(self) -> np.ndarray:
        """Whether `reduce_client_id` was checked on each client."""
        return np.zeros(len(self._bases), bool)

    @functools.cached_property
    def attributes(self) -> Attributes:
        return taken(self.parent.attributes, self._bases)

    @functools.cached_property
    def _graph_bases(self) -> mapped.GraphArray:
        return mapped.GraphArray(self._bases)

    def sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.parent.sizes(self._bases[positions])

    def expected_sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.parent.expected_sizes(self._bases[positions])

    def eager(self, position: int) -> tf.data.Dataset:
        client_id, base = self.ids.at(position), self._bases.item(position)
        if self._reduce is not None and not self._is_reduced[position]:
            with tf.init_scope():
                reduced = self._reduce(client_id)
            if self.parent.ids.find(reduced) != base:
                raise InputError(
                    f"{_NOT_INVERSE}, but for {client_id!r} it gives {reduced!r}, not "
                    f"{self.parent.ids.at(base)!r}."
                )
            self._is_reduced[position] = True
        return _mapped(self._reader.dataset(base), self.fn(client_id))

    def trace(self, position: tf.Tensor) -> tf.data.Dataset:
        client_id, base = self.graph_ids.id_at(position), self._graph_bases.take(position)
        if self._reduce is not None:
            reduced = tf.convert_to_tensor(call_traced(self._reduce, client_id))
            same = tf.equal(self._reader.graph_ids.position(reduced), base)
            base = checks.guarded(base, same, f"{_NOT_INVERSE}, for", client_id)
        return self._transformed(self._reader.graph_dataset(base), client_id)

    def trace_alone(self, argument: tf.Tensor) -> Any:
        return self._transformed(checks.empty(self._reader.layout), argument)

    def _transformed(self, dataset: tf.data.Dataset, client_id: tf.Tensor) -> tf.data.Dataset:
        make_transform = self.fn

        @functools.wraps(make_transform, ["__qualname__"], [])
        def transformed(client_id: tf.Tensor) -> tf.data.Dataset:
            return _mapped(dataset, make_transform(client_id))

        return call_traced(transformed, client_id)


def _mapped(dataset: tf.data.Dataset, transform: Any) -> tf.data.Dataset:
    if not callable(transform):
        raise InputError(f"make_transform_fn must return a function, not {transform!r}.")
    return dataset.map(transform, tf.data.AUTOTUNE)


def declared_as(source: Source, layout: SpecLayout) -> Source:
    """Returns a source whose features are exactly those of a spec that its own fits."""
    if not source.is_static and reader_of(source).layout is layout:
        return source
    return _Declared(source, _unchanged, layout.spec)


class _Declared(Preprocessed):
    """The same examples under another spec, so that their classes keep their names."""

    @functools.cached_property
    def features(self) -> Any:
        element, given = super().features, self.parent.features
        return nested.map_leaves(lambda own, was: own.with_classes(was.class_names), element, given)


def _unchanged(dataset: tf.data.Dataset) -> tf.data.Dataset:
    return dataset
