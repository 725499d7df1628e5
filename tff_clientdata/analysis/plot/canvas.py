"""What the plots share: figures, ticks, and text that stays text."""

from collections.abc import Sequence
from typing import Any

from tff_clientdata.analysis import text
from tff_clientdata.base.lazy import require

LITERAL = {"parse_math": False, "usetex": False}
BLUE = "#4c78a8"
_POINTS_PER_TICK = 13
_POINTS_PER_CHARACTER = 5.5


def subplots(size: tuple[float, float], *grid: int, **options: Any) -> tuple[Any, Any]:
    """Returns a new figure of this size in inches, and its axes."""
    pyplot = require("matplotlib.pyplot")
    return pyplot.subplots(*grid, figsize=size, layout="constrained", **options)


def room(axis: Any) -> int:
    """Returns about how many names fit along an axis."""
    box = axis.axes.get_window_extent()
    points = (box.width if axis.axis_name == "x" else box.height) * 72 / axis.figure.dpi
    return max(2, int(points / _POINTS_PER_TICK))


def name_ticks(axis: Any, names: Sequence[Any]) -> None:
    """Names the places 0, 1, ... of an axis, or every few of them if not all fit."""
    fitting = room(axis)
    step = -(-len(names) // fitting)
    step = step if step < 3 else -(-step // 5) * 5
    shown = [text.printable(name, 14) for name in names[::step]]
    needed = (max(map(len, shown)) + 0.5) * len(shown) * _POINTS_PER_CHARACTER
    upright = axis.axis_name == "x" and needed > fitting * _POINTS_PER_TICK
    axis.set_ticks(
        range(0, len(names), step), shown, rotation=90 * upright, size="small", **LITERAL
    )


def count_ticks(axis: Any) -> None:
    """Puts an axis's ticks at whole numbers, with thousands separated."""
    axis.set_major_locator(
        require("matplotlib.ticker").MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10])
    )
    axis.set_major_formatter("{x:,.0f}")


def legend(ax: Any, handles: Sequence[Any], names: Sequence[str], title: str) -> None:
    """Adds a legend to the right of the axes."""
    key = ax.legend(
        handles,
        ["-"] * len(handles),  # Named below: a legend drops names that start with `_`.
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=1 if len(handles) <= 12 else 2,
        frameon=False,
        fontsize="small",
        handlelength=1,
    )
    key.set_title(title)
    key.get_title().set(**LITERAL)
    for entry, name in zip(key.get_texts(), names, strict=True):
        entry.set(text=name, **LITERAL)


def finish(ax: Any, title: str | None) -> None:
    """Drops the top and right of the frame, and sets the title."""
    ax.spines[["top", "right"]].set_visible(False)
    if title:
        ax.set_title(
            "\n".join(map(text.printable, str(title).split("\n"))), size="medium", **LITERAL
        )
