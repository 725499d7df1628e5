"""The plot of client sizes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata.analysis import bins, text
from tff_clientdata.analysis.plot import canvas
from tff_clientdata.base import arguments
from tff_clientdata.sources.source import source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

_MAX_BARS = 30


def client_sizes(
    data: ClientData,
    *,
    kind: str = "auto",
    log: bool | None = None,
    title: str | None = None,
    ax: Any = None,
) -> Any:
    """Draws how many examples the clients have, and returns the `Axes`.

    Args:
        data: Any `ClientData`. Every client is counted.
        kind: `"bars"`, one for each client, or `"histogram"`; by default bars up to 30 clients.
        log: Whether sizes go on a logarithmic axis; by default if they have a long tail.
        title: By default, the numbers of clients and examples.
        ax: The `Axes` to draw on; by default a new figure's.
    """
    source_of(data)
    arguments.choice("kind", kind, ("auto", "bars", "histogram"))
    sizes = data.client_sizes()
    log = bins.is_long_tailed(sizes) if log is None else arguments.flag("log", log)
    ax = canvas.subplots((6.4, 3.6))[1] if ax is None else ax
    if kind == "bars" or (kind == "auto" and len(sizes) <= _MAX_BARS):
        if len(sizes) <= 10 * _MAX_BARS:
            ax.bar(np.arange(len(sizes)), sizes, color=canvas.BLUE)
        else:  # Drawing a separate bar for each client would take minutes.
            ax.fill_between(np.arange(len(sizes)), sizes, step="mid", color=canvas.BLUE)
        canvas.name_ticks(ax.xaxis, data.client_ids)
        ax.set(xlabel="Client", ylabel="Examples", ylim=(0, None))
        size_axis = ax.yaxis
    else:
        edges = bins.edges(sizes, int(np.clip(2 * np.sqrt(len(sizes)), 10, 50)), log)
        counts = np.histogram(sizes, edges)[0]
        ax.bar(edges[:-1], counts, np.diff(edges), align="edge", color=canvas.BLUE, ec="w", lw=0.4)
        median = np.median(sizes)
        ax.axvline(median, color="#e45756", linestyle="--", label=f"median {median:,.10g}")
        ax.legend(frameon=False)
        ax.set(xlabel="Examples per client", ylabel="Clients")
        canvas.count_ticks(ax.yaxis)
        size_axis = ax.xaxis
    canvas.count_ticks(size_axis)
    if log:  # Linear below 1, so that empty clients have a place.
        getattr(ax, f"set_{size_axis.axis_name}scale")("symlog", linthresh=1, linscale=0.3)
        size_axis.set_major_formatter("{x:,.0f}")
        if size_axis is ax.xaxis:
            ax.set_xlim(edges[0], edges[-1])
    totals = f"{text.counted(len(sizes), 'client')}, {text.counted(int(sizes.sum()), 'example')}"
    canvas.finish(ax, totals if title is None else title)
    return ax
