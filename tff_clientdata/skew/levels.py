"""What the skews share: a level for each client, and a view with the changed feature."""

from typing import Any

import numpy as np

from tff_clientdata.base import arguments
from tff_clientdata.clientdata.base import ClientData, ClientDataView
from tff_clientdata.partition.base import as_json
from tff_clientdata.pipelines import inputs, rows
from tff_clientdata.sources import attributes, origins
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source
from tff_clientdata.store import Feature


def only(source: Source, name: str | int, argument: str) -> tuple[Selection, Feature]:
    """Returns a source with just the top-level feature that an argument names, and that feature."""
    paths = inputs.paths_by_name(source.features)
    if not isinstance(name, str | int) or name not in paths:
        raise arguments.refusal(argument, f"one of {list(paths)[:20]}", name)
    narrow = Selection(source, None, paths={name: paths[name]})
    if not isinstance(feature := narrow.features[name], Feature):
        raise arguments.refusal(argument, "one feature, not a group of them", name)
    return narrow, feature


def per_client(source: Source, name: str, values: Any, low: float, high: float) -> np.ndarray:
    """Returns an argument with a number for each client, in order or by id, as float64."""
    found = attributes.to_array(attributes.column_of(name, values, source.ids))
    if found.ndim != 1 or found.dtype.kind not in "iuf":
        raise arguments.refusal(name, "a number for each client", values)
    for extreme in (found.min(), found.max()):
        arguments.number(name, extreme.item(), low, high)
    return found.astype(np.float64)


def recorded(value: Any, levels: np.ndarray) -> Any:
    """Returns what a step records of an argument: one number, or else each client's level."""
    return float(value) if np.isscalar(value) else as_json(levels)  # type: ignore[arg-type]


def earlier(source: Source, attribute: str, step: str) -> np.ndarray:
    """Returns the level that earlier steps of this name gave each client, or 0."""
    done = {own["step"] for own in origins.all_steps(origins.steps(source.origin))}
    if step in done and attribute in source.attributes:
        found = attributes.to_array(source.attributes[attribute])
        if found.ndim == 1 and found.dtype.kind == "f":
            return np.nan_to_num(found)
    return np.zeros(len(source))


def changed(
    source: Source, new: Source, attribute: str, levels: np.ndarray, step: dict[str, Any]
) -> ClientData:
    """Returns the data with the features of `new`, and each client's level as an attribute."""
    source = Selection(source, None, added={attribute: attributes.settled(attribute, levels)})
    return ClientDataView(rows.extended(source, new, step))
