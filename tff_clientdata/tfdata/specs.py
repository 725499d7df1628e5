"""TensorFlow's element specs: their relation to features, and what is worked out once for each."""

import collections
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.data.util import nest, structure

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.store import Feature

_MAX_LAYOUTS = 1024
_NARROW = 256
_layouts: dict[Hashable, "Layout"] = {}


class Layout:
    """An element spec, with the op attributes that datasets of it need. Get one by `layout_of`."""

    def __init__(self, spec: Any) -> None:
        self._spec = nested.map_leaves(lambda leaf: leaf, spec) if _is_plain(spec) else spec
        self.attributes = {
            "output_types": structure.get_flat_tensor_types(spec),
            "output_shapes": structure.get_flat_tensor_shapes(spec),
        }

    @property
    def spec(self) -> Any:
        """The spec, in containers that the caller may change."""
        return nest.map_structure(lambda leaf: leaf, self._spec)

    @functools.cached_property
    def unflatten(self) -> Callable[[Sequence[Any]], Any]:
        """Makes an element from a dataset's component tensors."""
        leaves = nested.leaves(self._spec)
        if not _is_plain(self._spec) or any(type(leaf) is not tf.TensorSpec for leaf in leaves):
            return functools.partial(structure.from_compatible_tensor_list, self._spec)
        pack = nested.packer(self._spec)
        order = sorted(range(len(leaves)), key=self.component_order.__getitem__)
        return lambda tensors: pack(map(tensors.__getitem__, order))

    def flatten(self, element: Any) -> tuple[tf.Tensor, ...]:
        """Returns an element's component tensors, for a `map` whose result is declared as this.

        Returning the element itself would turn a ragged feature of ragged rank 0 into a dense one.
        """
        return tuple(structure.to_tensor_list(self._spec, element))

    @functools.cached_property
    def component_order(self) -> list[int]:
        """For each component of a dataset, which sorts dict keys, its place among the leaves."""
        return nest.flatten(nested.pack(self._spec, range(len(nested.leaves(self._spec)))))

    @functools.cached_property
    def is_narrow(self) -> bool:
        """Whether an element is a few numbers, or a batch of such."""
        total = 0.0
        for dtype, shape in zip(*self.attributes.values(), strict=True):
            sizes = shape[1:] if shape.rank and shape[0] is None else shape
            is_known = sizes.is_fully_defined() and dtype not in (tf.string, tf.variant)
            total += sizes.num_elements() if is_known else math.inf
        return total <= _NARROW

    @functools.cache  # noqa: B019  There are few layouts, and they are kept anyway.
    def batched(self, size: int | None) -> "Layout":
        """Returns the layout of batches of these elements."""
        return layout_of(nest.map_structure(lambda leaf: leaf._batch(size), self._spec))


def _is_plain(spec: Any) -> bool:
    pairs = nested.children(spec)
    if pairs is None:
        return True
    known = type(spec) in (dict, collections.OrderedDict, tuple) or nested.is_namedtuple(spec)
    return known and all(_is_plain(child) for _, child in pairs)


def _key(spec: Any) -> Any:
    if type(spec) is tf.TensorSpec:
        return spec._dtype._type_enum, spec._shape._dims, spec._name
    pairs = nested.children(spec)
    if pairs is None:
        return type(spec), repr(spec)
    return type(spec), *[(key, _key(child)) for key, child in pairs]


def layout_of(spec: Any) -> Layout:
    """Returns the layout of a spec: the same object for equal specs, so that it can be a key."""
    key = _key(spec)
    layout = _layouts.get(key)
    if layout is None:
        if not all(isinstance(leaf, tf.TypeSpec) for leaf in nest.flatten(spec)):
            raise TypeError(
                "element_type_structure must be dicts and tuples of tf.TensorSpec, as a dataset's "
                f"element_spec is, not {spec!r}."
            )
        if len(_layouts) >= _MAX_LAYOUTS:
            _layouts.clear()
            Layout.batched.cache_clear()
        layout = _layouts[key] = Layout(spec)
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
