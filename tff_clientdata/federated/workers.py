"""Ending the processes that TFF's runtime starts."""

import os

import psutil


def stop_workers() -> None:
    """Ends the TFF workers that this process started. Call it when your program is done with TFF.

    Running a computation starts a `worker_binary` child, which otherwise outlives Python and holds
    its output open, so that a piped run never returns. No other process is touched.
    """
    for child in psutil.Process().children():
        if child.name() == "worker_binary":
            child.kill()
            # TFF signals this id again when it lets go, so the id must stay taken until then.
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
