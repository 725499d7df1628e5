"""Doing the next few jobs in a thread while the caller uses the last one's result."""

import collections
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from typing import TypeVar

T = TypeVar("T")

_THREAD_NAME = "tff_clientdata.prefetch"


def ahead(jobs: Iterator[Callable[[], T]], depth: int) -> Generator[T, None, None]:
    """Yields the result of each job, with at most `depth` later ones done or under way.

    `jobs` is advanced in the caller's thread. An error, in it or in a job, is raised after the
    results that come before it. The thread ends when this generator ends, is closed or is dropped.
    """
    if not depth:
        yield from (job() for job in jobs)
        return
    pool = futures.ThreadPoolExecutor(1, _THREAD_NAME)
    pending: collections.deque[futures.Future[T]] = collections.deque()
    failure = None
    try:
        while True:
            try:
                pending.append(pool.submit(next(jobs)))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if failure is not None:
            raise failure
    finally:
        # The garbage collector may close a generator in any thread, and none can wait for itself.
        is_own = threading.current_thread().name.startswith(_THREAD_NAME)
        pool.shutdown(wait=not is_own, cancel_futures=True)
