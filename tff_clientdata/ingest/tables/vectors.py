"""Spark ML's vectors, which reach Arrow and Parquet as the struct that Spark keeps them in."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import limits
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of

_VECTOR = ["type", "size", "indices", "values"]
_MATRIX = ["type", "numRows", "numCols", "colPtrs", "rowIndices", "values", "isTransposed"]


def is_spark(kind: pa.DataType) -> bool:
    """Tells whether a type is that of Spark's vectors or matrices."""
    is_named = pa.types.is_struct(kind) and kind.names in (_VECTOR, _MATRIX)
    return is_named and kind.field("type").type == pa.int8()


def dense(vectors: pa.StructArray) -> pa.Array:
    """Returns vectors as lists of all of their values. A null vector is an empty list."""
    if vectors.type.names == _MATRIX:
        raise InputError(
            "A column holds Spark ML matrices. Convert them to arrays, or leave the column out "
            "with columns=."
        )
    kinds, sizes, indices, values = vectors.flatten()
    is_sparse = kinds.fill_null(1).to_numpy() == 0
    counts = pc.list_value_length(values).fill_null(0).to_numpy()
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), counts).astype(np.int64)
    if 8 * lengths.sum() > limits.MAX_DECOMPRESSED_BYTES:
        raise InputError(
            f"A column holds Spark ML vectors of {lengths.max():,} values, too many to store "
            "dense. Save their indices and values as two columns of arrays, or leave the column "
            "out with columns=."
        )
    is_listed = is_sparse.repeat(counts)
    places = np.arange(counts.sum()) - offsets_of(counts)[:-1].repeat(counts)
    listed = indices.filter(is_sparse).flatten().fill_null(-1).to_numpy()
    limit = lengths.repeat(counts)[is_listed]
    if (
        lengths.min(initial=0) < 0
        or len(listed) != len(limit)
        or ((listed < 0) | (listed >= limit)).any()
    ):
        raise InputError("A column holds a Spark ML vector whose indices do not fit its size.")
    places[is_listed] = listed
    offsets = offsets_of(lengths)
    flat = np.zeros(offsets[-1])
    flat[offsets[:-1].repeat(counts) + places] = values.flatten().to_numpy(zero_copy_only=False)
    return pa.LargeListArray.from_arrays(offsets, flat)
