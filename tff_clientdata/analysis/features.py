"""Features by the names that users write, and a client's first examples."""

from typing import Any

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import arguments, nested
from tff_clientdata.clientdata.base import ClientData
from tff_clientdata.clientdata.ids import tfdata
from tff_clientdata.store.feature import schema


def by_name(data: ClientData) -> dict[str, store.Feature]:
    """Returns the features in the order of their columns, named by path, such as `meta/age`."""
    return dict(
        zip(schema(data._feature_tree).names, nested.leaves(data._feature_tree), strict=True)
    )


def find(data: ClientData, name: str | int, argument: str) -> str:
    """Returns the key in `by_name` of a path, a tuple's index or a named tuple's field."""
    names, fields = list(by_name(data)), getattr(data._feature_tree, "_fields", ())
    key = str(fields.index(name) if name in fields else name)
    if key not in names:
        more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
        raise arguments.refusal(argument, f"one of {names[:20]}{more}", name)
    return key


def narrowed(data: ClientData, name: str) -> tuple[ClientData, int]:
    """Returns the smallest view that holds a feature, and the feature's column in it."""
    paths = [path for path, _ in nested.items(data._feature_tree)]
    column = list(by_name(data)).index(name)
    if not paths[column]:
        return data, 0
    key = paths[column][0]
    return data.select(key), sum(path[0] == key for path in paths[:column])


def first_examples(
    data: ClientData, position: int, count: int, names: list[str]
) -> dict[str, np.ndarray]:
    """Returns some features of a client's first examples. The client may be huge or endless."""
    if data._is_static:
        batches = (rows.batch for rows in data._rows_at(np.array([position])))
    else:
        chunks = tfdata.to_chunks(data._dataset_at(position).take(count), data._feature_tree)
        batches = (store.to_batch(data._feature_tree, chunk) for chunk in chunks)
    held = []
    for batch in batches:
        held.append(batch.slice(0, count))
        count -= len(held[-1])
        if not count:
            break
    features = by_name(data)
    columns = dict(zip(features, range(len(features)), strict=True))
    chosen = pa.concat_batches([batch.select([columns[n] for n in names]) for batch in held])
    return store.to_arrays({name: features[name] for name in names}, chosen)


def class_names(data: ClientData, label: str | int) -> dict[Any, str]:
    """Returns the names of an image folder's labels, unless a function may have changed them."""
    known = data._is_static and label == "label"
    return dict(enumerate(data._saved_origin.get("class_names", ()))) if known else {}
