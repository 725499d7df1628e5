"""The plot of a score for each client."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata.analysis import bins, text
from tff_clientdata.analysis.plot import canvas
from tff_clientdata.analysis.plot.panels import NAMED_CLIENTS
from tff_clientdata.analysis.scores import Scores, checked
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources import attributes
from tff_clientdata.sources.source import Source, source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

_MARKS = {10: ("10th percentile", ":"), 50: ("median", "--"), 90: ("90th percentile", "-.")}
_MAX_GROUPS, _MAX_STEPS = 10, 2000
_RED = "#e45756"


def scores(
    data: ClientData,
    scores: Scores,
    *,
    by: str | None = None,
    name: str = "Score",
    title: str | None = None,
    ax: Any = None,
) -> Any:
    """Draws a number for each client, such as its accuracy, and returns the `Axes`.

    Up to 30 clients are bars, from the lowest to the highest. More are a curve of the share of
    clients at or below each score. The median and the 10th and 90th percentiles are marked.

    Args:
        data: The clients.
        scores: As in `stats.score_percentiles`.
        by: An attribute, or `"size"`. An attribute with up to ten values gives a curve for each.
            Sizes and other numbers give a point for each client.
        name: What the score is, for its axis.
        title: By default, how many clients have a score.
        ax: The `Axes` to draw on; by default a new figure's.
    """
    source = source_of(data)
    positions, values = checked(source, scores)
    groups, is_grouped = (None, False) if by is None else _values_of(source, by, positions)
    ax = canvas.subplots((6.4, 3.6))[1] if ax is None else ax
    is_curve = is_grouped or (by is None and len(values) > NAMED_CLIENTS)
    if is_grouped:
        _curves(ax, values, groups, str(by))
    else:
        if is_curve:
            _curve(ax, values, canvas.BLUE)
        elif groups is None:
            order = values.argsort(kind="stable")
            ax.bar(np.arange(len(order)), values[order], color=canvas.BLUE)
            canvas.name_ticks(ax.xaxis, source.ids.take(positions[order]))
            ax.set_xlabel("Client")
        else:
            _points(ax, groups, values, None if by not in source.attributes else by)
        for percentile, (label, style) in reversed(_MARKS.items()):
            at, line = np.percentile(values, percentile), ax.axvline if is_curve else ax.axhline
            line(at, color=_RED, linestyle=style, linewidth=1, label=f"{label} {at:.3g}")
        ax.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    (ax.xaxis if is_curve else ax.yaxis).set_label_text(text.printable(name), **canvas.LITERAL)
    scored = text.counted(len(source), "client")
    scored = scored if len(values) == len(source) else f"{len(values):,} of {scored}"
    canvas.finish(ax, scored if title is None else title)
    return ax


def _values_of(source: Source, by: str, positions: np.ndarray) -> tuple[np.ndarray, bool]:
    """Returns what `by` names for these clients, and whether it puts them in a few groups."""
    if by == "size" and by not in source.attributes:
        return source.sizes(positions), False
    values = attributes.to_array(attributes.find(source.attributes, by, "by").take(positions))
    count = len(np.unique(values))
    if count > _MAX_GROUPS and values.dtype.hasobject:
        raise InputError(
            f"The attribute {by!r} has {count:,} values, and at most {_MAX_GROUPS} curves can be "
            "told apart. Plot the scores of fewer clients, or group the values."
        )
    return values, values.dtype.kind in "bO" or count <= min(_MAX_GROUPS, len(values) / 2)


def _curve(ax: Any, values: np.ndarray, color: Any) -> Any:
    ranks = np.unique(np.linspace(0, len(values) - 1, _MAX_STEPS).round().astype(np.int64))
    ordered, shares = np.sort(values)[ranks], (ranks + 1) / len(values)
    ax.set(ylabel="Clients at or below", ylim=(0, 1.02))
    ax.yaxis.set_major_formatter("{x:.0%}")
    return ax.step([ordered[0], *ordered], [0, *shares], where="post", color=color)[0]


def _curves(ax: Any, values: np.ndarray, groups: Any, title: str) -> None:
    distinct, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    lines = [_curve(ax, values[codes == code], f"C{code}") for code in range(len(distinct))]
    names = [f"{text.printable(own, 20)} ({n:,})" for own, n in zip(distinct, counts, strict=True)]
    canvas.legend(ax, lines, names, text.printable(title, 24))


def _points(ax: Any, across: np.ndarray, values: np.ndarray, attribute: str | None) -> None:
    opacity = float(np.clip(20 / np.sqrt(len(values)), 0.05, 0.9))
    style = {"markersize": 4, "markeredgewidth": 0, "rasterized": len(values) > _MAX_STEPS}
    ax.plot(across, values, "o", color=canvas.BLUE, alpha=opacity, **style)
    ax.set_xlabel(text.printable(attribute or "Examples per client", 40), **canvas.LITERAL)
    if attribute is None and bins.is_long_tailed(across):
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.xaxis.set_major_formatter("{x:,.0f}")
