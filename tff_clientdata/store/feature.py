"""What an example holds, described without TensorFlow, and how Arrow columns lay it out.

An *element* is a nest of dicts and tuples whose leaves are `Feature`s. Each feature is one Arrow
column, made of one or more `Part`s.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata.base import limits, nested
from tff_clientdata.base.errors import InputError

# Arrow packs bools into bits, which cannot be viewed, and has no bfloat16 or complex numbers.
_STORED_AS = {
    "bool": "uint8",
    "bfloat16": "uint16",
    "complex64": "float32",
    "complex128": "float64",
}
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = frozenset([*_STORED_AS, *_INTEGERS, "float16", "float32", "float64", "string"])
_SAME_CLASSES = (
    "Import them with one list of names: as the column's entry in dtypes=, or as class_names= for "
    "folders of images"
)


class Part(NamedTuple):
    """A run of values per example: one item of shape `inner` or, if `is_list`, any number."""

    name: str
    dtype: str
    inner: tuple[int, ...] = ()
    is_list: bool = True

    @property
    def stored_dtype(self) -> str:
        """The dtype of the Arrow values."""
        return _STORED_AS.get(self.dtype, self.dtype)

    @property
    def width(self) -> int:
        """Arrow values per item."""
        return math.prod(self.inner) * (2 if self.dtype.startswith("complex") else 1)

    @property
    def num_buffers(self) -> int:
        """How many Arrow buffers hold it: list offsets, string offsets, then values."""
        return self.is_list + (self.dtype == "string") + 1

    @property
    def is_scalar(self) -> bool:
        """Whether an item is a bare Arrow value, not a fixed-size list."""
        return not self.inner and self.width == 1

    def arrow_type(self, text: bool) -> pa.DataType:
        """Returns the Arrow type of this part."""
        if self.dtype == "string":
            item = pa.large_string() if text else pa.large_binary()
        else:
            item = pa.from_numpy_dtype(np.dtype(self.stored_dtype))
        item = item if self.is_scalar else pa.list_(item, self.width)
        return pa.large_list(item) if self.is_list else item


@dataclasses.dataclass(frozen=True)
class Feature:
    """One tensor of an example.

    Attributes:
        dtype: A NumPy dtype's name, `"bfloat16"`, or `"string"` for text and bytes.
        shape: The shape in one example; `None` for a dimension, or a rank, that varies.
        kind: `"dense"`, `"ragged"`, `"sparse"`, or `"image"`: a JPEG or PNG file's bytes, decoded
            on reading to uint8 of shape (height, width, channels).
        ragged_rank: Of a ragged feature, as in `tf.RaggedTensorSpec`.
        row_splits_dtype: Of a ragged feature.
        text: Whether strings are known to be UTF-8, so that other Arrow readers show text.
        class_names: Of an integer feature, what the values 0, 1, 2 and so on stand for.
        struct_axes: Of a field in a list of structs: for each leading axis that is such a list,
            how many keys of the feature's path lie inside it. `messages/role` has `(1,)`.
    """

    dtype: str
    shape: tuple[int | None, ...] | None = ()
    kind: str = "dense"
    ragged_rank: int = 0
    row_splits_dtype: str = "int64"
    text: bool = dataclasses.field(default=False, compare=False)
    class_names: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    struct_axes: tuple[int, ...] = dataclasses.field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "class_names", tuple(map(str, self.class_names)))
        object.__setattr__(self, "struct_axes", tuple(self.struct_axes))
        if self.shape is not None:
            shape = tuple(None if size is None else int(size) for size in self.shape)
            object.__setattr__(self, "shape", shape)
        dims = self.shape or ()
        if self.dtype not in DTYPES:
            raise InputError(f"The dtype {self.dtype} is not supported; cast it to another.")
        if max(len(dims), self.ragged_rank) > limits.MAX_NESTING:
            raise InputError(f"A feature may have at most {limits.MAX_NESTING} dimensions.")
        if (
            self.kind not in ("dense", "ragged", "sparse", "image")
            or self.row_splits_dtype not in ("int32", "int64")
            or self.ragged_rank < 0
            or (self.class_names and self.dtype not in _INTEGERS)
            or any(size is not None and size < 0 for size in dims)
            or (self.kind == "image" and (self.dtype != "uint8" or dims[2:] not in _CHANNELS))
        ):
            raise InputError(f"{self} is not a valid feature.")

    @functools.cached_property
    def is_fixed(self) -> bool:
        """Whether every example has the same shape, so that they stack into one array."""
        known = self.shape is not None and None not in self.shape
        return known and self.kind in ("dense", "image")

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether it is numbers in a fixed shape, so that its column is one plain array."""
        return self.is_fixed and self.kind == "dense" and self.dtype != "string"

    @functools.cached_property
    def plain_bytes(self) -> int:
        """The size of one example of a plain feature, or 0 for any other."""
        return math.prod(self.parts[0].inner) * self.numpy_dtype.itemsize if self.is_plain else 0

    @property
    def as_text(self) -> "Feature":
        """The same feature, whose strings, if it has any, are UTF-8."""
        return dataclasses.replace(self, text=self.dtype == "string")

    @property
    def as_bytes(self) -> "Feature":
        """The same feature, whose strings are not known to be text."""
        return dataclasses.replace(self, text=False)

    def is_missing(self, values: np.ndarray) -> np.ndarray:
        """Tells which of its numbers stand for none: NaN or, if it has class names, one below 0."""
        return values < 0 if self.class_names else values != values

    def with_classes(self, names: Iterable[str]) -> "Feature":
        """Returns the same feature with these class names, or with none."""
        return dataclasses.replace(self, class_names=tuple(names))

    @functools.cached_property
    def parts(self) -> tuple[Part, ...]:
        """How the feature is stored. `values` comes first."""
        if self.kind == "image":
            return (Part("values", "string", is_list=False),)
        shape: Any = self.shape
        if self.is_fixed:
            return (Part("values", self.dtype, shape, is_list=False),)
        flat = Part("values", self.dtype), Part("shape", "int64")
        if self.kind == "sparse":
            return (*flat, Part("indices", "int64"))
        lengths = [Part(f"lengths{level}", "int64") for level in range(self.ragged_rank)]
        inner = None if shape is None else shape[1 + self.ragged_rank :]
        if inner is None or not all(inner):
            return (*flat, *lengths)
        return (Part("values", self.dtype, inner), *lengths)

    @functools.cached_property
    def arrow_type(self) -> pa.DataType:
        """The column's type: its only part's, or a struct of its parts."""
        fields = [(part.name, part.arrow_type(self.text)) for part in self.parts]
        return fields[0][1] if len(fields) == 1 else pa.struct(fields)

    @property
    def numpy_dtype(self) -> np.dtype:
        """The dtype of the values in NumPy. Strings are `bytes` objects."""
        return numpy_dtype(self.dtype)

    def __str__(self) -> str:
        dims = ["..."] if self.shape is None else ["?" if s is None else str(s) for s in self.shape]
        kind = "" if self.kind == "dense" else f"{self.kind} "
        return f"{kind}{self.dtype}[{','.join(dims)}]" if dims else f"{kind}{self.dtype}"


