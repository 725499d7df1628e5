"""The client column: each row's id, which is its key's own text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.errors import InputError
from tff_clientdata.ingest.tables import columns, scalars
from tff_clientdata.ingest.tables.chunk import CELLS, Chunk, Ready, no_column


def of(chunk: Chunk, name: str, strip: bool | None) -> pa.Array:
    """Returns the ids of a chunk's rows, as text or integers."""
    keys = _find(chunk.columns, name)
    if keys is None:
        raise no_column("client_column", name, chunk.names)
    if isinstance(keys, Ready):
        keys = keys.array.cast(pa.bool_()) if str(keys.feature) == "bool" else keys.array
    if not isinstance(keys, pa.Array) or pa.types.is_nested((keys := columns.decoded(keys)).type):
        raise InputError(
            f"client_column must hold one id a row, but {name!r} holds lists or dicts. Name a "
            "field of a dict as in 'user/id'."
        )
    is_cells, keys = keys.type == CELLS, scalars.plain(keys)
    keys = keys.storage if keys.type == CELLS else keys

    def refuse(mask: Any, problem: str) -> None:
        if (row := pc.index(mask, True).as_py()) >= 0:
            found = problem.format(repr(keys[row].as_py()))
            raise InputError(f"The client column {name!r}, in {chunk.where(row)}, {found}.")

    no_id = "has no client id. Give the row one, or remove it"
    refuse(keys.is_null(nan_is_null=True), no_id)
    if pa.types.is_integer(keys.type) and chunk.is_whole:
        return keys  # They sort faster than text, but other chunks might hold text.
    if pa.types.is_floating(keys.type):
        values = keys.to_numpy()
        refuse(
            pa.array(np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)),
            "holds {}, a float too large to tell ids apart. Load the column as text or integers",
        )
        whole = pa.array(values.astype(np.int64))
        is_whole = values == np.trunc(values)
        if is_whole.all():
            return whole.cast(pa.large_string())
        keys = pc.if_else(is_whole, whole.cast(pa.string()), keys.cast(pa.string()))
    try:
        keys = keys.cast(pa.large_string())
    except pa.ArrowInvalid as error:
        raise InputError(f"The client column {name!r} must hold UTF-8 text: {error}") from error
    if is_cells and (np.frombuffer(keys.buffers()[2] or b"", np.uint8) == ord("+")).any():
        refuse(
            pc.match_substring_regex(keys, r"^-?\d(?:[.,]\d+)?[eE]\+\d\d$"),
            "holds {}, a long id that was rounded as a number, so clients may have merged. Export "
            "the column again as text",
        )
    if is_cells and strip is None and _may_be_padded(keys):
        trimmed = pc.utf8_trim_whitespace(keys)
        refuse(pc.equal(trimmed, ""), no_id)
        refuse(
            pc.not_equal(trimmed, keys),
            "holds {}, with a space at one end. Pass strip=True to remove such spaces, or "
            "strip=False if they belong to the id",
        )
    refuse(pc.equal(pc.binary_length(keys), 0), no_id)
    return keys


def _find(parts: dict[Any, Any], name: str) -> Any:
    """Returns the column at a path such as `user/id`."""
    parts = {str(key): part for key, part in parts.items()}
    if name in parts:
        return parts[name]
    for key, part in parts.items():
        if name.startswith(f"{key}/") and (inner := columns.fields(part)) is not None:
            return _find(inner, name[len(key) + 1 :])
    return None


def _may_be_padded(keys: pa.Array) -> bool:
    data = np.frombuffer(keys.buffers()[2] or b"", np.int8)  # Bytes past ASCII are negative.
    return bool(len(data)) and data.min() <= ord(" ")
