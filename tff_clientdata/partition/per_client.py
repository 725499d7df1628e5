"""Label skew in which each client, of a fixed size, draws its own mix of labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import group_order, offsets_of
from tff_clientdata.partition import checks
from tff_clientdata.partition.base import Assignment, ByColumn, Columns, numbered
from tff_clientdata.partition.dealing import Cells, apportion, deal, join, total_by
from tff_clientdata.partition.draws import dirichlet_counts
from tff_clientdata.partition.labels import Labels, encode, encode_classes
from tff_clientdata.partition.sizes import check_listed, client_sizes, listed_sizes


class _FixedSizes(ByColumn):
    """The parameters that set the clients' sizes."""

    num_clients: int
    sizes: int | Sequence[int] | Sequence[float] | None
    drop_remainder: bool

    def _checked(self) -> dict[str, Any]:
        sizes = self.sizes
        if isinstance(sizes, int | np.integer):
            sizes = arguments.integer("sizes", sizes)
        elif sizes is not None:
            sizes = check_listed(sizes)
            checks.one_each("sizes", sizes, self.num_clients, "clients")
        return {"sizes": sizes}

    def _sizes(self, num_rows: int) -> np.ndarray:
        equal = client_sizes(num_rows, self.num_clients)
        if self.sizes is None:
            return equal
        listed = [self.sizes] * self.num_clients if isinstance(self.sizes, int) else self.sizes
        return listed_sizes(listed, num_rows, self.drop_remainder)


@dataclasses.dataclass(frozen=True)
class DirichletPerClient(_FixedSizes):
    """Fills clients of exact sizes, each from its own label mix drawn from Dirichlet(alpha).

    The scheme is from Hsu et al., "Measuring the Effects of Non-Identical Data Distribution for
    Federated Visual Classification" (2019), without replacement as in Acar et al., "Federated
    Learning Based on Dynamic Regularization" (2021). Hsu et al. multiply their alpha by the
    labels' frequencies; here it is each label's own. A label that runs out is rationed in
    proportion to demand, and its clients go on with their mixes over the labels that remain.

    Attributes:
        num_clients: The number of clients.
        by: The label column.
        alpha: The concentration, or one for each label in sorted order. Smaller is more skewed.
        sizes: One size for all clients, or a count or a fraction for each. By default, all rows
            are used and sizes differ by at most one.
        drop_remainder: Whether `sizes` may leave rows out.
        seed: Fixes the partition; `None` draws one.
    """

    num_clients: int
    by: str
    alpha: float | Sequence[float]
    sizes: int | Sequence[int] | Sequence[float] | None = None
    drop_remainder: bool = False

    def _checked(self) -> dict[str, Any]:
        # A pandas Series names its labels, and `value_counts` lists them by frequency.
        alpha = self.alpha.sort_index() if hasattr(self.alpha, "sort_index") else self.alpha
        return {**super()._checked(), "alpha": checks.concentration("alpha", alpha)}

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        sizes, labels = self._sizes(num_rows), encode_classes(columns, self.by)
        alpha = checks.one_each("alpha", self.alpha, len(labels.counts), f"labels in {self.by!r}")
        cells = _fill(sizes, labels.counts, alpha, rng)
        return numbered(self.num_clients, deal(labels, cells, rng))


