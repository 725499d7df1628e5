"""The plots of labels per client: one federation, or several side by side."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata.analysis import features, text
from tff_clientdata.analysis.plot import canvas, panels
from tff_clientdata.analysis.plot.drawing import LEGEND_LABELS, Drawing
from tff_clientdata.base import arguments, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources.source import is_client_data, source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

_PANELS_IN_A_ROW = 4


def labels(
    data: ClientData,
    label: str | int,
    *,
    title: str | None = None,
    legend: bool = True,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Draws each client's labels, and returns the `Axes`.

    Args:
        data: Any `ClientData`. Only the clients that are shown are read.
        label: As in `stats.summarize`: an example may have one label or several.
        title: The plot's title.
        legend: Whether to add the legend or the colour bar.
        ax: The `Axes` to draw on; by default a new figure's.
        **options: Any of the following.

    Keyword Args:
        kind: `"bars"` or `"heatmap"`; by default bars up to 20 labels. Past 200, the rarest
            labels are drawn as one.
        normalize: Whether to show shares of each client instead of counts; by default if more
            than 30 clients are shown, where a few large ones would flatten the rest.
        client_axis: `"x"`, the default, or `"y"`.
        max_clients: How many clients to show, 200 by default. Of more, a random sample is drawn.
        order: `"id"`, `"size"`, or `"label"` to group clients by their most common label. By
            default up to 30 clients go by id, and more by label.
        label_names: What to call the labels: a list indexed by label, or a dict.
        cmap: A matplotlib colour map, or its name.
        seed: What the sample of clients depends on; 0 by default.
    """
    drawing = _prepare([data], label, **options)
    ax = canvas.subplots((7.2, 4.2))[1] if ax is None else ax
    drawing.draw(ax, drawing.panels[0])
    canvas.finish(ax, title)
    if legend:
        drawing.add_key([ax])
    return ax


def compare(
    federations: Mapping[str, ClientData] | Sequence[ClientData],
    label: str | int,
    *,
    legend: bool = True,
    axes: Sequence[Any] | None = None,
    **options: Any,
) -> Any:
    """Draws `labels` for several federations, with one scale and key, and returns the `Figure`.

    Args:
        federations: By title, or a list, where each is titled by the partitioner that made it.
        label: A feature that all of them have.
        legend: Whether to add the legend or the colour bar.
        axes: An `Axes` for each; by default a new figure's, four in a row.
        **options: Those of `labels`.
    """
    if is_client_data(federations) or not federations:
        raise InputError(f"federations must be a list or dict of ClientData, not {federations!r}.")
    listed = list(federations.values() if isinstance(federations, Mapping) else federations)
    axes = None if axes is None else list(np.ravel(axes))
    if axes is not None and len(axes) != len(listed):
        raise InputError(
            f"axes must be one for each of {len(listed)} federations, not {len(axes)}."
        )
    drawing = _prepare(listed, label, **options)
    titles = list(map(str, federations)) if isinstance(federations, Mapping) else _titles(listed)
    rows = -(-len(listed) // _PANELS_IN_A_ROW)
    columns = -(-len(listed) // rows)
    own = axes is None
    if axes is None:
        size = (2.6 * columns + 1.4, 3.3 * rows)
        axes = list(canvas.subplots(size, rows, columns, squeeze=False)[1].flat)
        for spare in axes[len(listed) :]:
            spare.remove()
    used = list(axes[: len(listed)])
    for number, (ax, panel, title) in enumerate(zip(used, drawing.panels, titles, strict=True)):
        drawing.draw(ax, panel)
        canvas.finish(ax, title)
        if own and number % columns and not drawing.horizontal:
            ax.set_ylabel("")
            ax.tick_params(labelleft=False)
    if legend:  # The key goes beside the last axes listed, so that must be one that ends a row.
        drawing.add_key(used[columns:] + used[:columns] if own else used)
    return used[0].figure


def partitioners(
    data: ClientData,
    partitioners: Mapping[str, Any] | Sequence[Any],
    label: str | int,
    **options: Any,
) -> Any:
    """Draws `compare` for what each partitioner makes of the same examples.

    Args:
        data: The examples. Only the features that are needed are copied, to temporary stores.
        partitioners: By title, or a list.
        label: The feature to show.
        **options: Those of `compare`.
    """
    source_of(data)
    if not isinstance(partitioners, Collection) or not len(partitioners):
        raise arguments.refusal("partitioners", "a list or dict of partitioners", partitioners)
    names = list(features.by_name(data))
    shown = features.find(data, label, "label")

    def deal(partitioner: Any) -> ClientData:
        # A plain function does not say what it reads.
        needed = {shown, *getattr(partitioner, "columns", names)}
        is_flat = isinstance(source_of(data).features, Mapping) and needed <= set(
            source_of(data).features
        )
        return (data.select(sorted(needed)) if is_flat else data).repartition(partitioner)

    options.setdefault("label_names", features.class_names(data, label))
    if isinstance(partitioners, Mapping):
        return compare({title: deal(p) for title, p in partitioners.items()}, label, **options)
    return compare([deal(p) for p in partitioners], label, **options)


def _titles(federations: list[ClientData]) -> list[str]:
    """Names each by its partitioner, with the numbers that are not the same in all."""
    records = [source_of(data).origin.get("partitioner", {}) for data in federations]
    settings = [{**record.get("parameters", {}), "seed": record.get("seed")} for record in records]
    titles = []
    for number, (record, own) in enumerate(zip(records, settings, strict=True), 1):
        telling = [
            f"{key}={text.printable(value, 16)}"
            for key, value in own.items()
            if key in ("alpha", "classes_per_client", "shards_per_client", "strictness", "sizes")
            or any(other.get(key, value) != value for other in settings)
            if value is not None
        ]
        lines = [record.get("name", f"Federation {number}"), *textwrap.wrap(", ".join(telling), 30)]
        titles.append("\n".join(lines))
    return titles


def _prepare(
    federations: list[ClientData],
    label: str | int,
    *,
    kind: str = "auto",
    normalize: bool | None = None,
    client_axis: str = "x",
    max_clients: int = 200,
    order: str = "auto",
    label_names: panels.Names = None,
    cmap: Any = None,
    seed: seeds.Seed = 0,
    **unknown: Any,
) -> Drawing:
    if unknown:
        raise TypeError(
            f"There is no option {min(unknown)!r}: see help(plot.labels). To size or style a "
            "figure, make it yourself and pass its axes."
        )
    arguments.choice("kind", kind, ("auto", "bars", "heatmap"))
    arguments.choice("client_axis", client_axis, ("x", "y"))
    arguments.choice("order", order, ("auto", "id", "size", "label"))
    arguments.integer("max_clients", max_clients)
    names, counted = panels.count(federations, label, max_clients, order, seed, label_names)
    heatmap = kind == "heatmap" or (kind == "auto" and len(names) > LEGEND_LABELS)
    if normalize is None:
        normalize = max(len(panel.client_ids) for panel in counted) > panels.NAMED_CLIENTS
    normalize = arguments.flag("normalize", normalize)
    return Drawing(str(label), names, counted, heatmap, normalize, client_axis == "y", cmap)
