"""The threads that do the library's own work, such as decoding images."""

import contextlib
import contextvars
import functools
import math
import os
import pathlib
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, TypeVar

from tff_clientdata.base import arguments

T = TypeVar("T")
R = TypeVar("R")

VARIABLE = "TFF_CLIENTDATA_THREADS"
"""The environment variable that limits the threads of every call that is given no `threads=`."""

_NAME = "tff_clientdata.worker"
_QUOTA_FILE = pathlib.Path("/sys/fs/cgroup/cpu.max")


def count(threads: int | None = None) -> int:
    """Checks a `threads=` argument. For `None`, returns the number of cores that may be used."""
    if threads is not None:
        return arguments.integer("threads", threads)
    if limit := os.environ.get(VARIABLE, "").strip():
        return arguments.integer(VARIABLE, int(limit) if limit.isdecimal() else limit)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _container_cores())


@functools.cache
def _container_cores() -> int:
    """A container's share of processor time is not in its affinity."""
    try:
        quota, period = map(int, _QUOTA_FILE.read_text().split())
    except (OSError, ValueError):  # There is no such file, or its quota is "max".
        return 1 << 30
    return math.ceil(quota / period)


class Team:
    """At most `size` threads, which start when there is work for them.

    They end when the team is closed or dropped. A closed team, or one in a forked process, starts
    new ones.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._pools: dict[int, futures.ThreadPoolExecutor] = {}  # No thread survives a fork.

    def __reduce__(self) -> tuple[Any, ...]:
        return Team, (self.size,)

    def call(self, function: Callable[..., R], *args: Any) -> R:
        """Calls a function in this thread, so that any `map` within it uses this team."""
        token = _current.set(self)
        try:
            return function(*args)
        finally:
            _current.reset(token)

    def start(self, function: Callable[[], R]) -> futures.Future[R]:
        """Does `call` in one of the threads. The future is cancelled if none can take it."""
        if (pool := self._pools.get(pid := os.getpid())) is None:
            pool = self._pools.setdefault(pid, futures.ThreadPoolExecutor(self.size, _NAME))
        try:
            return pool.submit(self.call, function)
        except RuntimeError:  # Python is exiting, or another thread has just closed the team.
            refused: futures.Future[R] = futures.Future()
            refused.cancel()
            return refused

    def close(
        self,
        getpid: Callable[[], int] = os.getpid,  # Defaults outlive the module when Python exits.
        current_thread: Callable[[], threading.Thread] = threading.current_thread,
        name: str = _NAME,
    ) -> None:
        """Cancels the calls that have not begun, and waits for the rest."""
        if pool := self._pools.pop(getpid(), None):
            # The garbage collector may close a loop in any thread, which cannot join itself.
            pool.shutdown(not current_thread().name.startswith(name), cancel_futures=True)


_current: contextvars.ContextVar[Team | None] = contextvars.ContextVar("team", default=None)
_shared_team = functools.cache(Team)


def current_team() -> Team:
    """Returns the team of the `Team.call` under way, or else one that the whole process shares."""
    return _current.get() or _shared_team(count())


def map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Returns `function` of each item, computed by this thread and by those of its team.

    This pays where each call takes 0.1 ms or more, most of it without the GIL. Calls may nest.
    Of several errors, that of the first item is raised.
    """
    listed = list(items)
    if len(listed) < 2 or (team := current_team()).size < 2:
        return [function(item) for item in listed]
    # Where the items keep every thread busy, a `map` within one needs no help.
    inner = team if len(listed) < team.size else _shared_team(1)
    waiting = [(index, function, item) for index, item in enumerate(listed)][::-1]
    done: queue.SimpleQueue[tuple[int, Any, BaseException | None]] = queue.SimpleQueue()

    def work() -> None:
        for index, own_function, item in _popped(waiting):
            try:
                done.put((index, inner.call(own_function, item), None))
            except BaseException as error:  # An interrupt too.
                done.put((index, None, error))
                for skipped, _, _ in _popped(waiting):
                    done.put((skipped, None, None))

    # Nothing waits for a helper to begin, as all the team's threads may be in such a call.
    for _ in range(min(team.size, len(listed)) - 1):
        team.start(work)
    work()
    outcomes = sorted(done.get() for _ in listed)
    for _, _, failure in outcomes:
        if failure is not None:
            raise failure
    return [result for _, result, _ in outcomes]


def _popped(items: list[T]) -> Iterator[T]:
    """Takes items from the end of a list that other threads take from too."""
    with contextlib.suppress(IndexError):
        while True:
            yield items.pop()
