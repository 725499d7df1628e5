"""Statistics of any `ClientData`. On a store or a view of one, they do not import TensorFlow."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np

from tff_clientdata.analysis import distances, overview, text
from tff_clientdata.analysis.counting import LabelCounter, small_integers
from tff_clientdata.analysis.feature_summaries import FeatureSummary, features
from tff_clientdata.analysis.features import by_name
from tff_clientdata.analysis.scores import score_percentiles
from tff_clientdata.analysis.summary import LabelSummary, Spread, Summary
from tff_clientdata.analysis.token_counts import token_counts
from tff_clientdata.base import arguments, limits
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
    "score_percentiles",
    "summarize",
    "token_counts",
]

_SEARCHED_BYTES = 256e6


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
        """The counts as shares of each client's labels. Rows add up to 1, or 0 if it has none."""
        return self.counts / np.maximum(self.counts.sum(1, keepdims=True), 1)


def summarize(
    data: ClientData, label: str | int | None = None, *, missing: bool | None = None
) -> Summary:
    """Returns the clients' number, sizes, features and attributes and, with a label, their skew.

    A store's sizes come from its index. For a label, only that feature is read. Memory grows with
    clients plus labels, not with their product or with the examples.

    Args:
        data: Any `ClientData`. One that runs your functions is read in full.
        label: A feature with one number, bool or text per example; `"meta/age"` if it is nested.
            It may also hold a list of labels or a multi-hot vector, of which each label counts.
        missing: Whether to read floats, text and categories, to count their missing values. By
            default they are read if they are on this machine and take up to about 256 MB.

    Raises:
        InputError: If the label is unknown, of another kind or missing, or a client is endless.
    """
    attributes, budget = source_of(data).attributes, _SEARCHED_BYTES
    if missing is not None:
        budget = math.inf if arguments.flag("missing", missing) else -1
    counter = None if label is None else LabelCounter(data, label)
    sizes, num_bytes = _measure(data, None if counter is None else counter.sizes)
    return Summary(
        num_clients=len(data),
        num_examples=int(sizes.sum()),
        num_empty_clients=int((sizes == 0).sum()),
        sizes=Spread.of(sizes),
        features={name: str(feature) for name, feature in by_name(data).items()},
        num_bytes=num_bytes,
        label=_label_summary(counter, sizes) if counter and len(counter.labels) else None,
        missing=overview.missing_values(data, int(sizes.sum()), budget),
        attributes={name: overview.describe_attribute(own) for name, own in attributes.items()},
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


def label_distances(
    data: ClientData, label: str | int, metric: distances.Metric = "total_variation"
) -> np.ndarray:
    """Returns each client's distance from the pooled mix of labels.

    The result is in the order of `client_ids`, from 0 to 1, with NaN for a client without labels.

    Args:
        data: Any `ClientData`.
        label: As in `summarize`.
        metric: `"total_variation"`, `"hellinger"`, or `"jensen_shannon"`: the square root of that
            divergence, in bits.
    """
    source_of(data)
    arguments.choice("metric", metric, get_args(distances.Metric))
    return distances.of_clients(LabelCounter(data, label))[0][metric]


def _label_summary(counter: LabelCounter, sizes: np.ndarray) -> LabelSummary:
    by_metric, distinct = distances.of_clients(counter)
    found = {metric: values[distinct > 0] for metric, values in by_metric.items()}
    return LabelSummary(
        name=counter.name,
        values=text.plain(counter.labels),
        counts=counter.totals.tolist(),
        per_client=Spread.of(distinct[sizes > 0]),
        distance=Spread.of(found["total_variation"]),
        weighted_distance=float(np.average(found["total_variation"], weights=sizes[distinct > 0])),
        hellinger=Spread.of(found["hellinger"]),
        jensen_shannon=Spread.of(found["jensen_shannon"]),
    )


def _measure(data: ClientData, sizes: np.ndarray | None) -> tuple[np.ndarray, int]:
    """Returns the clients' sizes and their examples' bytes, reading them only if it must."""
    source = source_of(data)
    if source.gatherer.is_plain:
        sizes = data.client_sizes() if sizes is None else sizes
        return sizes, int(sizes.sum()) * source.gatherer.plain_bytes
    if isinstance(source, stored.StoreSource):
        return data.client_sizes(), source.store.num_bytes
    found, num_bytes = np.zeros(len(data), np.int64), 0
    for clients, (columns, counts, _) in source.placed_chunks():
        found[clients] += counts
        num_bytes += source.gatherer.nbytes(columns)
    return found if sizes is None else sizes, num_bytes
