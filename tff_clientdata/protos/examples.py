"""Decodes `tf.train.Example` records to a given element spec."""

from __future__ import annotations

import dataclasses
import math
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from tff_clientdata.base.errors import InputError
from tff_clientdata.base.lazy import tf
from tff_clientdata.protos import schema, wire
from tff_clientdata.protos.base import Decoder, checked


def example_decoder(element_spec: Mapping[str, Any]) -> Decoder:
    """Returns a function for `preprocess` that decodes serialized `tf.train.Example` records.

    Integers and booleans come from a feature's `int64_list`, floats from its `float_list` and
    strings from its `bytes_list`, in row-major order. Features outside the spec are skipped. A
    feature of variable length that a record lacks is empty. All features are parsed together,
    and a batch costs much less per record than single records do.

    Reading corrupt bytes raises `tf.errors.DataLossError`. A missing feature of fixed shape, a
    list of the wrong kind or length, and a value that the dtype cannot hold exactly raise
    `tf.errors.InvalidArgumentError`, naming the feature.

    Args:
        element_spec: Each feature's name and spec, in output order. A `tf.TensorSpec` may have
            one unknown dimension. A `tf.SparseTensorSpec` of shape `[None]` reads a list as
            `tf.io.VarLenFeature` does. A `tf.RaggedTensorSpec` for `x` reads
            `x/ragged_flat_values`, and `x/ragged_row_lengths_0` and so on from the outside in.

    Returns:
        A `Decoder`, which takes a dataset, one record or a batch.

    Raises:
        InputError: If a `tf.train.Example` cannot express `element_spec`.
    """
    if not isinstance(element_spec, Mapping) or not element_spec:
        raise InputError(
            "element_spec must map one or more feature names to specs, such as "
            f"{{'x': tf.TensorSpec([2], tf.float32)}}, but got {element_spec!r}."
        )
    for name, spec in element_spec.items():
        if problem := _problem(name, spec):
            raise InputError(f"element_spec has {name!r}: {spec!r}, but {problem}.")
    return _ExampleDecoder(tuple(element_spec.items()))


def _problem(name: Any, spec: Any) -> str | None:
    if not isinstance(name, str):
        return "a feature's name must be a str"
    if not isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
        return "an Example is flat: give each feature's full name its own tf.TensorSpec"
    if _stored_dtype(spec.dtype) is None:
        return "an Example holds only integers, booleans, floats and strings"
    if spec.shape.rank is None:
        return "an Example stores no shapes: give the rank"
    dims = spec.shape.as_list()
    if isinstance(spec, tf.SparseTensorSpec):
        return None if dims == [None] else "an Example stores no indices: use the shape [None]"
    if isinstance(spec, tf.RaggedTensorSpec):
        if spec.ragged_rank == 0:
            return "it has no ragged dimension: use a tf.TensorSpec"
        ragged, inner = dims[1 : spec.ragged_rank + 1], dims[spec.ragged_rank + 1 :]
        if set(ragged) != {None} or not all(inner):
            return "ragged dimensions must be None, and those after them known: set ragged_rank"
    elif dims.count(None) > 1 or (None in dims and 0 in dims):
        return "a list's length cannot settle this shape: give all dimensions but one a size"
    return None


def _stored_dtype(dtype: tf.DType) -> tf.DType | None:
    if dtype.is_integer or dtype.is_bool:
        return tf.int64
    if dtype.is_floating:
        return tf.float32
    return tf.string if dtype == tf.string else None


def _is_fixed(spec: Any) -> bool:
    """Whether the op can check the shape itself, which must be known and not empty."""
    return isinstance(spec, tf.TensorSpec) and bool(spec.shape.num_elements())


def _lists_of(name: str, spec: Any) -> dict[str, tf.DType]:
    """The lists to parse for a feature that is not fixed, starting with its own name."""
    lists = {name: _stored_dtype(spec.dtype)}
    if isinstance(spec, tf.RaggedTensorSpec):
        lists |= {f"{name}/ragged_row_lengths_{i}": tf.int64 for i in range(spec.ragged_rank)}
        lists[f"{name}/ragged_flat_values"] = lists[name]
    return lists


@dataclasses.dataclass(frozen=True)
class _ExampleDecoder(Decoder):
    specs: tuple[tuple[str, Any], ...]

    def _decode(self, records: tf.Tensor) -> OrderedDict[str, Any]:
        single = records.shape.rank == 0
        # Alone, the op below keeps only the first run of a split list and misses some truncations.
        envelope = schema.envelope(tf.train.Example.DESCRIPTOR)
        canonical = wire.canonical(envelope, tf.reshape(records, [-1]))
        fixed = {name: spec for name, spec in self.specs if _is_fixed(spec)}
        lists: dict[str, tf.DType] = {}
        for name, spec in self.specs:
            if name not in fixed:
                lists |= _lists_of(name, spec)
        parsed = tf.raw_ops.ParseExampleV2(
            serialized=tf.reshape(canonical, []) if single else canonical,
            names=tf.constant([], tf.string),
            sparse_keys=tf.constant([], tf.string),
            num_sparse=0,
            sparse_types=[],
            dense_keys=tf.constant(list(fixed), tf.string),
            dense_defaults=[tf.constant([], _stored_dtype(s.dtype)) for s in fixed.values()],
            dense_shapes=[spec.shape for spec in fixed.values()],
            ragged_keys=tf.constant(list(lists), tf.string),
            ragged_value_types=list(lists.values()),
            ragged_split_types=[tf.int64] * len(lists),
        )
        dense = dict(zip(fixed, parsed.dense_values, strict=True))
        values = dict(zip(lists, parsed.ragged_values, strict=True))
        splits = dict(zip(lists, parsed.ragged_row_splits, strict=True))
        if single:  # The op gives row splits only for a batch.
            splits = {key: tf.pad(tf.shape(v, tf.int64), [[1, 0]]) for key, v in values.items()}

        features = OrderedDict()
        for name, spec in self.specs:
            if name in fixed:
                features[name] = _cast(name, dense[name], spec.dtype)
            elif isinstance(spec, tf.RaggedTensorSpec):
                features[name] = _ragged(name, spec, values, splits, single)
            else:
                flat = _cast(name, values[name], spec.dtype)
                build = _sparse if isinstance(spec, tf.SparseTensorSpec) else _variable
                features[name] = build(name, spec, flat, splits[name], single)
        return features


