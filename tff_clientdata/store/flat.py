"""A store's columns as flat values and counts, for writing other formats."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.store.feature import Feature, Part, numpy_dtype


class Flat(NamedTuple):
    """One part of some examples: all its values, and how many items each example has."""

    values: pa.Array
    counts: np.ndarray


def flatten(feature: Feature, column: pa.Array) -> dict[str, Flat]:
    """Returns the parts of a column by name, with values that every Arrow reader understands."""
    columns = column.flatten() if len(feature.parts) > 1 else [column]
    return {part.name: _flat(part, own) for part, own in zip(feature.parts, columns, strict=True)}


def _flat(part: Part, values: pa.Array) -> Flat:
    counts = np.ones(len(values), np.int64)
    if part.is_list:
        counts, values = pc.list_value_length(values).to_numpy(), values.flatten()
    if not part.is_scalar:
        values = values.flatten()
    if part.dtype == "bool":
        values = values.cast(pa.bool_())
    elif part.dtype == "bfloat16":
        values = pa.array(values.to_numpy().view(numpy_dtype("bfloat16")).astype(np.float32))
    elif part.dtype.startswith("complex"):
        pairs = values.to_numpy()
        values = pa.StructArray.from_arrays([pairs[::2], pairs[1::2]], ["real", "imag"])
    return Flat(values, counts)
