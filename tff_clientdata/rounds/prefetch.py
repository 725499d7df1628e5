"""Doing the next few jobs in threads while the caller uses the last one's result."""

import collections
import contextlib
import os
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from typing import Any, TypeVar

from tff_clientdata.base.threads import Team

T = TypeVar("T")

WORTH_A_THREAD = 2 << 20
"""Copying fewer bytes takes less time than handing the job to a thread and back."""


def is_pure(fn: object) -> bool:
    """Tells whether a callable is known to depend on its arguments alone, and so may run early.

    Only this library's own can be. A user's may read what the training loop is about to change.
    """
    return type(fn).__module__.startswith("tff_clientdata.") and getattr(fn, "is_pure", False)


def ahead(
    jobs: Iterator[tuple[Callable[[], T], bool]], depth: int, team: Team, close: bool = True
) -> Generator[T, None, None]:
    """Yields the result of each job, with at most `depth` later ones done or under way.

    `jobs` is advanced in the caller's thread. An error, in it or in a job, is raised after the
    results that come before it.

    Args:
        jobs: Functions without arguments, each with whether to hand it to a thread. The others run
            in the caller's thread, when it asks for their results.
        depth: How many to start ahead.
        team: Whose threads to use. If it has one, jobs run in order.
        close: Whether to close the team when this generator ends, is closed or is dropped.
    """
    queue: collections.deque[tuple[Callable[[], T], Any]] = collections.deque()

    def first_result() -> T:
        job, started = queue.popleft()
        if started and started[0] == os.getpid():  # No thread survives a fork.
            with contextlib.suppress(futures.CancelledError):  # By whoever closed the team.
                return started[1].result()
        return job()

    failure = None
    is_next = team.size > 1  # The caller would only wait for the first job, so it does that itself.
    try:
        while True:
            try:
                job, is_slow = next(jobs)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            is_sent, is_next = is_slow and depth and not is_next, False
            queue.append((job, (os.getpid(), team.start(job)) if is_sent else None))
            if len(queue) > depth:
                yield first_result()
        while queue:
            yield first_result()
        if failure is not None:
            raise failure
    finally:
        if close:
            team.close()
