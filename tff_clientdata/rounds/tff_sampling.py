"""TFF's uniform sampler, with its seeded cohorts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata.base import arguments, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources.source import is_client_data, source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

# Lehmer's "minimal standard" generator (Park and Miller, 1988) gives each round its seed.
_MODULUS = 2**31 - 1
_MULTIPLIER = 16807


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _UniformSamplingFn:
    population: Any
    replace: bool
    start: int | None

    def __call__(self, round_num: int, size: int) -> list[Any]:
        seed = None
        if self.start is not None:
            seed = pow(_MULTIPLIER, int(round_num), _MODULUS) * self.start % _MODULUS
        rng = np.random.default_rng() if seed is None else np.random.RandomState(seed)
        try:
            positions = rng.choice(len(self.population), size, self.replace)
        except ValueError as error:
            raise InputError(
                f"Failed to sample {size} clients from a population of {len(self.population)}, "
                f"with replace={self.replace}: {error}"
            ) from error
        if is_client_data(self.population):
            return source_of(self.population).ids.take(positions)
        drawn = (self.population[position] for position in positions.tolist())
        return [item.tolist() if isinstance(item, np.generic) else item for item in drawn]


def build_uniform_sampling_fn(
    sample_range: Sequence[Any] | np.ndarray | ClientData,
    replace: bool = False,
    random_seed: seeds.Seed = None,
) -> Callable[[int, int], list[Any]]:
    """Returns `fn(round_num, size)`, which draws what TFF's function of this name draws.

    A seeded round without replacement costs a permutation of the population, as in TFF.
    `sampling.Uniform` does not.

    Args:
        sample_range: What to draw from: a sequence, or a `ClientData` for its ids.
        replace: Whether an item may come twice in a round.
        random_seed: What the rounds depend on. With `None`, every call draws afresh.
    """
    seeds.check_numpy_random_seed(random_seed)
    population: Any = sample_range
    if isinstance(population, int | np.integer):  # As in `np.random.choice`.
        population = range(population)
    elif isinstance(population, str | bytes):
        raise arguments.refusal("sample_range", "a sequence of ids", population)
    elif not (is_client_data(population) or isinstance(population, range)):
        population = population.copy() if isinstance(population, np.ndarray) else tuple(population)
    rng = None if random_seed is None else np.random.RandomState(random_seed)
    start = None if rng is None else int(rng.randint(1, _MODULUS - 1))
    return _UniformSamplingFn(population, bool(replace), start)
