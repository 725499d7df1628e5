"""Checking a client's dataset against the declared spec, and learning a spec from clients."""

import functools
import sys
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tff_clientdata.base import nested
from tff_clientdata.base.autograph import unconverted
from tff_clientdata.base.errors import InputError
from tff_clientdata.sources import fitting
from tff_clientdata.tfdata.dataset import ClientDataset
from tff_clientdata.tfdata.gate import engine, wrap
from tff_clientdata.tfdata.specs import SpecLayout, layout_of


def checked(dataset: Any, declared: SpecLayout, client_id: Any) -> ClientDataset:
    """Returns a client's dataset with the declared spec, after checking that its own fits that.

    While tracing, a size that is not known yet is checked when the examples are read.

    Raises:
        SpecMismatchError: If it does not fit, and the client is not known to be empty.
    """
    _check_is_dataset(dataset)
    is_own = isinstance(dataset, ClientDataset)
    actual = dataset.layout if is_own else layout_of(dataset.element_spec)
    if actual is not declared and _first_difference(actual, declared, True):
        if tf.executing_eagerly():
            if dataset.cardinality() == 0:  # An empty list has no dtype or shape of its own.
                return empty(declared)
        elif _first_difference(actual, declared, False) is None:
            return wrap(wrap(dataset).map(_shape_check(declared)), declared)
        check_fits(actual, declared, client_id)
    return wrap(dataset, declared)


def check_fits(actual: SpecLayout, declared: SpecLayout, client_id: Any) -> None:
    """Raises `SpecMismatchError` unless a client's layout fits the declared one."""
    difference = _first_difference(actual, declared, True)
    if difference is None:
        return
    client = "The traced client" if tf.is_symbolic_tensor(client_id) else f"Client {client_id!r}"
    raise fitting.mismatch(client, difference, actual.spec, declared.spec)


def _check_is_dataset(dataset: Any) -> None:
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(
            f"Expected a tf.data.Dataset, found {type(dataset).__name__}: the function must "
            "return a dataset."
        )


def _shape_check(declared: SpecLayout) -> Any:
    """Returns a function for `map` that fails on an example without the declared shapes."""

    def ensure(spec: Any, value: Any) -> Any:
        return tf.ensure_shape(value, spec.shape) if isinstance(spec, tf.TensorSpec) else value

    def check(*args: Any) -> Any:
        return declared.flatten(nested.map_leaves(ensure, declared.spec, declared.element(args)))

    return unconverted(check)


@functools.lru_cache(1024)
def _first_difference(
    actual: SpecLayout, declared: SpecLayout, strict: bool
) -> tuple[Any, ...] | None:
    fits = functools.partial(_fits, strict=strict)
    return next(fitting.differences(actual.spec, declared.spec, fits), None)


def _fits(actual: Any, declared: Any, strict: bool) -> bool:
    if type(actual) is not type(declared) or not isinstance(actual, tf.TypeSpec):
        return False
    if not isinstance(actual, tf.TensorSpec):
        return actual.is_subtype_of(declared)
    fits = actual.shape.is_subtype_of if strict else actual.shape.is_compatible_with
    return actual.dtype == declared.dtype and fits(declared.shape)


def guarded(value: Any, condition: tf.Tensor, *message: Any) -> Any:
    """Returns some tensors, in a graph that first fails with the message unless `condition`."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=message)]):
        return tf.nest.map_structure(tf.identity, value)


def empty(layout: SpecLayout) -> ClientDataset:
    """Returns a dataset of this layout with no elements."""
    types = layout.attributes["output_types"]
    variant = tf.raw_ops.TensorDataset(
        components=[
            tf.zeros([size or 0 for size in shape] if shape else [], dtype)
            if dtype != tf.variant
            else tf.raw_ops.OptionalNone()
            for dtype, shape in zip(types, layout.attributes["output_shapes"], strict=True)
        ],
        output_shapes=[None] * len(types),
    )
    variant = tf.raw_ops.TakeDataset(input_dataset=variant, count=0, **layout.attributes)
    return engine().datasets.of_variant(variant, layout, work=0)


def first_dataset(datasets: Iterable[Any]) -> Any:
    """Returns the first dataset that is not known to be empty, or else the very first."""
    first = None
    for dataset in datasets:
        _check_is_dataset(dataset)
        if not tf.executing_eagerly() or dataset.cardinality() != 0:
            return dataset
        first = dataset if first is None else first
    return first


def is_empty(dataset: Any) -> bool:
    """Tells whether a dataset has no element, reading at most one."""
    count = int(dataset.cardinality())
    return count == 0 if count != tf.data.UNKNOWN_CARDINALITY else not list(dataset.take(1))


def size_of(dataset: Any) -> int:
    """Returns the number of elements of a dataset, reading it only if that is not known."""
    count = finite_cardinality(dataset)
    if count >= 0:
        return count
    return sum(map(len, batches(wrap(dataset).map(_true), 1 << 16)))


def batches(dataset: Any, size: int) -> ClientDataset:
    """Returns a dataset in large batches, at a cost that does not depend on `size`."""
    # The `take` keeps tf.data from fusing a `map` with the batch. The fused op does work for every
    # place in a batch, filled or not.
    return wrap(dataset).take(sys.maxsize).batch(size)


def finite_cardinality(dataset: Any) -> int:
    """Returns a dataset's cardinality, refusing an endless one."""
    count = int(dataset.cardinality())
    if count == tf.data.INFINITE_CARDINALITY:
        raise InputError("The client's dataset is endless: give repeat() a count, or add take().")
    return count


def _true(*_: Any) -> bool:
    return True
