"""Turning a table's columns into one vector, with statistics of the training clients alone."""

import dataclasses
import json
import os
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata import store
from tff_clientdata.analysis import features
from tff_clientdata.analysis.feature_summaries import Levels, Moments, summarise
from tff_clientdata.base import arguments, limits, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.clientdata.base import ClientData, data_of
from tff_clientdata.files import staging
from tff_clientdata.pipelines import inputs, rows
from tff_clientdata.sources.source import source_of

Level = str | int | float | bool
_Names = str | Sequence[str]
_FORMAT = "tff_clientdata.Encoder/1"


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Adds a float32 vector to each example: standardised numbers, and then categories one-hot.

    Make one with `fit`, on the training clients, and call it on any split. A missing number becomes
    the training mean, and so 0. A category that is missing, or that training lacks, is all zeros.

    Attributes:
        means: For each numeric feature, its mean; a list, if the feature is a vector.
        scales: Likewise its standard deviation once it is imputed, or 1 if it is constant.
        levels: For each categorical feature, its values in sorted order. A feature with class names
            has those names here, so that splits may number their classes differently.
        output: The name of the feature to add.
    """

    means: Mapping[str, Any]
    scales: Mapping[str, Any]
    levels: Mapping[str, Sequence[Level]]
    output: str = "x"

    @classmethod
    def fit(
        cls, train: ClientData, numeric: _Names = (), categorical: _Names = (), *, output: str = "x"
    ) -> "Encoder":
        """Learns the statistics in one pass, which reads only these features.

        Args:
            train: The training data. Split first, so that nothing is learned from the test data.
            numeric: Features with one number in each example, or a vector of a fixed size.
            categorical: Features with one text, number or boolean in each example.
            output: The name of the vector.
        """
        numbers = _names(train, numeric, "numeric")
        categories = _names(train, categorical, "categorical")
        if not (names := numbers + categories) or len(set(names)) < len(names):
            raise InputError(f"numeric and categorical must name features, each once, not {names}.")
        if not isinstance(output, str):
            raise arguments.refusal("output", "a name", output)
        found = _checked(train, numbers, categories)
        counters: dict[str, Any] = {name: Moments(found[name], None, True) for name in numbers}
        summaries = summarise(train, counters | {name: Levels(None) for name in categories})
        means, scales, levels = {}, {}, {}
        for name, own in summaries.items():
            if name in categories:
                levels[name] = _levels(name, found[name], own.levels)
            elif np.isfinite([own.mean, own.std]).all():
                # The imputed values are at the mean, and so add to the count and not to the spread.
                spread = own.std * np.sqrt(own.count / (own.count + own.missing))
                means[name] = np.asarray(own.mean).tolist()
                scales[name] = np.where((own.min < own.max) & (spread > 0), spread, 1.0).tolist()
            else:
                why = "infinite values" if np.all(own.count) else "only missing values"
                raise InputError(
                    f"The feature {name!r} has {why} in the training data, so it has no mean. "
                    "Leave it out, or correct it with with_features."
                )
        return cls(means, scales, levels, output)

    @property
    def column_names(self) -> list[str]:
        """What each item of the vector is, such as `age`, `position/0` or `sex=f`."""
        names = []
        for name, mean in self.means.items():
            names += [f"{name}/{at}" for at in range(len(mean))] if np.ndim(mean) else [name]
        return names + [f"{name}={level}" for name, own in self.levels.items() for level in own]

    def __call__(
        self,
        data: ClientData,
        *,
        workers: int | None = None,
        path: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        memory_limit: int | None = None,
    ) -> ClientData:
        """Returns the data with the vector added. The options are those of `with_features`."""
        source, found = source_of(data), _checked(data, list(self.means), list(self.levels))
        for name, mean in self.means.items():
            if found[name].shape != np.shape(mean):
                raise InputError(f"{name!r} is {found[name]}, but had the shape {np.shape(mean)}.")
        for name, levels in self.levels.items():
            is_text = found[name].dtype == "string" or bool(found[name].class_names)
            if levels and is_text != isinstance(levels[0], str):
                raise InputError(
                    f"{name!r} is {found[name]} here, but held values such as {levels[0]!r} in the "
                    "training data. Import both with the same dtypes=. A function that changes a "
                    "label or its rows, as in map_clients or preprocess, drops its class names: "
                    "fit and encode before that step, or drop rows with filter_examples."
                )
        if self.output in inputs.by_name(source.features) and self.output not in found:
            raise InputError(
                f"The data already have a feature {self.output!r}, which would be lost. Rename it, "
                "or fit the encoder with another output=."
            )
        step = {"step": "encode", "numeric": [*self.means], "categorical": [*self.levels]}
        target = store.Target(path, overwrite, memory_limit)
        encode = _Encoding(self, source.features, found)
        return data_of(rows.with_features(source, encode, target, workers, step))

    def to_json(self) -> str:
        """Returns the encoder as JSON, which `from_json` reads back exactly."""
        return json.dumps({"format": _FORMAT, **vars(self)}, indent=1)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Encoder":
        """Returns the encoder that `to_json` gave this text for."""
        try:
            fields = json.loads(text)
            if fields.pop("format") != _FORMAT or [*fields["means"]] != [*fields["scales"]]:
                raise ValueError("it has another format")
            return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise InputError(f"This is not the JSON of an Encoder ({error!r}).") from error

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes `to_json` to a file, which appears only when it is complete."""

        def check(final: str) -> None:
            if os.path.lexists(final) and not (overwrite and os.path.isfile(final)):
                raise FileExistsError(f"{final} exists. Pass overwrite=True to replace a file.")

        with staging.staged(staging.local(path), check) as draft:
            pathlib.Path(draft).write_text(self.to_json())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Encoder":
        """Returns the encoder that `save` wrote."""
        return cls.from_json(pathlib.Path(staging.local(path)).read_bytes())


