"""Arrays and nested lists whose dtype and shape are learnt from the data, as a store's columns."""

import contextlib
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of, ranges
from tff_clientdata.store.feature import numpy_dtype


class Form(NamedTuple):
    """What is known of a feature.

    Attributes:
        dtype: A feature's dtype, `"text"` for UTF-8 strings, or `None` if every list was empty.
        shape: As in a feature. With no dtype, more dimensions may follow these.
    """

    dtype: str | None
    shape: tuple[int | None, ...]

    def joined(self, other: "Form") -> "Form | None":
        """Returns the narrowest form that holds both, or `None` if there is none."""
        short, long = sorted((self, other), key=lambda form: len(form.shape))
        if len(short.shape) < len(long.shape) and short.dtype:
            return None
        shape = [a if a == b else None for a, b in zip(short.shape, long.shape, strict=False)]
        dtypes = sorted({dtype for dtype in (self.dtype, other.dtype) if dtype})
        if len(dtypes) == 2 and dtypes != ["string", "text"]:
            if not all(dtype.startswith(("int", "uint", "float")) for dtype in dtypes):
                return None
            dtypes = [np.promote_types(*dtypes).name]
        return Form(dtypes[0] if dtypes else None, (*shape, *long.shape[len(shape) :]))

    def feature(self, ragged: bool) -> store.Feature:
        """Returns the feature; with `ragged`, one whose rows may differ within an example."""
        varying = [axis for axis, size in enumerate(self.shape) if size is None]
        rank = max(varying, default=0) if ragged else 0
        shape = (self.shape[0], *[None] * rank, *self.shape[rank + 1 :]) if rank else self.shape
        dtype = "string" if self.dtype == "text" else self.dtype or "float64"
        kind = "ragged" if rank else "dense"
        return store.Feature(dtype, shape, kind, rank, text=self.dtype == "text")

    def __str__(self) -> str:
        return str(self.feature(ragged=False))


class Column(NamedTuple):
    """One feature of some examples.

    Attributes:
        size: The number of examples.
        values: All their values, flat: in NumPy or, for strings, in Arrow.
        lengths: For each dimension, from the outside in, its size or that of each of its rows.
    """

    size: int
    values: Any
    lengths: tuple[int | np.ndarray, ...] = ()

    @classmethod
    def of(cls, array: np.ndarray) -> "Column":
        """Returns the column of an array whose first axis is examples."""
        values: Any = array.reshape(-1)
        if array.dtype.kind in "OSU":
            # Arrow would cut a fixed-width string at its first zero byte.
            values = pa.array(values.astype(object, copy=False), pa.large_binary())
            with contextlib.suppress(pa.ArrowInvalid):
                values = values.cast(pa.large_string())
        return cls(len(array), values, array.shape[1:])

    @property
    def form(self) -> Form:
        """The narrowest form that holds these examples."""
        shape = []
        for lengths in self.lengths:
            if isinstance(lengths, int):
                shape.append(lengths)
            else:
                same = len(lengths) and lengths.min() == lengths.max()
                shape.append(int(lengths[0]) if same else None)  # type: ignore[arg-type]
        if isinstance(self.values, np.ndarray):
            return Form(self.values.dtype.name, tuple(shape))
        dtypes = {pa.large_string(): "text", pa.large_binary(): "string", pa.null(): None}
        return Form(dtypes[self.values.type], tuple(shape))

    def stored(self, feature: store.Feature) -> pa.Array:
        """Returns the examples as the column of a feature that holds them."""
        if feature.is_fixed:
            return self._items(feature, self.size)
        rank, inner = len(feature.shape or ()), feature.parts[0].inner
        lengths, bounds = [], [np.arange(self.size + 1)]
        # `bounds[axis]` tells where each example starts among the rows of that axis.
        for level in itertools.islice(itertools.chain(self.lengths, [0] * rank), rank - len(inner)):
            lengths.append(np.broadcast_to(level, bounds[-1][-1]).astype(np.int64))
            bounds.append(offsets_of(lengths[-1])[bounds[-1]])
        lists = {"values": (bounds[-1], self._items(feature, int(bounds[-1][-1])))}
        for axis in range(feature.ragged_rank):
            lists[f"lengths{axis}"] = bounds[axis + 1], lengths[axis + 1]
        names = [part.name for part in feature.parts]
        if "shape" in names:
            lists["shape"] = self._shapes(feature, lengths, bounds)
        if feature.kind == "sparse":
            lists["indices"] = bounds[-1], ranges(np.zeros(self.size, np.int64), lengths[0])
        parts = [pa.LargeListArray.from_arrays(*lists[name]) for name in names]
        return parts[0] if len(parts) == 1 else pa.StructArray.from_arrays(parts, names)

    def _shapes(self, feature: store.Feature, lengths: list[Any], bounds: list[Any]) -> Any:
        """The shape of each example's values below its ragged dimensions, as offsets and sizes."""
        first = feature.ragged_rank
        sizes = [np.diff(bounds[first + 1])]
        for axis in range(first + 1, len(lengths)):
            level = self.lengths[axis] if axis < len(self.lengths) else 0
            own = level if isinstance(level, int) else np.append(level, 0)[bounds[axis][:-1]]
            declared = (feature.shape or ())[axis]
            sizes.append(np.broadcast_to(own if declared is None else declared, self.size))
        return bounds[0] * len(sizes), np.stack(sizes, axis=1).reshape(-1)

    def _items(self, feature: store.Feature, count: int) -> pa.Array:
        part, values = feature.parts[0], self.values
        dtype = numpy_dtype(part.dtype)
        if not len(values):
            values = np.empty(0, dtype)
        if isinstance(values, pa.Array):
            values = values.cast(pa.large_string() if feature.text else pa.large_binary())
            return (
                values
                if part.is_scalar
                else pa.FixedSizeListArray.from_arrays(values, math.prod(part.inner))
            )
        if values.dtype.name in ("int64", "uint64") and dtype.kind == "f":
            try:
                values = pa.array(values.astype(values.dtype.name)).cast(pa.float64()).to_numpy()
            except pa.ArrowInvalid as error:
                raise InputError(
                    f"it mixes floats with integers that would round: {error}"
                ) from None
        items = values.astype(dtype, copy=False).reshape(count, *part.inner)
        return store.to_column(store.Feature(part.dtype, part.inner, text=feature.text), items)
