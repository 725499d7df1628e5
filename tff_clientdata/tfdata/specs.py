"""TensorFlow's element specs: their relation to features, and what is worked out once for each."""

import collections
import functools
from collections.abc import Hashable
from typing import Any

import tensorflow as tf

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.store import Feature

_MAX_LAYOUTS = 1024
_ATTRIBUTES = ("output_types", "output_shapes")
_USUAL_SPECS = (tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec, tf.OptionalSpec)
_USUAL_CLASSES = (dict, collections.OrderedDict, tuple, tf.data.DatasetSpec, *_USUAL_SPECS)
_layouts: dict[Hashable, "SpecLayout"] = {}


class SpecLayout:
    """An element spec, and how a dataset lays it out as component tensors. See `layout_of`.

    Attributes:
        attributes: The `output_types` and `output_shapes` that dataset ops need.
    """

    def __init__(self, spec: Any) -> None:
        self._spec = tf.nest.map_structure(lambda leaf: leaf, spec)
        self.attributes = dict(zip(_ATTRIBUTES, _components(spec), strict=True))

    @property
    def spec(self) -> Any:
        """The spec, in containers that the caller may change."""
        return tf.nest.map_structure(lambda leaf: leaf, self._spec)

    def element(self, arguments: tuple[Any, ...]) -> Any:
        """Returns an element, given the arguments as which `map` passes it: a tuple is unpacked."""
        return arguments if type(self._spec) is tuple else arguments[0]

    def flatten(self, element: Any) -> tuple[Any, ...]:
        """Returns an element's leaves as a `map` must return them to be given this layout."""

        def held(spec: tf.TypeSpec, leaf: Any) -> Any:
            # A function gets a ragged tensor of ragged rank 0 as a dense one.
            if isinstance(spec, tf.RaggedTensorSpec) and not spec.ragged_rank:
                return tf.raw_ops.RaggedTensorToVariant(
                    rt_nested_splits=[], rt_dense_values=leaf, batched_input=False
                )
            return leaf

        return tuple(map(held, tf.nest.flatten(self._spec), tf.nest.flatten(element)))

    @functools.cached_property
    def component_order(self) -> list[int]:
        """For each component of a dataset, which sorts dict keys, its place among the leaves."""
        return tf.nest.flatten(nested.numbered(self._spec))

    @functools.cached_property
    def classes(self) -> tuple[type, ...]:
        """The classes in an element that may be a user's, such as named tuples."""
        return tuple(dict.fromkeys(_classes(self._spec)))


def _components(spec: Any) -> tuple[list[tf.DType], list[tf.TensorShape]]:
    leaves = tf.nest.flatten(spec)
    if all(type(leaf) is tf.TensorSpec for leaf in leaves):
        return [leaf.dtype for leaf in leaves], [leaf.shape for leaf in leaves]
    with tf.Graph().as_default():  # Only an op on such a dataset tells how it holds other kinds.
        dataset = tf.data.experimental.from_variant(tf.raw_ops.OptionalNone(), spec).take(0)
        dtypes, shapes = map(tf.data.experimental.to_variant(dataset).op.get_attr, _ATTRIBUTES)
    return dtypes, list(map(tf.TensorShape, shapes))


def _classes(spec: Any) -> list[type]:
    own = [] if type(spec) in _USUAL_CLASSES else [type(spec)]
    return own + [cls for _, child in nested.children(spec) or () for cls in _classes(child)]


def _key(spec: Any) -> Any:
    if type(spec) is tf.TensorSpec:
        shape = spec.shape
        return spec.dtype.as_datatype_enum, shape.rank and (*shape.as_list(),), spec.name
    pairs = nested.children(spec)
    if pairs is None:
        return type(spec), repr(spec)
    return type(spec), *[(key, _key(child)) for key, child in pairs]


def layout_of(spec: Any) -> SpecLayout:
    """Returns the layout of a spec: the same object for equal specs, so that it can be a key."""
    key = _key(spec)
    layout = _layouts.get(key)
    if layout is None:
        has_list = any(isinstance(leaf, list) for leaf in nested.leaves(spec))
        if has_list or not all(isinstance(leaf, tf.TypeSpec) for leaf in tf.nest.flatten(spec)):
            raise TypeError(
                "element_type_structure must be dicts and tuples of tf.TensorSpec, as a dataset's "
                f"element_spec is, not {spec!r}."
            )
        if len(_layouts) >= _MAX_LAYOUTS:
            _layouts.clear()
        layout = _layouts[key] = SpecLayout(spec)
    return layout


def spec_of(element: Any) -> Any:
    """Returns the TensorFlow spec of a structure of `Feature`s."""

    def convert(feature: Feature) -> tf.TypeSpec:
        dtype = tf.as_dtype(feature.dtype)
        if feature.kind == "ragged":
            splits = tf.as_dtype(feature.row_splits_dtype)
            return tf.RaggedTensorSpec(feature.shape, dtype, feature.ragged_rank, splits)
        cls = tf.SparseTensorSpec if feature.kind == "sparse" else tf.TensorSpec
        return cls(feature.shape, dtype)

    return nested.map_leaves(convert, element)


def element_of(spec: Any) -> Any:
    """Returns the structure of `Feature`s of a TensorFlow spec."""

    def convert(path: nested.Path, leaf: Any) -> Feature:
        if not isinstance(leaf, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec):
            raise InputError(
                f"The feature {nested.path_name(path)!r} is a {type(leaf).__name__}, which has no "
                "NumPy form. Map it to dense, ragged or sparse tensors in dicts and tuples."
            )
        shape = None if leaf.shape.rank is None else tuple(leaf.shape.as_list())
        if isinstance(leaf, tf.RaggedTensorSpec):
            splits = leaf.row_splits_dtype.name
            return Feature(leaf.dtype.name, shape, "ragged", leaf.ragged_rank, splits)
        kind = "sparse" if isinstance(leaf, tf.SparseTensorSpec) else "dense"
        return Feature(leaf.dtype.name, shape, kind)

    return nested.pack(spec, [convert(*item) for item in nested.items(spec)])
