"""Batches of uneven sizes and shapes as rectangular arrays, with a mask."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import arguments, buffers, limits, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import as_indices, groups, within
from tff_clientdata.store import Feature, RaggedValue, SparseValue
from tff_clientdata.store.values import blank_like

_WIDE_BYTES = 256  # From this size of an example, chunks are not joined first.


def extent(name: str, needed: int, fixed: int | None, bucket: bool) -> int:
    """Returns the length of an axis: the one fixed, or that needed, or the next power of two."""
    if fixed is None:
        return 1 << max(needed - 1, 0).bit_length() if bucket else needed
    if arguments.integer(name, fixed, minimum=0) < needed:
        raise InputError(
            f"{name}={fixed} is too small: this cohort needs {needed}. Nothing is cut off, so "
            "raise it, or limit the data (max_steps, max_examples, a transform)."
        )
    return int(fixed)


def like_sizes(shapes: np.ndarray, bucket: bool) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Yields the indices of equal rows of `shapes`, with that row, unless it has a zero.

    With `bucket`, they come in parts whose lengths are powers of two.
    """
    distinct, numbers = np.unique(shapes, axis=0, return_inverse=True)
    for number, places in groups(numbers.ravel()):
        indices, shape = as_indices(places), distinct[number].tolist()
        while len(indices) and all(shape):
            count = 1 << len(indices).bit_length() - 1 if bucket else len(indices)
            yield indices[:count], shape
            indices = indices[count:]


def is_varying(array: np.ndarray) -> bool:
    """Tells whether a batch's array is a vector of examples that each have their own shape."""
    return array.dtype.hasobject and array.size > 0 and not isinstance(array.flat[0], bytes | str)


def stack_fixed(
    chunks: Sequence[np.ndarray], shape: tuple[int, ...], slots: np.ndarray, blanks: np.ndarray
) -> np.ndarray:
    """Places examples of one shape at the flat indices `slots` of `shape`, and pads `blanks`."""
    like = chunks[0]
    out = buffers.empty((len(slots) + len(blanks), *like.shape[1:]), like.dtype)
    out[blanks] = blank_like(like)
    if len(chunks) > 1 and like[:1].nbytes < _WIDE_BYTES:
        chunks = [np.concatenate(chunks)]
    start = 0
    for chunk in chunks:
        out[slots[start : start + len(chunk)]] = chunk
        start += len(chunk)
    return out.reshape(*shape, *like.shape[1:])


def stack_varying(
    name: str,
    examples: Sequence[Any],
    mask: np.ndarray,
    feature: Feature,
    fixed: Sequence[int | None] | None,
    fill: Any,
    bucket: bool,
) -> np.ndarray:
    """Places examples, each padded at the end of every axis, at the mask's true entries.

    Args:
        name: The feature's.
        examples: Arrays, `RaggedValue`s or `SparseValue`s.
        mask: Where they go.
        feature: What they are. It is marked as text if their strings are `str`.
        fixed: The shape of one, with `None` for an axis that is as long as needed.
        fill: What to pad with, or `None` for zeros.
        bucket: Whether axes that are not fixed are rounded up to a power of two.
    """
    placed = [placement(example) for example in examples]
    shapes = [shape for shape, _, _ in placed] or [[0] * len(fixed or ())]
    ranks = {len(shape) for shape in ([*shapes] if fixed is None else [*shapes, fixed])}
    if len(ranks) > 1:
        raise InputError(
            f"The feature {name!r} cannot be padded to one shape: its examples and `shapes` have "
            f"the ranks {sorted(ranks)}. Give them one rank."
        )
    needed = [int(max(lengths)) for lengths in zip(*shapes, strict=True)]
    wanted = zip(needed, fixed or [None] * len(needed), strict=True)
    shape = [extent(f"shapes[{name!r}][{i}]", *pair, bucket) for i, pair in enumerate(wanted)]
    out = filled(name, (*mask.shape, *shape), feature, fill).reshape(mask.size, *shape)
    for slot, (_, where, values) in zip(np.flatnonzero(mask).tolist(), placed, strict=True):
        out[(slot, *where, ...)] = values
    return out.reshape(*mask.shape, *shape)


def filled(name: str, shape: Sequence[int], feature: Feature, fill: Any) -> np.ndarray:
    """Returns an array of a feature's padding, unless it would be too large."""
    dtype = feature.numpy_dtype
    if math.prod(shape) * dtype.itemsize > limits.MAX_PADDED_BYTES:
        raise InputError(
            f"The feature {name!r} would be padded to {list(shape)}, past the limit of "
            f"{limits.MAX_PADDED_BYTES >> 30} GiB. Leave it out with select, or shrink it in a "
            "transform."
        )
    return np.full(shape, filler(f"fill[{name!r}]", fill, feature), dtype)


def filler(argument: str, fill: Any, feature: Feature) -> Any:
    """Returns what to pad a feature with, given a user's value or `None` for zeros."""
    dtype = feature.numpy_dtype
    if fill is None:
        fill = "" if dtype.hasobject else 0
    is_string = isinstance(fill, str | bytes)
    if (
        is_string != dtype.hasobject
        or not (is_string or isinstance(fill, numbers.Number | np.generic))
        or (dtype.kind in "biu" and np.array(fill).astype(dtype) != fill)
    ):
        raise arguments.refusal(argument, f"a value that fits the feature's {feature.dtype}", fill)
    if is_string and isinstance(fill, str) != feature.text:
        return fill.decode() if feature.text else fill.encode()
    return fill


def values_of(example: Any) -> np.ndarray:
    """Returns the array that holds an example's values."""
    if isinstance(example, RaggedValue):
        return example.flat_values
    return example.values if isinstance(example, SparseValue) else np.asarray(example)


def placement(example: Any) -> tuple[Sequence[int], Sequence[Any], np.ndarray]:
    """Returns an example's dense shape, an index into that, and the values that go there."""
    values = values_of(example)
    if isinstance(example, SparseValue):
        return example.dense_shape.tolist(), tuple(example.indices.T), values
    if not isinstance(example, RaggedValue):
        return values.shape, tuple(map(slice, values.shape)), values
    levels = example.nested_row_lengths
    where = [np.arange(len(levels[0]))]
    for lengths in levels:
        where = [*(axis.repeat(lengths) for axis in where), within(lengths)]
    shape = (len(levels[0]), *(lengths.max(initial=0) for lengths in levels), *values.shape[1:])
    return shape, (*where, *map(slice, values.shape[1:])), values


def check_names(argument: str, given: Mapping[str, Any], names: Sequence[str]) -> None:
    """Checks that an argument that is keyed by feature names no other."""
    for name in given:
        if name not in names:
            raise InputError(f"{argument} names {name!r}, but the features are {list(names)}.")


def pad_batch(batch: Any, batch_size: int, buckets: int) -> tuple[Any, np.ndarray]:
    """Returns a batch with blank examples added, and which are real.

    Its size is the least that fits among `batch_size` and its first `buckets - 1` halvings. A
    feature of varying shape has no blank example, and repeats its first.
    """
    count = len(nested.leaves(batch)[0])
    size = max(batch_size, count)
    for _ in range(min(buckets - 1, size.bit_length())):
        size = size // 2 if size // 2 >= count else size

    def pad(array: Any) -> np.ndarray:
        array = np.asarray(array)
        if is_varying(array):
            return np.concatenate([array, array[:1].repeat(size - count)])
        blanks = np.full((size - count, *array.shape[1:]), blank_like(array), array.dtype)
        return np.concatenate([array, blanks])

    return nested.map_leaves(pad, batch) if size > count else batch, np.arange(size) < count
