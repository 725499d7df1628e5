"""Doing the next few jobs in threads while the caller uses the last one's result."""

import collections
import os
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from typing import Any, TypeVar

T = TypeVar("T")

WORTH_A_THREAD = 2 << 20
"""Copying fewer bytes takes less time than handing the job to a thread and back."""

_THREAD_NAME = "tff_clientdata.prefetch"


def is_pure(fn: object) -> bool:
    """Tells whether a callable is known to depend on its arguments alone, and so may run early.

    Only this library's own can be. A user's may read what the training loop is about to change.
    """
    return type(fn).__module__.startswith("tff_clientdata.") and getattr(fn, "is_pure", False)


def ahead(
    jobs: Iterator[tuple[Callable[[], T], bool]], depth: int, threads: int
) -> Generator[T, None, None]:
    """Yields the result of each job, with at most `depth` later ones done or under way.

    `jobs` is advanced in the caller's thread. An error, in it or in a job, is raised after the
    results that come before it. Threads end when this generator ends, is closed or is dropped.

    Args:
        jobs: Functions without arguments, each with whether to hand it to a thread. The others run
            in the caller's thread, when it asks for their results.
        depth: How many to start ahead.
        threads: How many may run at once. With one, they run in order.
    """
    queue: collections.deque[tuple[Callable[[], T], Any]] = collections.deque()
    pools: dict[int, futures.ThreadPoolExecutor] = {}  # By process: no thread survives a fork.
    getpid, current_thread = os.getpid, threading.current_thread  # Which outlive Python's exit.

    def start(job: Callable[[], T]) -> tuple[int, futures.Future[T]]:
        if (pid := getpid()) not in pools:
            pools[pid] = futures.ThreadPoolExecutor(threads, _THREAD_NAME)
        return pid, pools[pid].submit(job)

    def first_result() -> T:
        job, started = queue.popleft()
        return started[1].result() if started and started[0] == getpid() else job()

    failure = None
    try:
        while True:
            try:
                job, is_slow = next(jobs)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            queue.append((job, start(job) if is_slow and depth else None))
            if len(queue) > depth:
                yield first_result()
        while queue:
            yield first_result()
        if failure is not None:
            raise failure
    finally:
        if pool := pools.get(getpid()):
            # The garbage collector may close a generator in any thread, which cannot join itself.
            pool.shutdown(not current_thread().name.startswith(_THREAD_NAME), cancel_futures=True)
