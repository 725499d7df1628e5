"""The examples of a database in TFF's SQLite layout, parsed to an element spec."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import lazy, nested
from tff_clientdata.base.errors import ElementSpecCompatibilityError, InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.clientdata.backend import View
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.ids import tfdata
from tff_clientdata.clientdata.sql import SqlClientData
from tff_clientdata.store.decode import Run

_protos = lazy.module("tff_clientdata.protos")

USE_SAVE = "Or use ClientData.save(path), whose store holds any element exactly."


class UnsupportedFeatureError(ElementSpecCompatibilityError, InputError):
    """A feature that the layout cannot hold: to TFF's reader a `ValueError`, unlike its writer."""


def load_and_parse_sql_client_data(
    database_filepath: str | os.PathLike[str],
    element_spec: Mapping[str, tf.TensorSpec],
    split_name: str | None = None,
) -> ClientData:
    """Opens a database as `SqlClientData` does, and parses its examples.

    A client is parsed in one batch. A missing feature, a wrong shape, or a value that its dtype
    cannot hold exactly raises `tf.errors.InvalidArgumentError` when that example is read.

    Args:
        database_filepath: As for `SqlClientData`.
        element_spec: The features to read, since the file stores neither dtypes nor shapes.
            Each is of integers, floats or strings, and may have one unknown dimension.
        split_name: The split to read. By default all are merged.

    Returns:
        Clients sorted by id, whose examples are `OrderedDict`s in the order of `element_spec`.

    Raises:
        ElementSpecCompatibilityError: If the layout cannot hold `element_spec`.
    """
    decoder = decoder_of(element_spec)
    records = SqlClientData(database_filepath, split_name)
    if all(spec.shape.is_fully_defined() for spec in element_spec.values()):
        return ParsedSqlClientData(records, element_spec)
    return records.preprocess(decoder)


def decoder_of(element_spec: Any) -> Any:
    """Returns the decoder of a spec, or raises `ElementSpecCompatibilityError`."""
    if not isinstance(element_spec, Mapping) or not all(
        isinstance(name, str) and isinstance(spec, tf.TensorSpec)
        for name, spec in element_spec.items()
    ):
        raise ElementSpecCompatibilityError(
            f"The element_spec must be a Mapping[str, tf.TensorSpec], and must not be nested, but "
            f"it is {element_spec}. Flatten it. {USE_SAVE}"
        )
    for name, spec in element_spec.items():
        if spec.dtype.is_bool:
            raise UnsupportedFeatureError(
                f"The feature {name!r} has the unsupported dtype bool: use an integer. {USE_SAVE}"
            )
    try:
        return _protos.example_decoder(element_spec)
    except InputError as error:
        raise UnsupportedFeatureError(f"{error} {USE_SAVE}") from None


class ParsedSqlClientData(View):
    """A `SqlClientData`'s examples, parsed to features of fixed shape."""

    _parent: SqlClientData

    def __init__(self, records: SqlClientData, element_spec: Mapping[str, tf.TensorSpec]) -> None:
        super().__init__(records)
        self._spec = collections.OrderedDict(
            (name, tf.TensorSpec(spec.shape, spec.dtype)) for name, spec in element_spec.items()
        )
        self._decoder = decoder_of(self._spec)

    @property
    def element_type_structure(self) -> Any:
        return self._spec.copy()

    @functools.cached_property
    def _feature_tree(self) -> Any:
        return tfdata.element_of(self._spec)

    @property
    def _known_total(self) -> int | None:
        return self._parent._known_total

    @functools.cached_property
    def _parse(self) -> Any:
        """From a vector of records to a list of each feature's values."""
        decoder = self._decoder
        return tf.function(
            lambda records: list(decoder(records).values()), autograph=False
        ).get_concrete_function(tf.TensorSpec([None], tf.string))

    def _read(self, position: int) -> tf.data.Dataset:
        records = self._parent._small_client(position) if tf.executing_eagerly() else None
        if records is not None:
            # A bad record fails below instead: when it is reached, where `ignore_errors` sees it.
            with contextlib.suppress(tf.errors.InvalidArgumentError, tf.errors.DataLossError):
                runs = list(map(Run, self._parse(tf.constant(records, tf.string))))
                return tfdata.from_runs(self._features, self._spec_layout, runs, len(records))
        return self._decoder(self._parent._dataset_at(position))

    def _trace(self, position: tf.Tensor) -> tf.data.Dataset:
        return self._decoder(self._parent._graph_at(position))

    def _sizes_at(self, positions: np.ndarray) -> np.ndarray:
        return self._parent._sizes_at(positions)

    def _to_arrays(self, records: np.ndarray) -> Any:
        values = self._parse(tf.constant(records, tf.string))
        return nested.pack(self._feature_tree, [tensor.numpy() for tensor in values])

    def _arrays_at(self, position: int) -> Any:
        return self._to_arrays(self._parent._arrays_at(position))

    def _rows_at(self, positions: np.ndarray) -> Iterator[store.Rows]:
        for rows in self._parent._rows_at(positions):
            arrays = self._to_arrays(store.to_arrays(self._parent._feature_tree, rows.batch))
            yield rows._replace(batch=store.to_batch(self._feature_tree, arrays))
