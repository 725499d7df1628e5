"""An element as the columns of a table for other Arrow readers, Hugging Face's among them."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from tff_clientdata.base import nested
from tff_clientdata.export import structs
from tff_clientdata.export.natural import natural
from tff_clientdata.store import Feature

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class TableForm:
    """Turns batches in the store's layout into a table's columns.

    Args:
        element: The features.
        parts: The path of each column, with the feature or the nest of them that it holds.

    Attributes:
        names: The columns' names.
        metadata: What tells Hugging Face which columns are images and classes, if any are.
    """

    def __init__(self, element: Any, parts: Iterable[tuple[nested.Path, Any]]) -> None:
        self._element, self._parts = element, dict(parts)
        self.names: list[str] = []
        declared, taken = {}, set()
        for path, part in self._parts.items():
            name = nested.path_name(path)
            while name in taken:  # {"a/b": ..., "a": {"b": ...}}
                name += "_"
            taken.add(name)
            self.names.append(name)
            if isinstance(part, Feature) and (kind := _hugging_face_type(part)):
                declared[name] = kind
        info = json.dumps({"info": {"features": declared}})
        self.metadata = {"huggingface": info} if declared else None

    def columns(self, batch: pa.RecordBatch) -> list[pa.Array]:
        """Returns a column for each of `names`."""
        columns = map(natural, nested.leaves(self._element), batch.columns)
        leaves = nested.pack(self._element, columns)
        return [structs.joined(part, nested.at(leaves, path)) for path, part in self._parts.items()]


def _hugging_face_type(feature: Feature) -> dict[str, Any] | None:
    shape: Any = feature.shape
    if feature.kind == "image":
        return {"_type": "Image", "mode": _MODES[shape[2]]}
    if not feature.class_names or shape not in ((), (None,)):
        return None
    label = {"_type": "ClassLabel", "names": feature.class_names}
    return {"_type": "LargeList", "feature": label} if shape else label
