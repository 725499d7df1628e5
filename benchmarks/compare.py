"""What the single-machine benchmarks share: timing two sides in turn, and a table of ratios."""

import statistics
import time
from collections.abc import Callable


def medians(*sides: Callable[[], object], seconds: float = 1.0, least: int = 3) -> list[float]:
    """Runs each side once to warm up, then all in turn for about `seconds`, and returns medians."""
    for side in sides:
        side()
    times: list[list[float]] = [[] for _ in sides]
    deadline = time.perf_counter() + seconds
    while len(times[0]) < least or (time.perf_counter() < deadline and len(times[0]) < 500):
        for side, own in zip(sides, times, strict=True):
            began = time.perf_counter()
            side()
            own.append(time.perf_counter() - began)
    return [statistics.median(own) for own in times]


def duration(seconds: float) -> str:
    """Returns a time with three digits and a unit."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


class Report:
    """Prints a Markdown table, a row at a time. A ratio is the other side's time over ours."""

    def __init__(self, title: str) -> None:
        self._missed = 0
        print(f"\n## {title}\n\n| Work | Beside | Theirs | Ours | Ratio | Must |\n{'|---' * 6}|")

    def row(self, work: str, beside: str, theirs: float, ours: float, must: float | None) -> None:
        """Adds two times in seconds, and the least ratio that passes, if there is one."""
        is_missed = must is not None and theirs / ours < must
        self._missed += is_missed
        verdict = "" if must is None else f"{must:g}x{' MISSED' * is_missed}"
        cells = work, beside, duration(theirs), duration(ours), f"{theirs / ours:.2f}x", verdict
        print(f"| {' | '.join(cells)} |", flush=True)

    @property
    def exit_code(self) -> int:
        """1 if any row missed its "must", and otherwise 0."""
        return int(self._missed > 0)
