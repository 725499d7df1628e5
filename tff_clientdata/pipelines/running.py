"""Running a step's tasks in order, in this process or in several, with the same results.

A worker's result is used only if this process would have made the same. So when a function cannot
be sent, fails in a worker, or changes its own state there, this process does the remaining tasks.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from absl import logging

from tff_clientdata.base import arguments, lazy, progress

_pool = lazy.module("tff_clientdata.pipelines.pool")

_WORTH_WORKERS_SECONDS = 1.5  # Work that is left, from which starting processes pays.
_SECONDS_TO_SEND_A_BYTE = 4e-9
_THREADED = 1.5  # A function that keeps more cores than this busy has threads of its own.


class Task(NamedTuple):
    """A range of a job's items, which are rows or clients, and what the job has learned so far."""

    start: int
    stop: int
    learned: Any = None


class Job(Protocol):
    """A step's work. It can be pickled, and running a task changes nothing in it but `fn`."""

    step: str
    fn: Any

    def run(self, task: Task) -> tuple[Any, list[Task]]:
        """Does the start of a task. Returns a result with `nbytes`, or `None`, and what is left."""


@dataclasses.dataclass
class _Pace:
    """What the tasks that ran in this process have cost."""

    items: int = 0
    seconds: float = 0
    cpu_seconds: float = 0
    nbytes: int = 0
    tasks: int = 0

    def workers_would_pay(self, items_left: int) -> bool:
        return (
            self.seconds * items_left > _WORTH_WORKERS_SECONDS * self.items
            and self.seconds > max(0.03, self.nbytes * _SECONDS_TO_SEND_A_BYTE)
            and self.cpu_seconds < _THREADED * self.seconds
        )


def results(job: Job, whole: Task, unit: str, workers: int | None) -> Iterator[Any]:
    """Yields the results of a task and of all that it leaves, in order. Close it when done.

    Args:
        job: The work.
        whole: The first task, which always runs in this process.
        unit: What the progress bar calls the items.
        workers: How many processes; `None` for all cores, if the work turns out to be large.
    """
    workers = arguments.optional_integer("workers", workers)
    queue, pace = collections.deque([whole]), _Pace()
    pool, may_start = None, workers != 1
    with progress.bar(label=job.step, unit=unit, total=whole.stop - whole.start) as bar:
        try:
            while queue:
                task, done = queue[0], None
                # Unless workers were asked for, this process works on while they start.
                if pool is not None and (workers or pool.is_ready):
                    done = pool.result(itertools.islice(queue, 2 * pool.size))
                    if done is None:
                        _explain(job, pool.obstacle, workers)
                        pool = pool.close()
                began = time.perf_counter(), time.process_time()
                result, left = done or job.run(task)
                seconds = time.perf_counter() - began[0]
                queue.popleft()
                queue.extendleft(reversed(left))
                reached = queue[0].start if queue else whole.stop
                bar.update(reached - task.start)
                # A first call is often slow for what it imports, unless it is very slow.
                if task is not whole or seconds > _WORTH_WORKERS_SECONDS:
                    pace.items, pace.tasks = pace.items + reached - task.start, pace.tasks + 1
                    pace.seconds += seconds
                    pace.cpu_seconds += time.process_time() - began[1]
                    pace.nbytes += 0 if result is None else result.nbytes
                if (
                    may_start
                    and len(queue) > (not workers)
                    and (workers or pace.workers_would_pay(whole.stop - reached))
                ):
                    may_start = False
                    pool = _pool.start(job, workers, len(queue), pace.seconds / (pace.tasks or 1))
                if result is not None:
                    yield result
        finally:
            if pool is not None:
                pool.close()


def _explain(job: Job, obstacle: str, workers: int | None) -> None:
    level = logging.WARNING if workers else logging.INFO
    logging.log(level, "%s goes on in one process, because the function %s", job.step, obstacle)


def pieces(start: int, stop: int, size: int, learned: Any = None) -> list[Task]:
    """Cuts a range into tasks of `size` items."""
    return [Task(at, min(at + size, stop), learned) for at in range(start, stop, size)]
