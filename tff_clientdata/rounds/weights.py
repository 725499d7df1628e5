"""Weighted draws whose cost depends on their number, however many and uneven the weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources import attributes
from tff_clientdata.sources.ids import Ids


class Urn:
    """Draws `count` positions in proportion to their weights.

    Drawing without replacement is a race: each client arrives after an exponential time whose rate
    is its weight, and the first to arrive win. The heaviest clients get a clock each. The others
    arrive as one Poisson process, whose repeats are dropped; they are few, as none of those clients
    is heavier than the many with a clock.
    """

    def __init__(self, ids: Ids, weights: Any, count: int, replace: bool) -> None:
        shares = _shares(ids, weights)
        self._count, self._replace = count, replace
        if not replace:
            positive = np.count_nonzero(shares)
            if count > positive:
                raise InputError(
                    f"cohort_size={count} is larger than the {positive:,} clients whose weight is "
                    "not zero. Sample fewer, or pass replace=True."
                )
            clocks = min(2 * count, int(positive))
            least = np.sort(shares)[-clocks]
            tied = np.flatnonzero(shares == least)
            self._heavy = np.concatenate([np.flatnonzero(shares > least), tied[:clocks]])[:clocks]
            self._log_rates = np.log(shares[self._heavy])
            shares[self._heavy] = 0
        self._totals = np.cumsum(shares, out=shares)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Returns the positions, in the order drawn."""
        if self._replace:
            return self._independent(rng, self._count)
        # Times are logarithms, so that no weight is too small.
        winners = self._heavy
        times = np.log(rng.standard_exponential(len(winners))) - self._log_rates
        now = 0.0
        while self._totals[-1]:
            arrivals = now + rng.standard_exponential(2 * self._count).cumsum()
            now, log_arrivals = arrivals[-1], np.log(arrivals) - np.log(self._totals[-1])
            drawn = np.concatenate([winners, self._independent(rng, len(arrivals))])
            winners, first = np.unique(drawn, return_index=True)
            times = np.concatenate([times, log_arrivals])[first]
            if np.count_nonzero(times <= log_arrivals[-1]) >= self._count:
                break
        return winners[times.argsort(kind="stable")[: self._count]]

    def _independent(self, rng: np.random.Generator, count: int) -> np.ndarray:
        total = self._totals[-1]
        points = np.minimum(rng.random(count) * total, np.nextafter(total, 0))
        return self._totals.searchsorted(points, "right")


def _shares(ids: Ids, weights: Any) -> np.ndarray:
    """Returns the checked weights as a new array, scaled so that their sum cannot overflow."""
    places = attributes.label_places(getattr(weights, "index", None), ids, "weights")
    if places is not None:
        weights = np.asarray(weights)[places]
    by_id = isinstance(weights, Mapping)
    values = np.asarray(list(weights.values()) if by_id else weights)
    if values.dtype.kind not in "biuf":
        raise arguments.refusal("weights", "numbers", weights)
    if values.shape != (len(ids),):
        raise InputError(
            f"weights must have one number for each of the {len(ids):,} clients, not the shape "
            f"{values.shape}. Give 0 to a client that must not be drawn."
        )
    if by_id:
        values = values[ids.positions(weights).argsort()]
    bad = np.flatnonzero(~np.isfinite(values) | (values < 0))
    if len(bad):
        raise InputError(
            f"weights must be finite and not negative, but client {ids.at(int(bad[0]))!r} has "
            f"{values[bad[0]]}."
        )
    if not values.any():
        raise InputError("The weights are all zero: give some client a positive weight.")
    return np.divide(values, values.max(), dtype=np.float64)