@dataclasses.dataclass(frozen=True)
class Pachinko(_FixedSizes):
    """Fills clients of exact sizes from a two-level mix: coarse labels, then fine ones in each.

    The scheme that made federated CIFAR-100 in Reddi et al., "Adaptive Federated Optimization"
    (2021), with its default concentrations. The paper fills clients one after another, so the last
    take what is left; here a label that runs out is rationed among all who drew it.

    Attributes:
        num_clients: The number of clients.
        by: The column of fine labels.
        coarse: The column of coarse labels. Each fine label must belong to one.
        alpha: The concentration over coarse labels.
        beta: The concentration over the fine labels within a coarse one.
        sizes: As for `DirichletPerClient`.
        drop_remainder: Whether `sizes` may leave rows out.
        seed: Fixes the partition; `None` draws one.
    """

    num_clients: int
    by: str
    coarse: str
    alpha: float = 0.1
    beta: float = 10.0
    sizes: int | Sequence[int] | Sequence[float] | None = None
    drop_remainder: bool = False

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.by, self.coarse)

    def _checked(self) -> dict[str, Any]:
        if checks.column_name("coarse", self.coarse) == self.by:
            raise InputError(
                f"by and coarse are both {self.by!r}. With one level, use DirichletPerClient."
            )
        return {
            **super()._checked(),
            "alpha": arguments.number("alpha", self.alpha, *checks.ALPHA_RANGE),
            "beta": arguments.number("beta", self.beta, *checks.ALPHA_RANGE),
        }

    def _assign(self, num_rows: int, columns: Columns, rng: np.random.Generator) -> Assignment:
        sizes = self._sizes(num_rows)
        fine, coarse = encode_classes(columns, self.by), encode_classes(columns, self.coarse)
        parents = self._parents(fine, coarse)
        count = len(coarse.counts)
        top = _fill(sizes, coarse.counts, np.full(count, self.alpha), rng)
        parts = []
        for children, cells in zip(
            _members(parents, count), _members(top.label, count), strict=True
        ):
            if len(cells):
                clients = encode(top.client[cells], "Clients")
                wanted = total_by(clients.codes, top.rows[cells], len(clients.values))
                part = _fill(wanted, fine.counts[children], np.full(len(children), self.beta), rng)
                parts.append(Cells(children[part.label], clients.values[part.client], part.rows))
        return numbered(self.num_clients, deal(fine, join(parts), rng))

    def _parents(self, fine: Labels, coarse: Labels) -> np.ndarray:
        parents = np.empty(len(fine.counts), np.int64)
        parents[fine.codes] = coarse.codes
        if (strays := parents[fine.codes] != coarse.codes).any():
            raise InputError(
                f"Label {fine.name(fine.codes[strays.argmax()])} of {self.by!r} appears under "
                f"several labels of {self.coarse!r}. Each fine label (by) must belong to one "
                "coarse label; check that the two are not swapped."
            )
        return parents


def _members(groups: np.ndarray, num_groups: int) -> list[np.ndarray]:
    return np.split(
        group_order(groups), offsets_of(np.bincount(groups, minlength=num_groups))[1:-1]
    )


def _fill(
    sizes: np.ndarray, supply: np.ndarray, alpha: np.ndarray, rng: np.random.Generator
) -> Cells:
    """Draws every client's rows in rounds. Each round but the last exhausts at least one label.

    No clients x labels table of mixes is kept. Given the rows that a client holds of the labels
    that remain, its mix over those is Dirichlet(alpha + held): a Beta-distributed part follows the
    held rows, and the rest is a fresh draw from Dirichlet(alpha).
    """
    lacking, supply = sizes.copy(), supply.copy()
    held = Cells(*np.zeros((3, 0), np.int64))
    parts = []
    while lacking.any():
        clients, labels = np.flatnonzero(lacking), np.flatnonzero(supply)
        held = held.where((lacking[held.client] > 0) & (supply[held.label] > 0))
        weight = rng.standard_gamma(total_by(held.client, held.rows, len(sizes))[clients])
        fresh_weight = rng.standard_gamma(alpha[labels].sum(), len(clients))
        share = np.divide(weight, weight + fresh_weight, out=0 * weight, where=weight > 0)
        repeats = np.zeros_like(lacking)
        repeats[clients] = rng.binomial(lacking[clients], share)
        again = held._replace(rows=apportion(repeats, held.client, held.rows, rng))
        client, label, rows = dirichlet_counts(
            (lacking - repeats)[clients], alpha[labels], rng, sample=True
        )
        asked = join([again.where(again.rows > 0), Cells(labels[label], clients[client], rows)])
        given = np.minimum(total_by(asked.label, asked.rows, len(supply)), supply)
        got = asked._replace(rows=apportion(given, asked.label, asked.rows, rng))
        supply -= given
        lacking -= total_by(got.client, got.rows, len(sizes))
        parts.append(got.where(got.rows > 0))
        held = join([held, parts[-1]])
    return join(parts)
