"""Clients for pfl-research's simulator, drawn by this library's samplers. It needs `pfl`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata.base import arguments, nested, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import require
from tff_clientdata.rounds import cohorts
from tff_clientdata.sources.source import source_of

if TYPE_CHECKING:
    from pfl.data.dataset import Dataset

    from tff_clientdata import ClientData

__all__ = ["FederatedDataset"]


class FederatedDataset:
    """Stands in for `pfl.data.FederatedDataset`. Each call of `get_cohort` is the next round.

    A client's examples are shuffled anew in each round, since pfl cuts its batches in order. A
    client with no examples is passed over. Several pfl workers each read only their own share.

    Args:
        data: The clients.
        sampler: A function from a round number to ids, such as those of `sampling`.
        features: The arrays that the model's loss takes, in order: `["x", "y"]`. They may be a
            mask that `pad` adds, or what `transform` returns.
        seed: What the shuffles depend on.
        max_examples: As in `cohorts`.
        pad: As in `cohorts`. A feature is padded to its client's longest example.
        transform: As in `cohorts`. Its batch is a whole client, with text as `str`.

    Attributes:
        round_num: The next round. Set it to resume a run.
    """

    def __init__(
        self,
        data: ClientData,
        sampler: Callable[[int], Iterable[Any]],
        features: Sequence[str | int],
        seed: seeds.Seed = 0,
        *,
        max_examples: int | None = None,
        pad: Mapping[str, Any] | None = None,
        transform: Callable[..., Any] | None = None,
    ) -> None:
        require("pfl.data.federated_dataset", "pfl").FederatedDatasetBase.register(type(self))
        if isinstance(features, str | Mapping) or not features:
            raise arguments.refusal("features", "a list such as ['x', 'y']", features)
        self.round_num = 0
        self._sampler, self._features = sampler, [*map(str, features)]
        options: Any = {"max_examples": max_examples, "pad": pad, "transform": transform}
        if any(feature.text for feature in source_of(data).gatherer.features):
            options["text"] = "str"
        self._cohorts = functools.partial(
            cohorts, data, sampler, batch_size=None, seed=seed, prefetch=0, **options
        )
        self._cohorts(rounds=0)  # So that a wrong argument is refused now.
        # As in pfl, the seeds of local noise follow `np.random.seed`, and otherwise never repeat.
        self._noise_seed = int(np.random.randint(2**32, dtype=np.uint32))
        self._users: Iterator[tuple[Dataset, int]] = iter(())

    def get_cohort(self, cohort_size: int) -> Iterator[tuple[Dataset, int]]:
        """Returns this worker's clients of the next round, each with a seed for its local noise.

        Raises:
            InputError: If the sampler has another `cohort_size`, which privacy accounting and
                averaging would not know of.
        """
        if (own := getattr(self._sampler, "cohort_size", cohort_size)) != cohort_size:
            raise InputError(
                f"pfl asks for {cohort_size} clients, but the sampler has cohort_size={own}. Give "
                "the sampler and the algorithm the same size."
            )
        return self._next_round()

    def __iter__(self) -> FederatedDataset:
        return self

    def __next__(self) -> tuple[Dataset, int]:
        """Returns one client after another, round after round."""
        while (user := next(self._users, None)) is None:
            self._users = self._next_round()
        return user

    def _next_round(self) -> Iterator[tuple[Dataset, int]]:
        selector = require("pfl.internal.ops.selector", "pfl")
        workers = selector.get_default_framework_module().distributed
        share = {"worker": workers.global_rank, "num_workers": workers.world_size}
        (cohort,) = self._cohorts(rounds=[self.round_num], **share)
        rng = seeds.generator(self._noise_seed, "pfl", self.round_num, workers.global_rank)
        self.round_num += 1
        clients = (self._dataset(i, batches[0]) for i, batches in cohort if batches)
        return zip(clients, map(int, map(rng.integers, itertools.repeat(2**32))), strict=False)

    def _dataset(self, client_id: Any, batch: Any) -> Dataset:
        arrays = {nested.path_name(path): array for path, array in nested.items(batch)}
        if unknown := [name for name in self._features if name not in arrays]:
            raise InputError(f"features names {unknown[0]!r}, but the features are {[*arrays]}.")
        raw_data = tuple(arrays[name] for name in self._features)
        return require("pfl.data.dataset", "pfl").Dataset(raw_data, user_id=client_id)