def _names(data: ClientData, given: _Names, argument: str) -> list[str]:
    names = [given] if isinstance(given, str) else given
    return [features.find(data, name, argument) for name in names]


def _checked(
    data: ClientData, numeric: list[str], categorical: list[str]
) -> dict[str, store.Feature]:
    """Returns the features with these names, after checking that they can be encoded."""
    everything = features.by_name(data)
    if absent := [name for name in numeric + categorical if name not in everything]:
        raise InputError(
            f"The encoder needs {absent}, but the features are {list(everything)[:40]}."
        )
    for name in numeric + categorical:
        own = everything[name]
        is_real = own.is_fixed and own.kind == "dense" and not own.dtype.startswith("complex")
        shape = own.shape or ()
        if name in categorical and not (is_real and shape == ()):
            raise InputError(
                f"A categorical feature has one value per example, but {name!r} is {own}."
            )
        if name in numeric and not (is_real and own.is_plain and len(shape) < 2 and 0 not in shape):
            raise InputError(
                f"A numeric feature is a number or a vector of fixed size, but {name!r} is {own}. "
                "List text under categorical=."
            )
    return {name: everything[name] for name in numeric + categorical}


def _levels(name: str, feature: store.Feature, counts: dict[Any, int] | None) -> list[Level]:
    if counts is None:
        raise InputError(
            f"{name!r} has too many distinct values to be one-hot: the limit is "
            f"{limits.MAX_LEVELS:,}. Leave it out, or join rare values with with_features."
        )
    if names := feature.class_names:
        return sorted({names[value] for value in counts if 0 <= value < len(names)})
    try:
        return [value.decode() if isinstance(value, bytes) else value for value in counts]
    except UnicodeDecodeError:
        raise InputError(f"The categorical feature {name!r} is not UTF-8 text.") from None


class _Encoding:
    """The function that `with_features` runs for an encoder, on data with this element."""

    def __init__(self, encoder: Encoder, element: Any, found: dict[str, store.Feature]) -> None:
        self._encoder, self._found, self._width = encoder, found, len(encoder.column_names)
        paths = (path for path, _ in nested.items(inputs.by_name(element)))
        self._paths = dict(zip(store.feature.schema(element).names, paths, strict=True))

    def __call__(self, batch: Mapping[Any, Any]) -> dict[str, np.ndarray]:
        encoder = self._encoder
        columns = {name: nested.at(batch, self._paths[name]) for name in self._found}
        count = len(next(iter(columns.values())))
        vectors, at = np.zeros((count, self._width), np.float32), 0
        for name, mean in encoder.means.items():
            values = columns[name].astype(np.float64).reshape(count, np.size(mean))
            scaled = (values - mean) / encoder.scales[name]
            scaled[self._found[name].is_missing(values)] = 0
            vectors[:, at : (at := at + np.size(mean))] = scaled
        for name, levels in encoder.levels.items():
            codes = _codes(columns[name], self._found[name], levels)
            known = np.flatnonzero(codes >= 0)
            vectors[known, at + codes[known]] = 1
            at += len(levels)
        return {encoder.output: vectors}


def _codes(values: np.ndarray, feature: store.Feature, levels: Sequence[Level]) -> np.ndarray:
    """Returns the position of each value among the levels, or -1."""
    if feature.dtype == "string":
        text = pa.array(values, pa.large_binary())
        return pc.index_in(text, pa.array(levels, text.type)).fill_null(-1).to_numpy()
    positions: dict[Any, int] = {level: at for at, level in enumerate(levels)}
    if values.dtype.kind in "fV":
        # 0.1 is one category at any precision, so the wider side is rounded to the narrower.
        exact = np.array(levels, float)
        with np.errstate(over="ignore", invalid="ignore"):
            if values.dtype == float and (exact % 1).any() and (exact == exact.astype("f")).all():
                values = values.astype(np.float32)
            rounded = exact.astype(values.dtype).astype(float).tolist()
        positions = {level: at for at, level in enumerate(rounded)} | positions
        values = values.astype(float)
    distinct, places = np.unique(values, return_inverse=True)
    keys = distinct.tolist()
    if feature.class_names:
        keys = map(dict(enumerate(feature.class_names)).get, keys)
    return np.array([positions.get(key, -1) for key in keys], np.int64)[places]
