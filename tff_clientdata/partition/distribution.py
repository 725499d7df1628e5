"""Label skew given as a table."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.partition import checks
from tff_clientdata.partition.base import Assignment, ByColumn, Columns, numbered
from tff_clientdata.partition.dealing import Cells, deal, proportional_sizes
from tff_clientdata.partition.labels import Labels, encode_column


@dataclasses.dataclass(frozen=True)
class Distribution(ByColumn):
    """Divides each label's rows among the clients as a table says.

    A general form of the partition of MNIST in Li et al., "Federated Optimization in Heterogeneous
    Networks" (2020), where each client holds two labels in log-normal amounts.

    Attributes:
        weights: A clients x labels table, with labels in sorted order, as `stats.label_counts`
            returns it. A client gets no rows of a label whose weight is zero.
        by: The label column.
        rescale: Whether each label's rows are all divided in proportion to its weights. If false,
            the weights are exact numbers of rows.
        min_per_label: With `rescale`, the rows that each non-zero cell gets before the rest are
            divided.
        allow_empty: Whether a client may end up with no rows.
        drop_remainder: Whether rows that the table does not ask for may be left out.
        seed: Fixes which rows go where; `None` draws one.
    """

    weights: Sequence[Sequence[float]] | np.ndarray
    by: str
    rescale: bool = True
    min_per_label: int = 0
    allow_empty: bool = False
    drop_remainder: bool = False

    def _checked(self) -> dict[str, Any]:
        table = arguments.amounts("weights", self.weights, 2, "a clients x labels table of numbers")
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
        }

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        labels = encode_column(columns, self.by)
        table = self._counts(labels, rng)
        sizes = table.sum(axis=1)
        if not sizes.all() and not self.allow_empty:
            raise InputError(
                f"weights leaves client {sizes.argmin()} with no rows. Raise its weights or "
                "min_per_label, or pass allow_empty=True."
            )
        client, label = np.nonzero(table)
        return numbered(len(table), deal(labels, Cells(label, client, table[client, label]), rng))

    def _counts(self, labels: Labels, rng: np.random.Generator) -> np.ndarray:
        weights = np.array(self.weights, np.float64)
        if weights.shape[1] != len(labels.counts):
            raise InputError(
                f"weights has shape {weights.shape}, but {self.by!r} has {len(labels.counts)} "
                "labels. Pass a row for each client and a column for each label."
            )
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
