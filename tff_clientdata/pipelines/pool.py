"""The worker processes of one step. They end with it."""

from __future__ import annotations

import functools
import pickle
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

import loky
from loky.process_executor import TerminatedWorkerError

from tff_clientdata.base import threads
from tff_clientdata.pipelines import sending

_MAX_COPIED_BYTES = (
    2 << 30
)  # What all workers' copies of a job may take, unless they are asked for.


class _StateChangedError(Exception):
    pass


def start(job: Any, workers: int | None, num_tasks: int, task_seconds: float) -> Pool | None:
    """Starts that many workers or, for `None`, as many as would pay, which may be none."""
    size = workers or threads.count()
    if size < 2:
        return None
    pool = Pool(min(size, num_tasks))
    try:
        pickled = sending.dumps(job)
        if workers is None:
            pool.size = min(pool.size, _MAX_COPIED_BYTES // len(pickled))
            if pool.size < 2:
                return None
            began = time.perf_counter()
            sending.watch(job.fn)  # A worker spends half of this time after every task.
            if time.perf_counter() - began > task_seconds:
                return None
        pool.launch(pickled)
    except Exception as error:
        pool.obstacle = f"cannot be sent to other processes ({error!r})."
    return pool


class Pool:
    """Processes that each hold a copy of a job.

    Attributes:
        size: How many there are.
        obstacle: Why they cannot do the job, once that is known.
    """

    def __init__(self, size: int) -> None:
        self.size, self.obstacle = size, ""
        self._executor: Any = None
        self._futures: dict[tuple[int, int], Future[Any]] = {}

    def launch(self, pickled: bytes) -> None:
        """Starts the processes, and has them load the job."""
        self._executor = loky.ProcessPoolExecutor(
            self.size, initializer=_receive, initargs=(pickled,), env={threads.VARIABLE: "1"}
        )
        self._loads = [self._executor.submit(_run, None) for _ in range(self.size)]

    @property
    def is_ready(self) -> bool:
        """Whether `result` would no longer wait for a process to start."""
        return bool(self.obstacle) or any(load.done() for load in self._loads)

    def result(self, upcoming: Iterable[Any]) -> Any:
        """Starts some tasks, and returns the first one's result, or `None` after an `obstacle`."""
        if self.obstacle:
            return None
        tasks = {task[:2]: task for task in upcoming}
        try:
            for key, task in tasks.items():
                if key not in self._futures:
                    self._futures[key] = self._executor.submit(_run, task)
            return self._futures.pop(next(iter(tasks))).result()
        except TerminatedWorkerError as error:  # To try again here could kill this process too.
            raise RuntimeError(
                "A worker process died, either of a crash in the function or for lack of memory. "
                "Nothing was written. Pass fewer workers=, or workers=1 to use this process alone."
            ) from error
        except _StateChangedError:
            self.obstacle = sending.STATEFUL
        except Exception as error:
            self.obstacle = f"failed in a worker process ({error!r})."
        return None

    def close(self) -> None:
        """Ends the processes, whatever they are doing."""
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)


_received: list[bytes] = []


def _receive(pickled: bytes) -> None:
    _received.append(pickled)


@functools.cache
def _loaded() -> tuple[Any, Callable[[], bool]]:
    job = pickle.loads(_received[0])
    _received.clear()
    return job, sending.watch(job.fn)


def _run(task: Any) -> Any:
    job, has_changed = _loaded()
    done = task and job.run(task)
    if has_changed():
        raise _StateChangedError
    return done