_CHANNELS = [(1,), (3,), (4,)]


@functools.cache
def numpy_dtype(name: str) -> np.dtype:
    """Returns the NumPy dtype of a feature's dtype."""
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(object if name == "string" else name)


def schema(element: Any) -> pa.Schema:
    """Returns the Arrow schema of an element: a column per feature, named by its path."""
    fields: dict[str, pa.DataType] = {}
    for path, feature in nested.items(element):
        name = nested.path_name(path)
        while name in fields:  # {"a/b": ..., "a": {"b": ...}}
            name += "_"
        fields[name] = feature.arrow_type
    if not 0 < len(fields) <= limits.MAX_FEATURES:
        raise InputError(
            f"An example must have from 1 to {limits.MAX_FEATURES:,} features, not {len(fields):,}."
        )
    return pa.schema(fields)


def common_classes(
    name: str, lists: Iterable[Sequence[str]], remedy: str = _SAME_CLASSES
) -> Sequence[str]:
    """Returns the longest of a feature's lists of classes, which must start with each other one."""
    *others, longest = sorted(lists, key=len)
    for names in others:
        if tuple(names) != tuple(longest[: len(names)]):
            raise InputError(
                f"The parts number their classes differently: {name!r} has {list(names[:10])} "
                f"against {list(longest[:10])}. {remedy}."
            )
    return longest


def class_names(element: Any) -> dict[str, list[str]]:
    """Returns the class names of the features that have any, by their columns' names."""
    pairs = zip(schema(element).names, nested.leaves(element), strict=True)
    return {name: list(feature.class_names) for name, feature in pairs if feature.class_names}


def element_to_json(element: Any, depth: int = 0) -> dict[str, Any]:
    """Returns an element as plain data."""
    _check_depth(depth)
    pairs = nested.children(element)
    if pairs is None:
        return {"type": "feature", **dataclasses.asdict(element)}
    keys = [key for key, _ in pairs]
    if not all(isinstance(key, str | int) for key in keys):
        raise InputError(f"Features must be named by text or integers, not {keys!r}.")
    node: dict[str, Any] = {"children": [element_to_json(element[k], depth + 1) for k in keys]}
    if nested.is_namedtuple(element):
        return {
            "type": "namedtuple",
            "name": type(element).__name__,
            "keys": element._fields,
        } | node
    if isinstance(element, tuple):
        return {"type": "tuple"} | node
    ordered = isinstance(element, collections.OrderedDict)
    return {"type": "ordered_dict" if ordered else "dict", "keys": keys} | node


def element_from_json(node: dict[str, Any], depth: int = 0) -> Any:
    """The inverse of `element_to_json`. A named tuple gets a new class of the same name."""
    _check_depth(depth)
    kind = node["type"]
    if kind == "feature":
        return Feature(**{key: value for key, value in node.items() if key != "type"})
    values = [element_from_json(child, depth + 1) for child in node["children"]]
    if kind == "tuple":
        return tuple(values)
    if kind == "namedtuple":
        return _namedtuple(node["name"], tuple(node["keys"]))(*values)
    container = {"dict": dict, "ordered_dict": collections.OrderedDict}[kind]
    return container(zip(node["keys"], values, strict=True))


def _check_depth(depth: int) -> None:
    if depth > limits.MAX_NESTING:
        raise InputError(f"Features may be nested at most {limits.MAX_NESTING} levels deep.")


@functools.cache
def _namedtuple(name: str, fields: tuple[str, ...]) -> Any:
    make: Any = collections.namedtuple
    cls = make(name, fields, rename=True)
    cls.__reduce__ = lambda self: (_instance, (name, fields, tuple(self)))
    return cls


def _instance(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _namedtuple(name, fields)(*values)
