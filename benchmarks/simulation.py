"""Whole rounds of federated averaging, beside pfl-research and Flower's simulation.

Run `python -m benchmarks.simulation`, after `make .venv-frameworks/dev.stamp`. Ours is the loop of
`examples/fedavg_fast.py`, in JAX, and the peers train in PyTorch. So a ratio measures that loop and
its compiler as well as this library. Each side draws its own cohorts and shuffles.
"""

import argparse
import json
import os
import pathlib
import subprocess
import sys
import tempfile

from benchmarks.compare import Report
from benchmarks.peers.environments import ROOT, VARIABLES
from benchmarks.simulators import tasks
from tff_clientdata.base import threads

# Ray probes cloud metadata addresses and a public address as it starts. So the peers run in a
# network namespace that has nothing but loopback, and do not run where none can be made.
ISOLATED = ["unshare", "-n", "-p", "-f", "--mount-proc", "--kill-child"]
ISOLATED += ["--map-root-user"] * (os.getuid() != 0)
ISOLATED += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "FLWR_LOG_LEVEL": "ERROR",
    "GLOO_SOCKET_IFNAME": "lo",
}
PEERS = {
    "pfl": ("pfl-research, one process", 2),
    "pfl-workers": ("pfl-research, a process a core", 2),
    "flower": ("Flower, an actor a core", 10),
}
MOST_ACCURACY_GAP = 0.04


def run(simulator, peers_python, folder):
    """Returns a simulator's result for each task."""
    workers = ["torch.distributed.run", f"--nproc-per-node={threads.count()}"]
    workers += ["--master-addr=127.0.0.1", "--master-port=29500"]
    command = {
        "ours": [sys.executable, "-m", "benchmarks.simulators.ours"],
        "pfl": [peers_python, "-m", "benchmarks.simulators.pfl_research"],
        "pfl-workers": [peers_python, "-m", *workers, "-m", "benchmarks.simulators.pfl_research"],
        "flower": [peers_python, "-m", "benchmarks.simulators.flower"],
    }[simulator]
    own = {"FLWR_HOME": folder, "RAY_TMPDIR": folder, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [*ISOLATED * (simulator != "ours"), *command, folder],
        env={**VARIABLES, **QUIET, **own},
        capture_output=True,
        text=True,
        timeout=280,
    )
    paths = {name: pathlib.Path(folder, f"{simulator}-{name}.json") for name in tasks.TASKS}
    if done.returncode or not all(path.exists() for path in paths.values()):
        sys.exit(f"{simulator} failed:\n{done.stderr[-3000:]}")
    return {name: json.loads(path.read_text()) for name, path in paths.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=[*PEERS])
    parser.add_argument("--python", default=ROOT / ".venv-frameworks/bin/python", help="the peers'")
    args = parser.parse_args()
    if subprocess.run([*ISOLATED, "true"]).returncode:
        sys.exit("Not measured: this needs unshare, ip, and the right to make a network namespace.")
    with tempfile.TemporaryDirectory() as folder:
        for name in tasks.TASKS:
            tasks.write(folder, name)
        results = {own: run(own, args.python, folder) for own in ["ours", *args.peers]}
    ours, is_alike = results.pop("ours"), True
    report = Report(f"Federated averaging, on {threads.count()} cores")
    for name, task in tasks.TASKS.items():
        for peer, theirs in results.items():
            (beside, must), pair = PEERS[peer], (theirs[name], ours[name])
            accuracies = "accuracy {:.1%}, ours {:.1%}".format(*(own["accuracy"] for own in pair))
            is_alike &= abs(pair[0]["accuracy"] - pair[1]["accuracy"]) <= MOST_ACCURACY_GAP
            times = (own["round"] for own in pair)
            report.row(f"Median round: {task.title}", f"{beside} ({accuracies})", *times, must)
            times = (own["total"] for own in pair)
            report.row(
                f"The first {tasks.ROUNDS}, with compiling and starting", beside, *times, None
            )
    if not is_alike:
        print(f"\nMISSED: accuracies differ by over {MOST_ACCURACY_GAP:.0%}.")
    return report.exit_code or int(not is_alike)


if __name__ == "__main__":
    sys.exit(main())
