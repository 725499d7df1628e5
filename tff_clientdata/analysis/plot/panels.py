"""The numbers behind a plot of labels: which clients and labels are shown, and in what order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tff_clientdata.analysis import features, text
from tff_clientdata.analysis.counting import LabelCounter
from tff_clientdata.base import seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources.source import source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData

Names = Mapping[Any, str] | Sequence[str] | None
MAX_LABELS = 200
NAMED_CLIENTS = 30


class Panel(NamedTuple):
    """The clients shown of one federation, their counts `[clients, labels]`, and an axis title.

    With `has_several`, an example may have any number of labels.
    """

    client_ids: list[Any]
    counts: np.ndarray
    caption: str
    has_several: bool


def namer(data: ClientData, label: str | int, names: Names) -> dict[Any, str]:
    """Returns the names to show for labels, keyed by their `text.plain` values."""
    if names is None:
        return features.class_names(data, label)
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names)
    return {text.plain(value): name for value, name in pairs}


def count(
    federations: Sequence[ClientData],
    label: str | int,
    max_clients: int,
    order: str,
    seed: seeds.Seed,
    names: Names,
) -> tuple[list[str], list[Panel]]:
    """Returns the names of the labels of all federations, and a panel for each.

    Only the clients shown are read. Past `MAX_LABELS`, the rarest labels share the last column.
    """
    counters = [LabelCounter(_sample(data, max_clients, seed), label) for data in federations]
    if len({counter.labels.dtype == object for counter in counters}) > 1:
        raise InputError(f"The label {label!r} is text in one federation and a number in another.")
    values = np.unique(np.concatenate([counter.labels for counter in counters]))
    if not len(values):
        raise InputError(
            "The clients to plot have no examples. Use filter_clients(min_examples=1)."
        )
    places = [values.searchsorted(counter.labels) for counter in counters]
    totals = np.bincount(np.concatenate(places), np.concatenate([c.totals for c in counters]))
    kept = np.sort(np.argsort(-totals, kind="stable")[:MAX_LABELS])
    columns = np.full(len(values), len(kept))
    columns[kept] = np.arange(len(kept))
    known = namer(federations[0], label, names)
    shown = [text.printable(known.get(text.plain(value), value), 24) for value in values[kept]]
    if len(kept) < len(values):
        shown.append(f"{len(values) - len(kept):,} others")
    return shown, [
        _ordered(counter, counter.table(columns[own], len(shown)), len(data), order)
        for data, counter, own in zip(federations, counters, places, strict=True)
    ]


def _sample(data: ClientData, size: int, seed: seeds.Seed) -> ClientData:
    source_of(data)
    if len(data) <= size:
        return data
    rng = seeds.generator(seeds.check_seed(seed), "plot")
    positions = np.sort(rng.choice(len(data), size, replace=False))
    return data.subset(source_of(data).ids.take(positions))


def _ordered(counter: LabelCounter, counts: np.ndarray, population: int, order: str) -> Panel:
    data = counter.source
    if order == "auto":
        order = "id" if len(data) <= NAMED_CLIENTS else "label"
    sizes, positions = counts.sum(1), np.arange(len(data))
    caption = "Client" if len(data) == population else f"{len(data):,} of {population:,} clients"
    if order == "size":
        positions = np.argsort(-counter.sizes, kind="stable")
    elif order == "label":
        main = counts[:, :MAX_LABELS]
        positions = np.lexsort((-main.max(1) / np.maximum(sizes, 1), main.argmax(1), sizes == 0))
    if order != "id":
        caption = text.counted(population, "client") if caption == "Client" else caption
        caption += ", by size" if order == "size" else ", by main label"
    return Panel(data.ids.take(positions), counts[positions], caption, counter.has_several)
