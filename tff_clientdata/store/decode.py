"""From a store's Arrow columns to NumPy, as views wherever the bytes allow."""

import functools
import io
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata import nested
from tff_clientdata.lazy import require
from tff_clientdata.store.feature import Feature, Part, numpy_dtype
from tff_clientdata.store.values import RaggedValue, SparseValue, objects


class Run(NamedTuple):
    """One part of some examples: its items and, for a list part, each example's bounds in them."""

    values: Any
    offsets: Any = None


class _PartReader:
    def __init__(self, part: Part, column: pa.Array) -> None:
        self._part = part
        self._offsets = None
        if part.is_list:
            self._offsets = column.offsets.to_numpy() if len(column) else np.zeros(1, np.int64)
            column = column.values
        count = len(column)
        if not part.is_scalar:
            column = column.values.slice(column.offset * part.width, count * part.width)
        if part.dtype == "string":
            self._strings, self.view = column.view(pa.large_binary()), None
        else:
            view = column.to_numpy().view(numpy_dtype(part.dtype))
            self.view = view.reshape(count, *part.inner)

    def read(self, start: int, stop: int) -> Run:
        offsets = None
        if self._offsets is not None:
            offsets = self._offsets[start : stop + 1]
            start, stop = int(offsets[0]), int(offsets[-1])
            offsets = offsets - start
        if self.view is not None:
            return Run(self.view[start:stop], offsets)
        width = self._part.width
        strings = self._strings.slice(start * width, (stop - start) * width)
        strings.validate(full=True)  # Damaged offsets would crash the conversion.
        values = strings.to_numpy(zero_copy_only=False)
        return Run(values.reshape(stop - start, *self._part.inner), offsets)


class ColumnReader:
    """Reads ranges of examples from one feature's column."""

    def __init__(self, feature: Feature, column: pa.Array) -> None:
        self._feature, self._count = feature, len(column)
        columns = column.flatten() if len(feature.parts) > 1 else [column]
        self._parts = [_PartReader(*pair) for pair in zip(feature.parts, columns, strict=True)]

    def source(self) -> Any:
        """Returns what a `slice` can index to get the NumPy form: at best, a plain view."""
        view = self._parts[0].view
        return view if view is not None and self._feature.is_fixed else self

    @functools.cached_property
    def whole(self) -> np.ndarray:
        """Every example in its NumPy form, which then stays in memory. Nothing may change it."""
        return self[0 : self._count]

    def runs(self, start: int, stop: int) -> list[Run]:
        """Returns the stored parts of the examples from `start` to `stop`."""
        return [part.read(start, stop) for part in self._parts]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return _assemble(self._feature, self.runs(rows.start, rows.stop))


def _assemble(feature: Feature, runs: Sequence[Run]) -> np.ndarray:
    if feature.kind == "image":
        return _decode_images(feature, runs[0].values)
    if feature.is_fixed:
        return runs[0].values
    values, *others = (
        [run.values[a:b] for a, b in itertools.pairwise(run.offsets.tolist())] for run in runs
    )
    if feature.kind == "sparse":
        return objects(
            SparseValue(indices.reshape(len(value), len(shape)), value, shape)
            for value, shape, indices in zip(values, *others, strict=True)
        )
    if len(others) > feature.ragged_rank:
        values = [value.reshape(shape) for value, shape in zip(values, others.pop(0), strict=True)]
    if others:
        return objects(map(RaggedValue, values, zip(*others, strict=True)))
    return objects(values)


def _decode_images(feature: Feature, files: np.ndarray) -> np.ndarray:
    pillow = require("PIL.Image")
    shape: Any = feature.shape
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[shape[2]]
    images = [
        np.atleast_3d(np.asarray(pillow.open(io.BytesIO(f), formats=("JPEG", "PNG")).convert(mode)))
        for f in files
    ]
    if not feature.is_fixed:
        return objects(images)
    return np.stack(images) if images else np.empty((0, *shape), np.uint8)


def to_arrays(element: Any, batch: pa.RecordBatch) -> Any:
    """Returns a batch in the store's layout as NumPy arrays, in the element's structure."""
    pairs = zip(nested.leaves(element), batch.columns, strict=True)
    return nested.pack(element, [ColumnReader(*pair)[0 : len(batch)] for pair in pairs])
