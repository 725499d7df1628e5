"""The count, mean, spread, range and levels of each feature, in one pass."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata import store
from tff_clientdata.analysis.features import by_name, only
from tff_clientdata.analysis.tally import Tally, counted
from tff_clientdata.base import arguments, arrow, limits
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import cuts, offsets_of
from tff_clientdata.sources import bulk, stored
from tff_clientdata.sources.source import source_of
from tff_clientdata.store.flat import flatten

if TYPE_CHECKING:
    from tff_clientdata import ClientData

_VALUES_AT_ONCE = 1 << 16  # As float64 they stay in the processor's cache.
_DECODED_AT_ONCE = 1 << 18  # Bytes of image files.
_MAX_LEVEL_BYTES = 16 << 20


class FeatureSummary(dict[str, Any]):
    """The figures of one feature, as attributes and as a dict, which `pandas.DataFrame` takes.

    With `per_client` or `per_column`, each figure is an array with an axis for clients, or for
    columns, or both in that order, and `levels` is a list with a dict for each client.

    Attributes:
        count: How many values there are, not counting the missing ones.
        missing: How many values are NaN, empty text, or the category -1.
        mean: Their mean; NaN if there is no value. This and the next three are `None` for text.
        std: Their standard deviation, as that of a whole population.
        min: The smallest.
        max: The largest.
        levels: For text, `{value: count}` in sorted order, without the empty text. It is `None`
            for numbers, and for free text: past 100,000 distinct values, or 16 MiB of them.
    """

    def __getattr__(self, figure: str) -> Any:
        if figure not in self:
            raise AttributeError(f"A summary has {list(self)}, and no {figure!r}.")
        return self[figure]


def _summary(*figures: Any, levels: Any = None) -> FeatureSummary:
    names = "count", "missing", "mean", "std", "min", "max"
    return FeatureSummary(itertools.zip_longest(names, figures), levels=levels)


def features(
    data: ClientData, per_client: bool = False, *, per_column: bool = False
) -> dict[str, FeatureSummary]:
    """Returns a `FeatureSummary` of each feature, by its name, from one pass in bounded memory.

    A feature with many values in an example is summarised over all of them: an image over its
    pixels, and a sparse feature over the values that it stores. Complex features are left out.

    Args:
        data: Any `ClientData`. To read fewer features, `select` them first.
        per_client: Whether to give figures for each client, in the order of `client_ids`.
        per_column: Whether to give figures for each index of the last axis, where that has a
            fixed size: each column of a vector of numbers, or each channel of an image.
    """
    num_clients = len(source_of(data)) if arguments.flag("per_client", per_client) else None
    per_column, found = arguments.flag("per_column", per_column), by_name(data)
    counters = {
        name: Levels(num_clients)
        if own.dtype == "string"
        else Moments(own, num_clients, per_column)
        for name, own in found.items()
        if not own.dtype.startswith("complex")
    }
    return summarise(data, counters) if counters else {}


def summarise(
    data: ClientData, counters: Mapping[str, Levels | Moments]
) -> dict[str, FeatureSummary]:
    """Passes these features through their counters, reading no others."""
    source = stored.with_known_text(only(data, list(counters)))
    for owners, batch in bulk.batches(source, "Summarising"):
        columns = zip(counters.values(), source.gatherer.features, batch.columns, strict=True)
        for counter, feature, column in columns:
            for values, counts, clients in _flat_values(feature, column, owners):
                firsts = np.flatnonzero(np.diff(clients, prepend=-1))
                bounds = offsets_of(counts)[np.append(firsts, len(clients))]
                counter.add(values, clients[firsts], bounds)
    return {name: counter.summary() for name, counter in counters.items()}


def _flat_values(
    feature: store.Feature, column: pa.Array, owners: np.ndarray
) -> Iterator[tuple[pa.Array, np.ndarray, np.ndarray]]:
    """Yields the values of some examples, how many each example has, and each one's client."""
    if feature.kind != "image":
        values, counts = flatten(feature, column)["values"]
        yield values, counts * feature.parts[0].width, owners
        return
    for start, stop in cuts(pc.binary_length(column).to_numpy(), _DECODED_AT_ONCE):
        images = store.to_arrays(feature, pa.record_batch({"image": column[start:stop]}))
        pixels = np.concatenate([image.reshape(-1) for image in images])
        yield pa.array(pixels), np.array([image.size for image in images]), owners[start:stop]


