"""Kills writers, and checks what they leave: `python -m tests.store.kills FOLDER COUNT`.

It forks, so it runs in a process of its own. Writers die at COUNT random moments, and then just
before each of their file operations in turn.
"""

import itertools
import json
import os
import random
import shutil
import signal
import sys
import threading
import time

import numpy as np
from tqdm.auto import tqdm

import tff_clientdata as cd
from tff_clientdata.sources.source import source_of
from tff_clientdata.store import shards

ROWS = 30_000


def write(path, version):
    rows = np.arange(ROWS)
    table = {"c": rows % 50, "row": rows, "version": np.full((ROWS, 8), version)}
    cd.from_table(table, "c", path=path, overwrite=True, memory_limit=1 << 20)


def version_of(path):
    if not os.path.exists(os.path.join(path, "manifest.json")):
        return None
    cd.verify(path)
    data = cd.load(path)
    parts = [data.arrays(client_id) for client_id in data.client_ids]
    assert sorted(np.concatenate([part["row"] for part in parts])) == list(range(ROWS))
    (version,) = np.unique(np.concatenate([part["version"] for part in parts]))
    return int(version)


def die_before_operation(number):
    operations = itertools.count()

    def hook(event, _):
        if event in ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "fcntl.flock"):  # noqa: SIM102
            if next(operations) == number:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


def in_child(work, kill_after=None):
    """Returns whether the child was killed."""
    child = os.fork()
    if not child:
        try:
            work()
            os._exit(0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def main(path, count):
    shards.SHARD_BYTES = 1 << 19
    # tqdm shares its lock with forks, and one that was killed holding it would hang all the others.
    tqdm.set_lock(threading.RLock())
    tqdm.monitor_interval = 0
    write(path, 0)
    started = time.perf_counter()
    in_child(lambda: write(path, 0))
    duration = time.perf_counter() - started
    rng, versions = random.Random(0), itertools.count(1)
    counts = {"random": 0, "stepwise": 0, "old": 0, "new": 0, "none": 0}

    def attempt(kind, prepare=lambda: None, kill_after=None):
        version = next(versions)
        if version % 5 == 0:
            shutil.rmtree(path, ignore_errors=True)
        before = version_of(path)
        killed = in_child(lambda: (prepare(), write(path, version)), kill_after)
        after = version_of(path)
        assert after == version or (killed and after == before)
        if killed:
            counts[kind] += 1
            counts["new" if after == version else "none" if after is None else "old"] += 1
        if after is None or version % 3 == 0:  # The next write clears the debris.
            write(path, version)
            assert len(os.listdir(path)) == len(source_of(cd.load(path)).store.manifest.files) + 1
        return killed

    while counts["random"] < count:
        attempt("random", kill_after=rng.uniform(0, duration))
    survived = 0
    for number in itertools.count():
        survived += not attempt("stepwise", lambda number=number: die_before_operation(number))
        if survived == 5:
            return counts


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]))))