def _cast(name: str, stored: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Casts values to `dtype`, raising if that changes any."""
    if stored.dtype == dtype:
        return stored
    result = tf.cast(stored, dtype)
    if dtype == tf.float64:
        return result
    if dtype == tf.uint64:
        fits = tf.greater_equal(stored, 0)
    else:
        fits = tf.equal(tf.cast(result, stored.dtype), stored)
    if dtype.is_floating:
        fits |= tf.math.is_nan(stored)
    return checked(
        result,
        fits,
        f"Feature `{name}` has values that {dtype.name} cannot hold exactly. "
        f"Declare it as {stored.dtype.name}. Values:",
        tf.gather(tf.reshape(stored, [-1]), tf.where(tf.reshape(~fits, [-1]))),
    )


def _whole_rows(name: str, spec: Any, splits: tf.Tensor, size: int) -> tf.Tensor:
    """How many rows of `size` values each record has, raising if some are left over."""
    counts = splits[1:] - splits[:-1]
    if size == 1:
        return counts
    return checked(
        counts // size,
        tf.equal(counts % size, 0),
        f"Feature `{name}` has a number of values that does not fill the shape {spec.shape}:",
        counts,
    )


def _variable(name: str, spec: Any, flat: tf.Tensor, splits: tf.Tensor, single: bool) -> Any:
    """Shapes a feature that has one unknown dimension, or no room for values."""
    dims = spec.shape.as_list()
    if 0 in dims:
        flat = checked(
            flat, tf.equal(splits, 0), f"Feature `{name}` has values but no room: {dims}"
        )
        return tf.reshape(flat, dims if single else [tf.size(splits) - 1, *dims])
    if single and dims == [None]:
        return flat
    outer, inner = dims[: dims.index(None)], dims[dims.index(None) + 1 :]
    lengths = _whole_rows(name, spec, splits, math.prod(outer + inner))
    with tf.control_dependencies([lengths]):
        if single:
            return tf.reshape(flat, [*outer, -1, *inner])
        rows = tf.reshape(flat, [-1, *inner])
    if outer:
        lengths = tf.repeat(lengths, math.prod(outer))
    batch = tf.RaggedTensor.from_row_lengths(rows, lengths, validate=False)
    for size in reversed(outer):
        batch = tf.RaggedTensor.from_uniform_row_length(batch, size, validate=False)
    return batch


def _sparse(name: str, spec: Any, flat: tf.Tensor, splits: tf.Tensor, single: bool) -> Any:
    if not single:
        return _variable(name, spec, flat, splits, single).to_sparse()
    shape = tf.shape(flat, tf.int64)
    return tf.SparseTensor(tf.range(shape[0])[:, None], flat, shape)


def _ragged(
    name: str, spec: Any, values: dict[str, Any], splits: dict[str, Any], single: bool
) -> tf.RaggedTensor:
    """Joins a ragged feature's lists, checking within each record that they agree."""
    _, *length_keys, flat_key = _lists_of(name, spec)
    inner = spec.shape[spec.ragged_rank + 1 :].as_list()
    counts = [_whole_rows(name, spec, splits[key], 1) for key in length_keys]
    counts.append(_whole_rows(name, spec, splits[flat_key], math.prod(inner)))
    valid = [tf.equal(splits[name], 0)]  # Values under the bare name would be lost.
    if spec.shape[0] is not None:
        valid.append(tf.equal(counts[0], spec.shape[0]))
    for key, below in zip(length_keys, counts[1:], strict=True):
        totals = tf.gather(tf.pad(tf.cumsum(values[key]), [[1, 0]]), splits[key])
        valid.append(tf.equal(totals[1:] - totals[:-1], below))
        valid.append((values[key] >= 0) & (values[key] <= tf.reduce_sum(below)))
    flat = checked(
        _cast(name, values[flat_key], spec.dtype),
        tf.concat(valid, axis=0),
        f"Feature `{name}` is not a ragged tensor of shape {spec.shape}. Store its values as "
        f"`{flat_key}`, and row lengths that add up to them as `{'`, `'.join(length_keys)}`.",
    )
    lengths = [values[key] for key in length_keys]
    if not single:
        lengths.insert(0, counts[0])
    elif spec.shape[0] is not None:
        with tf.control_dependencies([flat]):
            lengths[0] = tf.ensure_shape(lengths[0], spec.shape[:1])
    return tf.RaggedTensor.from_nested_row_lengths(
        tf.reshape(flat, [-1, *inner]),
        [tf.cast(n, spec.row_splits_dtype) for n in lengths],
        validate=False,
    )
