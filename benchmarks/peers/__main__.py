"""Times this library beside its peers, and fails if examples differ or a "must" is missed."""

import argparse
import contextlib
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.peers import environments, inputs, report
from benchmarks.peers.cases import GROUPS, Case, Contender


class Workers(contextlib.ExitStack):
    """A child process for each contender and environment. Only one works at a time."""

    def __init__(self, folder: str, log: Path, quick: bool) -> None:
        super().__init__()
        self._folder, self._quick, self._children, self.versions = folder, quick, {}, {}
        self._log = self.enter_context(log.open("w"))

    def measure(self, case: Case, contender: Contender) -> dict:
        key = contender.module, contender.environment
        if key not in self._children:
            self._children[key] = self._start(contender.environment)
        request = {"module": contender.module, "backend": contender.backend, "once": contender.once}
        request |= {"work": case.work, "data": case.data}
        request |= {"folder": self._folder, "quick": self._quick}
        print(json.dumps(request), file=self._children[key].stdin, flush=True)
        if reply := self._children[key].stdout.readline():
            return json.loads(reply)
        return {"error": f"Exit code {self._children.pop(key).wait()}: see {self._log.name}."}

    def measure_all(self, case: Case) -> dict[str, dict]:
        """Measures the contenders in turn, `case.turns` times, and keeps each one's median turn."""
        turns = [
            {key: self.measure(case, who) for key, who in case.contenders.items()}
            for _ in range(1 if self._quick else case.turns)
        ]
        found = {}
        for key in case.contenders:
            own = sorted((turn[key] for turn in turns), key=lambda side: side.get("seconds", 0))
            found[key] = own[0 if "error" in own[0] else len(own) // 2]
        return found

    def _start(self, environment: str) -> subprocess.Popen:
        child = subprocess.Popen(
            [environments.python(environment), "-m", "benchmarks.peers.worker"],
            cwd=environments.ROOT,
            env=environments.VARIABLES,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        self.enter_context(child)
        self.versions[environment] = json.loads(child.stdout.readline())
        return child


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{model[1] if model else platform.machine()}, {cores} cores, {memory:.0f} GiB, Linux"


def main() -> int:
    cases = {case.name: (group, case) for group, own in GROUPS.items() for case in own}
    default = environments.ROOT / "benchmarks/results"
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, metavar="NAME", help=", ".join(cases))
    parser.add_argument("--quick", action="store_true", help="tiny inputs; musts are not enforced")
    parser.add_argument("--json", type=Path, default=default / "peers.json")
    parser.add_argument("--markdown", type=Path, default=default / "peers.md")
    parser.add_argument("--chart", type=Path, default=default / "peers.png")
    options = parser.parse_args()
    chosen = [cases[name] for name in options.only or cases]
    for path in (default / "log", options.json, options.markdown, options.chart):
        path.parent.mkdir(parents=True, exist_ok=True)
    for name in {rival.environment for _, case in chosen for rival in case.rivals}:
        environments.python(name)

    rows, began = [], time.perf_counter()
    # Not the system's temporary folder, which may be in memory, where fsync costs nothing.
    with (
        tempfile.TemporaryDirectory(dir=default) as folder,
        Workers(folder, options.json.with_suffix(".log"), options.quick) as workers,
    ):
        for name in {case.data for _, case in chosen if case.data}:
            inputs.make(name, Path(folder), options.quick)
        for group, case in chosen:
            measured = workers.measure_all(case)
            for key, side in measured.items():
                if "error" in side:
                    print(f"{case.name}, {key}: {side['error']}", file=sys.stderr)
            own = report.compare(group, case, measured)
            outcome = "; ".join(f"{r['rival']} {r['ratio'] or 0:.2f}x {r['verdict']}" for r in own)
            print(f"[{time.perf_counter() - began:3.0f} s] {case.name}: {outcome}", flush=True)
            rows += own

    results = {"quick": options.quick, "hardware": hardware(), "versions": workers.versions}
    results["rows"] = rows
    options.json.write_text(json.dumps(results, indent=1))
    options.markdown.write_text(report.markdown(results), encoding="utf-8")
    report.chart(results, options.chart)
    print(f"\n{report.markdown(results)}")
    passing = {"ok", "floor", "MISSED"} if options.quick else {"ok", "floor"}
    failed = [row for row in rows if row["verdict"] not in passing]
    for row in failed:
        print(f"{row['verdict']}: {row['case']} beside {row['rival']}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
