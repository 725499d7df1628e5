"""Doing the next few jobs in threads while the caller uses the last one's result."""

import collections
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from concurrent import futures
from typing import Generic, TypeVar

T = TypeVar("T")

_THREAD_NAME = "tff_clientdata.prefetch"
_QUICK_SECONDS = 5e-4  # Handing a job to a thread and back costs a good part of this.


class _Queue(Generic[T]):
    """Jobs in order. Those `started` in threads come before those still `waiting`."""

    def __init__(self, are_independent: bool) -> None:
        self._are_independent = are_independent
        self._seconds = 0.0 if are_independent else math.inf
        self.started: collections.deque[tuple[Callable[[], T], futures.Future[T]]]
        self.started = collections.deque()
        self.waiting: collections.deque[Callable[[], T]] = collections.deque()
        self._pool: futures.ThreadPoolExecutor | None = None
        self._pid = 0
        self.close: Callable[[], object] = lambda: None

    def pop(self) -> T:
        """Returns the first job's result, with the others under way unless they are quick."""
        if self._pool is not None and self._pid != os.getpid():  # No thread survives a fork.
            self.waiting.extendleft(job for job, _ in reversed(self.started))
            self.started.clear()
            self._pool = None
        if self._seconds >= _QUICK_SECONDS:
            self._start()
        if self.started:
            return self.started.popleft()[1].result()
        result = self._timed(self.waiting.popleft())
        if self._seconds >= _QUICK_SECONDS:
            self._start()
        return result

    def _start(self) -> None:
        if self._pool is None:
            self._pool = futures.ThreadPoolExecutor(1 + self._are_independent, _THREAD_NAME)
            self._pid = os.getpid()
            # A finalizer does nothing once Python is exiting, when the threads have ended already.
            self.close = weakref.finalize(self, _stop, self._pool, self._pid)
        while self.waiting:
            job = self.waiting.popleft()
            self.started.append((job, self._pool.submit(self._timed, job)))

    def _timed(self, job: Callable[[], T]) -> T:
        began = time.perf_counter()
        result = job()
        if self._are_independent:
            self._seconds = time.perf_counter() - began
        return result


def _stop(pool: futures.ThreadPoolExecutor, pid: int) -> None:
    if pid == os.getpid():
        # The garbage collector may close a generator in any thread, which cannot join itself.
        is_own = threading.current_thread().name.startswith(_THREAD_NAME)
        pool.shutdown(wait=not is_own, cancel_futures=True)


def ahead(
    jobs: Iterator[Callable[[], T]], depth: int, are_independent: bool
) -> Generator[T, None, None]:
    """Yields the result of each job, with at most `depth` later ones done or under way.

    `jobs` is advanced in the caller's thread. An error, in it or in a job, is raised after the
    results that come before it. Threads end when this generator ends, is closed or is dropped.

    Args:
        jobs: Functions without arguments.
        depth: How many to start ahead.
        are_independent: Whether they may run in any order, and at once. Two then do while the
            caller waits, and quick ones run in the caller's thread when it asks for them.
    """
    if not depth:
        yield from (job() for job in jobs)
        return
    queue: _Queue[T] = _Queue(are_independent)
    failure = None
    try:
        while True:
            try:
                queue.waiting.append(next(jobs))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            if len(queue.waiting) + len(queue.started) > depth:
                yield queue.pop()
        while queue.waiting or queue.started:
            yield queue.pop()
        if failure is not None:
            raise failure
    finally:
        queue.close()
