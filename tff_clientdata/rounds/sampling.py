"""Samplers: who takes part in each round.

A sampler is any callable from a round number to a list of client ids. Those here are frozen,
picklable, and pure functions of their seed and the round, so rounds can be asked for in any order.
A round costs in proportion to its cohort, not to the population. `seed=None` draws a seed once,
and keeps it in `.seed`.
"""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from tff_clientdata.base import arguments, limits, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.rounds import orders
from tff_clientdata.rounds.weights import Urn
from tff_clientdata.sources import attributes, origins
from tff_clientdata.sources.ids import Ids
from tff_clientdata.sources.source import source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

__all__ = ["All", "Available", "Cyclic", "Poisson", "Uniform", "Weighted"]


class _Sampler(abc.ABC):
    _ids: Ids
    seed: int
    _is_seeded: bool

    def __init__(self, data: ClientData, seed: seeds.Seed, **fields: Any) -> None:
        vars(self).update(fields, _ids=source_of(data).ids, seed=seeds.check_seed(seed))
        vars(self).update(_is_seeded=seed is not None)

    @property
    def is_seeded(self) -> bool:
        """Whether it was given a seed, so that one made alike in another process draws alike."""
        return self._is_seeded

    @property
    def is_pure(self) -> bool:
        """Whether it runs no code of yours, so that `cohorts` may call it a round early."""
        return not callable(getattr(self, "_availability", None))

    def __call__(self, round_num: int) -> list[Any]:
        """Returns the ids of a round's clients."""
        return self._ids.take(self._positions(arguments.integer("round_num", round_num, minimum=0)))

    @abc.abstractmethod
    def _positions(self, round_num: int) -> np.ndarray: ...

    def _generator(self, round_num: int) -> np.random.Generator:
        return seeds.generator(self.seed, "sampling", round_num)

    def __setattr__(self, name: str, value: Any = None) -> None:
        raise dataclasses.FrozenInstanceError(f"A sampler is frozen: make another to set {name}.")

    __delattr__ = __setattr__

    def __repr__(self) -> str:
        shown = [f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_"]
        return f"{type(self).__name__}({len(self._ids):,} clients, {', '.join(shown)})"


def _cohort_size(data: ClientData, cohort_size: int, replace: bool = False) -> int:
    population = len(source_of(data))
    size = arguments.integer("cohort_size", cohort_size, maximum=limits.MAX_CLIENTS)
    if not arguments.flag("replace", replace) and size > population:
        raise InputError(
            f"cohort_size={size} is larger than the population of {population:,} clients. "
            "Sample fewer."
        )
    return size


class Uniform(_Sampler):
    """Every set of `cohort_size` clients is equally likely, and rounds are independent.

    Args:
        data: The population.
        cohort_size: Clients in a round.
        seed: What the cohorts depend on.
        replace: Whether the draws of a round are independent, so that a client may come twice.
    """

    cohort_size: int
    replace: bool

    def __init__(
        self, data: ClientData, cohort_size: int, seed: seeds.Seed = 0, *, replace: bool = False
    ) -> None:
        size = _cohort_size(data, cohort_size, replace)
        super().__init__(data, seed, cohort_size=size, replace=replace)

    def _positions(self, round_num: int) -> np.ndarray:
        return self._generator(round_num).choice(len(self._ids), self.cohort_size, self.replace)


class Weighted(_Sampler):
    """Draws clients one after another, in proportion to their weights.

    Without replacement, each draw is among the clients not yet drawn, as in NumPy's `choice`. A
    client's chance to be in the cohort then grows with its weight but is not proportional to it.
    With replacement the draws are independent, and a client's expected number of places is exactly
    `cohort_size * weight / total`: the scheme whose plain average is unbiased (Li et al., 2020, "On
    the Convergence of FedAvg on Non-IID Data"). Making the sampler takes one pass over the weights.

    Args:
        data: The population.
        cohort_size: Clients in a round.
        weights: One for each client, in `client_ids` order, or by id in a dict or a pandas
            Series; by default, `client_sizes()`. A client of weight 0 is never drawn.
        seed: What the cohorts depend on.
        replace: Whether a client may come twice in a round.
    """

    cohort_size: int
    replace: bool
    _urn: Urn

    def __init__(
        self,
        data: ClientData,
        cohort_size: int,
        weights: npt.ArrayLike | Mapping[Any, float] | None = None,
        seed: seeds.Seed = 0,
        *,
        replace: bool = False,
    ) -> None:
        size = _cohort_size(data, cohort_size, replace)
        if weights is None:
            origins.check_unbatched(origins.steps(source_of(data).origin), "Weighted")
            weights = data.client_sizes()
        urn = Urn(source_of(data).ids, weights, size, replace)
        super().__init__(data, seed, cohort_size=size, replace=replace, _urn=urn)

    def _positions(self, round_num: int) -> np.ndarray:
        return self._urn.draw(self._generator(round_num))


class Poisson(_Sampler):
    """Includes each client independently, as differential privacy accounting assumes.

    The cohort's size is binomial. An empty round is returned as it is, never drawn again.

    Args:
        data: The population.
        rate: Each client's probability of being in a round, from 0 to 1.
        seed: What the cohorts depend on. Whoever knows it knows them.
    """

    rate: float

    def __init__(self, data: ClientData, rate: float, seed: seeds.Seed = 0) -> None:
        super().__init__(data, seed, rate=arguments.number("rate", rate, 0, 1))

    def _positions(self, round_num: int) -> np.ndarray:
        rng, population = self._generator(round_num), len(self._ids)
        return rng.choice(population, rng.binomial(population, self.rate), replace=False)


class Cyclic(_Sampler):
    """Goes through the population in passes, each of which has every client once.

    Every cohort is full. One that spans two passes has no client twice: a client that has just
    ended a pass waits one round. Each pass has a new order, except where a cohort is more than half
    the population; then the order changes only when a pass and a round start together.

    Args:
        data: The population.
        cohort_size: Clients in a round.
        seed: What the orders depend on.
    """

    cohort_size: int

    def __init__(self, data: ClientData, cohort_size: int, seed: seeds.Seed = 0) -> None:
        super().__init__(data, seed, cohort_size=_cohort_size(data, cohort_size))

    def _positions(self, round_num: int) -> np.ndarray:
        number, start = divmod(round_num * self.cohort_size, len(self._ids))
        first = self._of_pass(number, start, start + self.cohort_size)
        missing = self.cohort_size - len(first)
        return np.concatenate([first, self._of_pass(number + 1, 0, missing)]) if missing else first

    def _of_pass(self, number: int, start: int, stop: int) -> np.ndarray:
        population, size = len(self._ids), self.cohort_size
        if population < 2 * size:  # Any `size` consecutive entries of a repeated order differ.
            return self._order(number // (size // math.gcd(population, size)), start, stop)
        carried = number * population % size  # Places that the last pass fills in a shared cohort.
        if start >= size or not carried:
            return self._order(number, start, stop)
        order = self._order(number, 0, max(stop, size))
        waits = np.isin(order[:size], self._order(number - 1, population - carried, population))
        order[:size] = order[:size][waits.argsort(kind="stable")]
        return order[start:stop]

    def _order(self, number: int, start: int, stop: int) -> np.ndarray:
        return orders.window(orders.key_of(self.seed, "pass", number), len(self._ids), start, stop)


class All(_Sampler):
    """Every client once, in `client_ids` order: for evaluation, or for full participation.

    A pass takes `len(sampler)` rounds, of which the last may be smaller. Later rounds repeat it.
    `cohorts(..., rounds=None)` makes exactly one pass.

    Args:
        data: The population.
        cohort_size: The most clients in a round; by default, everyone.
    """

    cohort_size: int

    def __init__(self, data: ClientData, cohort_size: int | None = None) -> None:
        size = arguments.optional_integer("cohort_size", cohort_size) or len(source_of(data))
        super().__init__(data, 0, cohort_size=size)

    def __len__(self) -> int:
        return -(-len(self._ids) // self.cohort_size)

    def _positions(self, round_num: int) -> np.ndarray:
        start = round_num % len(self) * self.cohort_size
        return np.arange(start, min(start + self.cohort_size, len(self._ids)))


class Available(_Sampler):
    """Draws uniformly, without replacement, among the clients that are available in the round.

    If fewer than `cohort_size` are, the cohort is all of them, and may be empty. Clients are tried
    in a random order, so a round costs `cohort_size` divided by the share that is available.

    Args:
        data: The population.
        cohort_size: The most clients in a round.
        availability: Booleans, or probabilities of being available, independently. Either a table
            `[period, clients]`, whose row `round_num % period` applies, or a function
            `(round_num, positions)` that answers for an array of positions in `client_ids`. A
            pandas frame's columns are matched by id.
        seed: What the cohorts depend on.
    """

    cohort_size: int
    _availability: Any

    def __init__(
        self,
        data: ClientData,
        cohort_size: int,
        availability: npt.ArrayLike | Callable[[int, np.ndarray], npt.ArrayLike],
        seed: seeds.Seed = 0,
    ) -> None:
        size = _cohort_size(data, cohort_size)
        if not callable(availability):
            labels, ids = getattr(availability, "columns", None), source_of(data).ids
            places = attributes.label_places(labels, ids, "availability")
            availability = _chances(availability)
            availability = availability.copy() if places is None else availability[:, places]
            if availability.shape[1:] != (len(data),) or not len(availability):
                raise InputError(
                    f"availability must be a function or a table of shape [period, {len(data)}], "
                    f"with a column for each client, not of shape {list(availability.shape)}."
                )
        super().__init__(data, seed, cohort_size=size, _availability=availability)

    def _positions(self, round_num: int) -> np.ndarray:
        rng, key = self._generator(round_num), orders.key_of(self.seed, "available", round_num)
        found, start, step = np.empty(0, np.int64), 0, 4 * self.cohort_size
        while len(found) < self.cohort_size and start < len(self._ids):
            tried = orders.window(key, len(self._ids), start, start + step)
            is_there = rng.random(len(tried)) < self._chances_of(round_num, tried)
            found, start, step = np.concatenate([found, tried[is_there]]), start + step, 2 * step
        return found[: self.cohort_size]

    def _chances_of(self, round_num: int, positions: np.ndarray) -> np.ndarray:
        if not callable(self._availability):
            return self._availability[round_num % len(self._availability), positions]
        chances = _chances(self._availability(round_num, positions.copy()))
        if chances.shape not in ((), positions.shape):
            raise InputError(
                f"availability(round_num, positions) got {len(positions)} positions and returned "
                f"the shape {chances.shape}. Return one value for each: mask[positions]."
            )
        return chances


def _chances(values: Any) -> np.ndarray:
    chances = np.asarray(values)
    if chances.dtype.kind not in "biuf" or not ((chances >= 0) & (chances <= 1)).all():
        raise arguments.refusal("availability", "booleans, or probabilities from 0 to 1", values)
    return chances
