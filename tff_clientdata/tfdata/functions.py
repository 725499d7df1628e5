"""Clients that users' functions define: of an id, a file, a dataset, or each example."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tff_clientdata.base import seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources import origins
from tff_clientdata.sources.attributes import taken
from tff_clientdata.sources.ids import Ids
from tff_clientdata.sources.source import Source
from tff_clientdata.store import Attributes
from tff_clientdata.store.ids import text_buffers
from tff_clientdata.tfdata import checks, mapped
from tff_clientdata.tfdata.dataset_source import DatasetSource, DerivedDatasets
from tff_clientdata.tfdata.gate import reusable_source
from tff_clientdata.tfdata.readers import reader_of
from tff_clientdata.tfdata.serving import call_traced
from tff_clientdata.tfdata.specs import SpecLayout, layout_of

_NOT_INVERSE = "reduce_client_id must give back the id that expand_client_id was given"


def _declared_or_first_spec(source: DatasetSource, declared: Any) -> Any:
    """Returns a copy of the declared spec or, without one, that of the first non-empty client."""
    if declared is not None:
        return layout_of(declared).spec
    return checks.first_spec(map(source.eager, range(len(source))))


class FunctionOfId(DatasetSource):
    """See `ConcreteClientData`."""

    def __init__(self, ids: Ids, fn: Callable[[Any], Any], spec: Any) -> None:
        self.ids, self._fn = ids, fn
        self.spec = _declared_or_first_spec(self, spec)

    def eager(self, position: int) -> tf.data.Dataset:
        return self._fn(self.ids.at(position))

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        return call_traced(self._fn, self.graph_ids.id_at(position))


class FunctionOfFile(DatasetSource):
    """See `FilePerUserClientData`."""

    def __init__(self, ids: Ids, paths: list[str], fn: Callable[[Any], Any], spec: Any) -> None:
        self.ids, self._paths, self._fn = ids, paths, fn
        self.spec = _declared_or_first_spec(self, spec)

    @functools.cached_property
    def _graph_paths(self) -> mapped.GraphStrings:
        return mapped.GraphStrings(*text_buffers(pa.array(self._paths, pa.large_string())))

    @property
    def identity(self) -> int:
        return seeds.derive(self.ids.identity, *map(os.path.basename, self._paths))

    def eager(self, position: int) -> tf.data.Dataset:
        return reusable_source(self._fn, self._paths[position])

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        return call_traced(self._fn, self._graph_paths[position], "the path")


class Preprocessed(DerivedDatasets):
    """See `PreprocessClientData`."""

    def __init__(self, parent: Source, fn: Callable[[Any], Any], spec: Any) -> None:
        self.parent, self.ids, self._fn, self._reader = parent, parent.ids, fn, reader_of(parent)
        self.step = {"step": "preprocess", "function": origins.name_of(fn)}
        if spec is None:
            spec = checks.first_spec(map(self._reader.dataset, range(len(parent))), fn)
        self.spec = layout_of(spec).spec

    def expected_sizes(self, positions: np.ndarray) -> np.ndarray:
        return self.parent.expected_sizes(positions)

    def eager(self, position: int) -> tf.data.Dataset:
        return self._fn(self._reader.dataset(position))

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        return call_traced(self._fn, self._reader.graph_dataset(position), "the dataset")


class Transformed(DerivedDatasets):
    """See `TransformingClientData`. `bases` has each client's position in the parent."""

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
        self._make_transform, self._reduce = make_transform, reduce
        self.step = {"step": "transform", "function": origins.name_of(make_transform)}
        self.spec = _declared_or_first_spec(self, spec)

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
        return _mapped(self._reader.dataset(base), self._make_transform(client_id))

    def traced(self, position: tf.Tensor) -> tf.data.Dataset:
        client_id, base = self.graph_ids.id_at(position), self._graph_bases[position]
        if self._reduce is not None:
            reduced = tf.convert_to_tensor(call_traced(self._reduce, client_id))
            same = tf.equal(self._reader.graph_ids.position(reduced), base)
            check = tf.raw_ops.Assert(condition=same, data=[f"{_NOT_INVERSE}, for", client_id])
            with tf.control_dependencies([check]):
                base = tf.identity(base)
        dataset, make_transform = self._reader.graph_dataset(base), self._make_transform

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
    return Preprocessed(source, _unchanged, layout.spec)


def _unchanged(dataset: tf.data.Dataset) -> tf.data.Dataset:
    return dataset
