"""Features by the names that users write, and a client's first examples."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import arguments, nested
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source, source_of

if TYPE_CHECKING:
    from tff_clientdata import ClientData


def by_name(data: ClientData) -> dict[str, store.Feature]:
    """Returns the features in the order of their columns, named by path, such as `meta/age`."""
    gatherer = source_of(data).gatherer
    return dict(zip(gatherer.schema.names, gatherer.features, strict=True))


def find(data: ClientData, name: str | int, argument: str) -> str:
    """Returns the key in `by_name` of a path, a tuple's index or a named tuple's field."""
    names, fields = list(by_name(data)), getattr(source_of(data).features, "_fields", ())
    key = str(fields.index(name) if name in fields else name)
    if key not in names:
        more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
        raise arguments.refusal(argument, f"one of {names[:20]}{more}", name)
    return key


def only(data: ClientData, names: list[str]) -> Source:
    """Returns a source with just these features, in a dict by these names."""
    paths = dict(zip(by_name(data), nested.items(source_of(data).features), strict=True))
    return Selection(source_of(data), None, paths={name: [*paths[name][0]] for name in names})


def first_examples(
    data: ClientData, position: int, count: int, names: list[str]
) -> dict[str, np.ndarray]:
    """Returns some features of a client's first examples. The client may be huge or endless."""
    if not source_of(data).is_static:
        data = data.preprocess(lambda dataset: dataset.take(count))
    source = only(data, names)
    return source.gatherer.arrays(source.head(position, count))


def class_names(data: ClientData, label: str | int) -> dict[Any, str]:
    """Returns what each value of a label stands for, if that is known."""
    return dict(enumerate(by_name(data)[find(data, label, "label")].class_names))
