"""Lists of structs, such as chat messages, which a store keeps as a list for each field."""

import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of


def parts(element: Any, path: nested.Path = ()) -> Iterator[tuple[nested.Path, Any]]:
    """Yields what `nested.items` does, except that a list of structs stays in one piece."""
    pairs = nested.children(element)
    if pairs is None or (path and _own_axes(element, 0)):
        yield path, element
        return
    for key, child in pairs:
        yield from parts(child, (*path, key))


def joined(element: Any, columns: Any, outer_axes: int = 0) -> pa.Array:
    """Returns a nest of `natural` columns as one: structs, in lists where they were imported so."""
    pairs = nested.children(element)
    if pairs is None:
        return columns
    levels = []
    for _ in range(_own_axes(element, outer_axes)):
        lengths, *others = map(pc.list_value_length, nested.leaves(columns))
        if any(own.cast(lengths.type) != lengths for own in others):
            raise InputError(
                f"The fields {list(element)} make one list, but differ in length. Change them "
                "together."
            )
        levels.append(offsets_of(lengths.to_numpy()))
        columns = nested.map_leaves(lambda column: column.flatten(), columns)
    fields = {str(k): joined(part, columns[k], outer_axes + len(levels)) for k, part in pairs}
    structs = pa.StructArray.from_arrays([*fields.values()], [*fields])
    return functools.reduce(lambda a, o: pa.LargeListArray.from_arrays(o, a), levels[::-1], structs)


def _own_axes(element: Any, outer_axes: int) -> int:
    """Returns how many lists hold this struct directly, or 0 if its fields do not agree on that."""
    counts = set()
    for path, feature in nested.items(element):
        axes = feature.struct_axes[: len(feature.shape or ())]
        is_in_step = sum(keys > len(path) for keys in axes) == outer_axes
        counts.add(axes.count(len(path)) * is_in_step)
    return counts.pop() if len(counts) == 1 else 0
