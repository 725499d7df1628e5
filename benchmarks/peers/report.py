"""Verdicts, Markdown tables and the chart."""

from pathlib import Path

from benchmarks.peers.cases import Case


def compare(group: str, case: Case, measured: dict) -> list[dict]:
    """Returns a row for each rival. A row fails on an error, other examples, or a missed must."""
    rows, ours = [], measured["ours"]
    for rival in case.rivals:
        theirs = measured[rival.label]
        sides = [ours, measured.get("newest", ours), theirs]
        ratio = theirs["seconds"] / ours["seconds"] if "seconds" in ours.keys() & theirs else None
        if any("error" in side for side in sides):
            verdict = "ERROR"
        elif len({(side["examples"], side["digest"]) for side in sides}) > 1:
            verdict = "DIFFERENT EXAMPLES"
        elif case.data and not ours["examples"]:
            verdict = "NO EXAMPLES"
        else:
            verdict = "MISSED" if ratio < (rival.must or 0) else "ok" if rival.must else "floor"
        rows.append(
            {"group": group, "case": case.name, "title": case.title, "unit": case.unit}
            | {"rival": rival.label, "module": rival.module, "must": rival.must, "aim": rival.aim}
            | {"ratio": ratio, "verdict": verdict, "theirs": theirs, "ours": ours}
            | {"newest": measured.get("newest", {})}
        )
    return rows


def _time(side: dict, unit: str) -> str:
    if "seconds" not in side:
        return ""
    seconds = side["seconds"]
    if unit == "round":
        return f"{1 / seconds:.1f} rounds/s, {side['waiting']:.0%} waiting"
    scale, name = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {name}" + (" a client" if unit == "client" else "")


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def _table(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def markdown(results: dict) -> str:
    """Returns a table for each group, then the versions and the hardware."""
    head = ["Work", "Beside", "Theirs", "Ours", "Ratio", "Must", "Aim", "Result"]
    tables: dict[str, list] = {}
    for row in results["rows"]:
        tables.setdefault(row["group"], [[*head, "Ours, newest TensorFlow"]]).append(
            [row["title"], row["rival"]]
            + [_time(row[side], row["unit"]) for side in ("theirs", "ours")]
            + [_times(row[key]) for key in ("ratio", "must", "aim")]
            + [row["verdict"], _time(row["newest"], row["unit"])]
        )
    tables["Versions"] = [["Environment", "Packages"]] + [
        [name, ", ".join(map(" ".join, versions.items()))]
        for name, versions in results["versions"].items()
    ]
    parts = [f"## {title}\n\n{_table(lines)}" for title, lines in tables.items()]
    note = " Quick run on tiny inputs: the times mean nothing." if results["quick"] else ""
    return "\n\n".join([*parts, f"Hardware: {results['hardware']}.{note}\n"])


def chart(results: dict, path: Path) -> None:
    """Draws the ratios to peer libraries of the first group that was run."""
    from matplotlib.figure import Figure

    timed = [row for row in results["rows"] if row["ratio"]]
    rows = [row for row in timed if row["group"] == timed[0]["group"]]
    rows = [row for row in rows if not row["module"].startswith("hand")] or rows
    ratios = [row["ratio"] for row in rows]
    figure = Figure(figsize=(9, 1.3 + 0.36 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colors = ["#2a6fb0" if ratio >= 1 else "#c0392b" for ratio in ratios]
    axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], 0.65, left=1, color=colors)
    for place, ratio in enumerate(ratios):
        axes.text(max(ratio, 1) * 1.05, place, _times(ratio), va="center")
    axes.set_yticks(range(len(rows)), [f"{row['title']}  vs  {row['rival']}" for row in rows])
    axes.set(xscale="log", xlim=(min([1, *ratios]), 1.6 * max([10, *ratios])))
    axes.set_xlabel("Times as fast as the peer (log scale)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.tick_params(which="minor", labelbottom=False)
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(results["hardware"], fontsize=8, color="#666666")
    figure.savefig(path, dpi=150)
