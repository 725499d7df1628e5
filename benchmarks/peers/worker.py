"""A contender's process: it measures each request that the runner sends, and idles between."""

import gc
import importlib
import importlib.metadata
import json
import os
import platform
import statistics
import sys
import traceback
from pathlib import Path

from benchmarks.peers.inputs import Job
from benchmarks.peers.meter import Meter

PACKAGES = {
    *("tff-clientdata", "tensorflow", "tensorflow-federated", "fedjax", "flwr-datasets"),
    *("datasets", "dataset-grouper", "jax", "numpy", "pyarrow"),
}


def _run(run, checking):
    meter = Meter(checking)
    show_written = run(meter)
    meter.stop()
    if checking and show_written:
        show_written(meter)
    return meter


def measure(module, work, once, folder, **job):
    """Returns medians of 3 to 200 runs, after a warm-up that digests the examples.

    A workload that is run `once` reads nothing while it is timed, so that run gives both.
    """
    contender = importlib.import_module(f"benchmarks.peers.contenders.{module}")
    run = getattr(contender, work)(Job(folder=Path(folder), **job))
    checked = _run(run, checking=True)
    gc.collect()
    runs = [checked] if once else [_run(run, checking=False)]
    while not (once or job["quick"]) and len(runs) < 200:
        if len(runs) >= 3 and sum(meter.seconds for meter in runs) > 0.4:
            break
        runs.append(_run(run, checking=False))
    return {
        "seconds": statistics.median(meter.seconds / meter.units for meter in runs),
        "cpu_seconds": statistics.median(meter.cpu / meter.units for meter in runs),
        "waiting": statistics.median(meter.waited / meter.seconds for meter in runs),
        "runs": [meter.seconds / meter.units for meter in runs],
        "examples": checked.examples,
        "digest": f"{checked.digest:016x}",
    }


def main():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What the libraries print goes to the log.
    installed = {d.name.replace("_", "-"): d.version for d in importlib.metadata.distributions()}
    versions = {name: installed[name] for name in sorted(PACKAGES & installed.keys())}
    print(json.dumps({"python": platform.python_version(), **versions}), file=replies)
    try:
        for line in sys.stdin:
            try:
                reply = measure(**json.loads(line))
            except Exception:
                reply = {"error": traceback.format_exc()}
            print(json.dumps(reply), file=replies)
    finally:
        if "tensorflow_federated" in sys.modules:
            from tff_clientdata.federated.workers import stop_workers

            stop_workers()


if __name__ == "__main__":
    main()
