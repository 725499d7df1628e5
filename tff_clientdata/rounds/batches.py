"""The batches of a client that is too large to be made all at once."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tff_clientdata.base.threads import Team
from tff_clientdata.rounds.prefetch import ahead


class Batches(Sequence[Any]):
    """A sequence of batches that are made a few at a time, as they are used.

    Args:
        starts: The number of the first batch of each window, and last the number of batches.
        make: Returns the batches of the window with this number.
        team: The threads that make the next window while one is in use, if that may be done.
    """

    def __init__(
        self, starts: list[int], make: Callable[[int], list[Any]], team: Team | None
    ) -> None:
        self._starts, self._make, self._team = starts, make, team
        self._kept = 0, make(0)  # The first window, until another is asked for by index.

    def __len__(self) -> int:
        return self._starts[-1]

    def __repr__(self) -> str:
        return f"<{len(self):,} batches, made as they are used>"

    def __iter__(self) -> Iterator[Any]:
        jobs = ((functools.partial(self._window, n), True) for n in range(len(self._starts) - 1))
        if self._team is None:
            return itertools.chain.from_iterable(job() for job, _ in jobs)
        return itertools.chain.from_iterable(ahead(jobs, 1, self._team, close=False))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[own] for own in range(len(self))[index]]
        index = range(len(self))[index]
        number = bisect.bisect(self._starts, index) - 1
        batches = self._window(number)
        self._kept = number, batches
        return batches[index - self._starts[number]]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def _window(self, number: int) -> list[Any]:
        kept, batches = self._kept
        return batches if number == kept else self._make(number)
