"""Statistics of any `ClientData`. On a store or a view of one, they do not import TensorFlow."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tff_clientdata.analysis import text
from tff_clientdata.analysis.counting import LabelCounter, small_integers
from tff_clientdata.analysis.feature_summaries import FeatureSummary, features
from tff_clientdata.analysis.features import by_name
from tff_clientdata.analysis.summary import LabelSummary, Spread, Summary
from tff_clientdata.analysis.token_counts import token_counts
from tff_clientdata.base import limits
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources import stored
from tff_clientdata.sources.ids import Ids
from tff_clientdata.sources.source import source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

__all__ = [
    "FeatureSummary",
    "LabelCounts",
    "LabelSummary",
    "Spread",
    "Summary",
    "features",
    "label_counts",
    "label_distances",
    "summarize",
    "token_counts",
]


class _Pair(NamedTuple):
    labels: np.ndarray
    counts: np.ndarray


class LabelCounts(_Pair):
    """A pair of labels and their counts.

    Attributes:
        labels: The distinct values, sorted, in the form that `arrays` gives: text is `bytes`.
        counts: int64 of shape `[clients, labels]`, in the order of `client_ids`.
    """

    _ids: Ids

    @classmethod
    def of(cls, ids: Ids, labels: np.ndarray, counts: np.ndarray) -> LabelCounts:
        """Returns the pair, which also knows whose counts they are."""
        made = cls(labels, counts)
        made._ids = ids
        return made

    @property
    def client_ids(self) -> list[Any]:
        """The client of each row of `counts`."""
        return self._ids.as_list()

    @property
    def frequencies(self) -> np.ndarray:
        """The counts as shares of each client. Rows add up to 1, or to 0 for an empty client."""
        return self.counts / np.maximum(self.counts.sum(1, keepdims=True), 1)


def summarize(data: ClientData, label: str | int | None = None) -> Summary:
    """Returns the number, sizes and features of the clients and, with a label, their skew.

    Without a label, a store answers from its index. With one, only that feature is read. Memory
    grows with clients plus labels, not with their product or with the examples.

    Args:
        data: Any `ClientData`. One that runs your functions is read in full.
        label: A feature with one number, bool or text per example; `"meta/age"` if it is nested.

    Raises:
        InputError: If the label is unknown, is not a scalar or has a NaN, or a client is endless.
    """
    source_of(data)
    counter = None if label is None else LabelCounter(data, label)
    sizes, num_bytes = _measure(data, None if counter is None else counter.sizes)
    return Summary(
        num_clients=len(data),
        num_examples=int(sizes.sum()),
        num_empty_clients=int((sizes == 0).sum()),
        sizes=Spread.of(sizes),
        features={name: str(feature) for name, feature in by_name(data).items()},
        num_bytes=num_bytes,
        label=_label_summary(counter, sizes) if counter and sizes.any() else None,
    )


def label_counts(data: ClientData, label: str | int) -> LabelCounts:
    """Returns the labels that occur, and how many examples of each every client has.

    Args:
        data: Any `ClientData`.
        label: As in `summarize`.

    Raises:
        InputError: As in `summarize`, or if the table would have over 2**30 cells.
    """
    source = source_of(data)
    if counted := small_integers(source, label):
        return LabelCounts.of(source.ids, *counted)
    counter = LabelCounter(data, label)
    width = len(counter.labels)
    if len(data) * width > limits.MAX_TABLE_CELLS:
        raise InputError(
            f"A table of {len(data):,} clients by {width:,} values of {counter.name!r} is too "
            "large. Use summarize or label_distances, or count a subset of the clients."
        )
    return LabelCounts.of(source.ids, counter.labels, counter.table(np.arange(width), width))


def label_distances(data: ClientData, label: str | int) -> np.ndarray:
    """Returns each client's total variation distance from the pooled mix of labels.

    The result is in the order of `client_ids`, from 0 to 1, with NaN for an empty client. The
    arguments and the cost are those of `summarize`.
    """
    source_of(data)
    counter = LabelCounter(data, label)
    return _skew(counter, counter.sizes)[0]


def _skew(counter: LabelCounter, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each client's distance from the pool, and its number of distinct labels."""
    pooled = counter.totals / max(counter.totals.sum(), 1)
    distances, distinct = np.full(len(sizes), np.nan), np.zeros(len(sizes), np.int64)
    for clients, labels, counts in counter.cells():
        # Half the sum of |p - q| is the sum of its positive terms, so absent labels add nothing.
        excess = np.maximum(counts / sizes[clients] - pooled[labels], 0)
        starts = np.flatnonzero(np.diff(clients, prepend=-1))
        distances[clients[starts]] = np.add.reduceat(excess, starts)
        distinct[clients[starts]] = np.diff(starts, append=len(clients))
    return distances, distinct


def _label_summary(counter: LabelCounter, sizes: np.ndarray) -> LabelSummary:
    distances, distinct = (values[sizes > 0] for values in _skew(counter, sizes))
    return LabelSummary(
        name=counter.name,
        values=text.plain(counter.labels),
        counts=counter.totals.tolist(),
        per_client=Spread.of(distinct),
        distance=Spread.of(distances),
        weighted_distance=float(np.average(distances, weights=sizes[sizes > 0])),
    )


def _measure(data: ClientData, sizes: np.ndarray | None) -> tuple[np.ndarray, int]:
    """Returns the clients' sizes and their examples' bytes, reading them only if it must."""
    listed = by_name(data).values()
    if all(f.is_fixed and f.parts[0].dtype != "string" for f in listed):
        sizes = data.client_sizes() if sizes is None else sizes
        each = sum(math.prod(f.parts[0].inner) * f.numpy_dtype.itemsize for f in listed)
        return sizes, int(sizes.sum()) * each
    if isinstance(source := source_of(data), stored.StoreSource):
        return data.client_sizes(), source.store.num_bytes
    found, num_bytes, seen = np.zeros(len(data), np.int64), 0, 0
    for columns, counts, continued in source.chunks():
        found[seen - continued : (seen := seen - continued + len(counts))] += counts
        num_bytes += source.gatherer.nbytes(columns)
    return found if sizes is None else sizes, num_bytes
