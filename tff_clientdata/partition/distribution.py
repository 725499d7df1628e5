"""Label skew given as a table."""

import dataclasses
import reprlib
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.partition import checks
from tff_clientdata.partition.base import Assignment, ByColumn, Columns, named, numbered
from tff_clientdata.partition.dealing import Cells, deal, proportional_sizes
from tff_clientdata.partition.labels import Labels, encode_column


@runtime_checkable
class NamedCounts(Protocol):
    """A clients x labels table that names its rows and columns, as `stats.label_counts` gives."""

    @property
    def client_ids(self) -> Sequence[str]: ...
    @property
    def labels(self) -> np.ndarray: ...
    @property
    def counts(self) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class Distribution(ByColumn):
    """Divides each label's rows among the clients as a table says.

    A general form of the partition of MNIST in Li et al., "Federated Optimization in Heterogeneous
    Networks" (2020), where each client holds two labels in log-normal amounts.

    Attributes:
        weights: A clients x labels table. A client gets no rows of a label whose weight is zero.
            The result of `stats.label_counts`, or a pandas frame with named rows and columns,
            also gives `client_ids` and `labels`.
        by: The label column.
        rescale: Whether each label's rows are all divided in proportion to its weights. If false,
            the weights are exact numbers of rows.
        min_per_label: With `rescale`, the rows that each non-zero cell gets before the rest are
            divided.
        allow_empty: Whether a client may end up with no rows.
        drop_remainder: Whether rows that the table does not ask for may be left out.
        client_ids: The id of each row of the table. By default, clients are numbered.
        labels: The label of each column of the table, matched by value. By default, the columns
            are the labels of `by` in sorted order.
        seed: Fixes which rows go where; `None` draws one.
    """

    weights: Sequence[Sequence[float]] | np.ndarray | NamedCounts
    by: str
    rescale: bool = True
    min_per_label: int = 0
    allow_empty: bool = False
    drop_remainder: bool = False
    client_ids: Sequence[str] | None = None
    labels: Sequence[Any] | None = None

    def _checked(self) -> dict[str, Any]:
        weights, ids, labels = _with_names(self.weights)
        table = arguments.amounts("weights", weights, 2, "a clients x labels table of numbers")
        ids = ids if self.client_ids is None else self.client_ids
        labels = labels if self.labels is None else self.labels
        if ids is not None:
            ids = checks.client_ids("client_ids", ids)
            checks.one_each("client_ids", ids, len(table), "rows in weights")
        if labels is not None:
            labels = tuple(map(_plain, labels))
            checks.distinct("labels", labels)
            checks.one_each("labels", labels, table.shape[1], "columns in weights")
        least = arguments.integer("min_per_label", self.min_per_label, minimum=0, maximum=2**31)
        if not arguments.flag("rescale", self.rescale) and (least or (table % 1).any()):
            raise InputError(
                "With rescale=False, weights must be whole numbers of rows and min_per_label 0. "
                "For proportions, pass rescale=True."
            )
        return {
            "weights": tuple(map(tuple, table.tolist())),
            "rescale": bool(self.rescale),
            "min_per_label": least,
            "allow_empty": arguments.flag("allow_empty", self.allow_empty),
            "client_ids": ids,
            "labels": labels,
        }

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        labels = encode_column(columns, self.by)
        table = self._counts(labels, rng)
        sizes = table.sum(axis=1)
        if not sizes.all() and not self.allow_empty:
            empty = repr(self.client_ids[sizes.argmin()]) if self.client_ids else sizes.argmin()
            raise InputError(
                f"weights leaves client {empty} with no rows. Raise its weights or "
                "min_per_label, or pass allow_empty=True."
            )
        client, label = np.nonzero(table)
        clients = deal(labels, Cells(label, client, table[client, label]), rng)
        return named(self.client_ids, clients) if self.client_ids else numbered(len(table), clients)

    def _counts(self, labels: Labels, rng: np.random.Generator) -> np.ndarray:
        weights = self._weights_of(labels)
        table = (weights > 0) * float(self.min_per_label) if self.rescale else weights
        for code, supply in enumerate(labels.counts):
            rest = int(supply) - int(table[:, code].sum())
            if self.rescale and rest > 0 and weights[:, code].any():
                # In a fixed order, the first clients would win every tie in rounding.
                holders = rng.permutation(np.flatnonzero(weights[:, code]))
                table[holders, code] += proportional_sizes(rest, weights[holders, code])
            request = f"For label {labels.name(code)} of {self.by!r}, the table"
            checks.uses_all(request, int(table[:, code].sum()), supply, self.drop_remainder)
        return table.astype(np.int64)

    def _weights_of(self, labels: Labels) -> np.ndarray:
        """Returns the table with a column for each of these labels, in their order."""
        weights = np.array(self.weights, np.float64)
        if self.labels is None:
            if weights.shape[1] != len(labels.counts):
                raise InputError(
                    f"weights has shape {weights.shape}, but {self.by!r} has {len(labels.counts)} "
                    "labels. Pass a row for each client and a column for each label."
                )
            return weights
        columns = {label: column for column, label in enumerate(self.labels)}
        matched = np.array([columns.pop(_plain(label), -1) for label in labels.values])
        if (matched < 0).all() or ((matched < 0).any() and not self.drop_remainder):
            raise InputError(
                f"{self.by!r} has the label {labels.name(matched.argmin())}, but the clients' "
                f"labels are {reprlib.repr(list(self.labels))}. Spell the labels alike in both, "
                "or pass drop_remainder=True to leave out labels that no client has."
            )
        for label, column in columns.items():  # The labels that no row has.
            if not self.rescale:
                request = f"For label {label!r} of {self.by!r}, the table"
                checks.uses_all(request, int(weights[:, column].sum()), 0, self.drop_remainder)
        return weights[:, matched] * (matched >= 0)


def _with_names(weights: Any) -> tuple[Any, Any, Any]:
    """Returns a table, and the names of its rows and of its columns where it has any."""
    if isinstance(weights, NamedCounts):
        return weights.counts, weights.client_ids, weights.labels
    if not hasattr(weights, "axes"):
        return weights, None, None
    return weights, _names_on(weights.axes[0]), _names_on(weights.axes[-1])


def _names_on(axis: Any) -> Any:
    """Returns a pandas index, unless it is the 0, 1, ... that a frame gets by default."""
    return None if axis.name is None and list(axis) == list(range(len(axis))) else axis


def _plain(label: Any) -> Any:
    """Returns a label as a JSON value that equals the same label from any other source."""
    value = label.item() if isinstance(label, np.number | np.bool_) else label
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if isinstance(value, int | float) else str(value)