class Moments:
    """The running figures of numbers, joined as by Chan, Golub and LeVeque (1979).

    Args:
        feature: What the numbers are of.
        num_clients: How many clients to keep figures for, or `None` to pool them.
        per_column: As in `features`.
    """

    def __init__(self, feature: store.Feature, num_clients: int | None, per_column: bool) -> None:
        has_columns = per_column and feature.kind != "sparse" and feature.shape
        columns = (feature.shape or ())[-1] if has_columns else None
        self._shape = tuple(size for size in (num_clients, columns) if size)
        self._is_pooled, shape = num_clients is None, (num_clients or 1, columns or 1)
        if 6 * math.prod(shape) > limits.MAX_TABLE_CELLS:
            raise InputError(
                f"Figures for {shape[0]:,} clients by {shape[1]:,} columns are too many. Drop "
                "per_client or per_column, or summarise a subset of the clients."
            )
        self._count, self._missing = np.zeros((2, *shape), np.int64)
        self._mean, self._squares = np.zeros((2, *shape))
        # Integers keep their dtype, since float64 would round the largest.
        self._is_whole = "int" in feature.dtype and not feature.class_names
        self._feature = feature
        limit: Any = np.iinfo(feature.dtype) if self._is_whole else None
        self._min = np.full(shape, *((limit.max, limit.dtype) if limit else (np.nan,)))
        self._max = np.full(shape, *((limit.min, limit.dtype) if limit else (np.nan,)))

    def add(self, values: pa.Array, clients: np.ndarray, bounds: np.ndarray) -> None:
        """Adds the values of distinct clients, each of which has those between two `bounds`."""
        width = self._count.shape[1]
        rows, bounds = values.to_numpy(zero_copy_only=False).reshape(-1, width), bounds // width
        if self._feature.class_names:
            rows = np.where(self._feature.is_missing(rows), np.nan, rows)
        if self._is_pooled:
            clients, bounds = np.zeros(1, np.int64), bounds[[0, -1]]
        for start in range(0, len(rows), step := _VALUES_AT_ONCE // width + 1):
            own = (bounds - start).clip(0, step)
            has_any = own[1:] > own[:-1]
            with np.errstate(invalid="ignore", over="ignore"):  # Infinities have no spread.
                self._add(rows[start : start + step], clients[has_any], own[:-1][has_any])

    def _add(self, rows: np.ndarray, clients: np.ndarray, starts: np.ndarray) -> None:
        sizes, numbers = np.diff(starts, append=len(rows)), rows.astype(np.float64)
        self._min[clients] = np.fmin(self._min[clients], np.fmin.reduceat(rows, starts))
        self._max[clients] = np.fmax(self._max[clients], np.fmax.reduceat(rows, starts))
        is_missing = np.isnan(numbers)
        missing = np.add.reduceat(is_missing, starts, dtype=np.int64) if is_missing.any() else 0
        count = sizes[:, None] - missing
        numbers[is_missing] = 0
        mean = np.add.reduceat(numbers, starts) / np.maximum(count, 1)
        numbers -= mean.repeat(sizes, 0)
        numbers[is_missing] = 0
        before, earlier = self._count[clients], self._mean[clients]
        share, shift = count / np.maximum(before + count, 1), mean - earlier
        squares = np.add.reduceat(numbers * numbers, starts)
        self._squares[clients] += squares + shift * (before * share) * shift
        self._mean[clients] = np.where(np.isfinite(shift), earlier + shift * share, earlier + mean)
        self._count[clients] += count
        self._missing[clients] += missing

    def summary(self) -> FeatureSummary:
        """Returns the figures so far."""
        is_empty = self._count == 0
        figures = [self._mean, np.sqrt(self._squares / np.maximum(self._count, 1))]
        figures += [self._min, self._max]
        if is_empty.any() or not self._is_pooled:
            figures = [np.where(is_empty, np.nan, figure) for figure in figures]
        shaped = (own.reshape(self._shape) for own in (self._count, self._missing, *figures))
        return _summary(*(own if own.ndim else own.item() for own in shaped))


class Levels:
    """The running counts of distinct values. `num_clients` is as for `Moments`."""

    def __init__(self, num_clients: int | None) -> None:
        self._is_pooled = num_clients is None
        self._count, self._missing = np.zeros((2, num_clients or 1), np.int64)
        self._pooled: Tally | None = Tally()
        self._by_client = Tally()

    def add(self, values: pa.Array, clients: np.ndarray, bounds: np.ndarray) -> None:
        """Does what `Moments.add` does."""
        if pa.types.is_floating(values.type):
            values = pc.add(values.cast(pa.float64()), 0.0)  # Arrow would tell -0.0 from 0.0.
        is_known = ~arrow.is_missing(values)
        if self._is_pooled:
            clients, bounds = np.zeros(1, np.int64), bounds[[0, -1]]
        counts = np.diff(offsets_of(is_known)[bounds])
        self._count[clients] += counts
        self._missing[clients] += np.diff(bounds) - counts
        if self._pooled is None:
            return
        self._pooled.add(counted(values := values.filter(is_known)))
        total = self._pooled.total()
        if total and (len(total) > limits.MAX_LEVELS or total.nbytes > _MAX_LEVEL_BYTES):
            self._pooled, self._by_client = None, Tally()
        elif not self._is_pooled:
            self._by_client.add(counted(values, clients.repeat(counts)))

    def summary(self) -> FeatureSummary:
        """Returns the figures so far."""
        found: list[dict[Any, int]] = [{} for _ in self._count]
        if self._pooled and (
            total := (self._pooled if self._is_pooled else self._by_client).total()
        ):
            columns = total.sort_by("value").to_pydict()
            clients = columns.get("client", [0] * len(total))
            for client, value, count in zip(
                clients, columns["value"], columns["count"], strict=True
            ):
                found[client][value] = count
        if self._is_pooled:
            levels = self._pooled and found[0]
            return _summary(self._count.item(), self._missing.item(), levels=levels)
        return _summary(self._count, self._missing, levels=self._pooled and found)
