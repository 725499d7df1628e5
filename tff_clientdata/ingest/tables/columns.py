"""How columns become features: structs become dicts, lists become dimensions, and arrays widen."""

import collections
import dataclasses
import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.ingest.tables import vectors, widening
from tff_clientdata.ingest.tables.categories import Categories
from tff_clientdata.ingest.tables.chunk import CELLS, Chunk, Ready, check_depth
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.ingest.tables.scalars import Rule, Scalars, Where


class Leaf(NamedTuple):
    """One feature of a table, and the rule that makes its values."""

    path: nested.Path
    feature: store.Feature
    rule: Rule


def decoded(array: pa.Array) -> pa.Array:
    """Returns an array without its dictionary, run-length or extension type."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        return decoded(decoded(array.dictionary).take(array.indices))
    if pa.types.is_run_end_encoded(kind):
        return decoded(pc.run_end_decode(array))
    if pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if vectors.is_spark(kind):
        return vectors.dense(array)
    if pa.types.is_map(kind):
        return array.cast(pa.list_(pa.struct([("key", kind.key_type), ("value", kind.item_type)])))
    if isinstance(kind, pa.FixedShapeTensorType) and len(array) and not array.null_count:
        return as_lists(array.to_numpy_ndarray())
    if isinstance(kind, pa.UuidType):
        return pa.array([b and str(uuid.UUID(bytes=b)) for b in array.storage.to_pylist()], "str")
    if isinstance(kind, pa.BaseExtensionType) and kind != CELLS:
        return decoded(array.storage)
    return array


def as_lists(array: np.ndarray, flat: pa.Array | None = None) -> pa.Array:
    """Returns a NumPy array as nested lists, of the values `flat` if those are given."""
    column = pa.array(array.reshape(-1)) if flat is None else flat
    for axis in reversed(range(1, array.ndim)):
        offsets = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
        column = pa.LargeListArray.from_arrays(offsets, column)
    return column


def fields(value: Any) -> dict[Any, Any] | None:
    """Returns the parts of a dict, a tuple or a struct array, or `None` for anything else."""
    if isinstance(value, pa.StructArray):
        return dict(zip(value.type.names, value.flatten(), strict=True))
    pairs = nested.children(value)
    return None if pairs is None else dict(pairs)


class ColumnSurvey:
    """What the batches of one column, or of a whole table, have held so far.

    Attributes:
        like: If the column's parts came in a tuple, that tuple, whose type the element gets.
    """

    def __init__(
        self,
        options: Options,
        keep: Callable[[nested.Path], bool],
        path: nested.Path = (),
        depth: int = 0,
    ) -> None:
        self._options, self._keep, self._path, self._depth = options, keep, path, depth
        self._name = nested.path_name(path)
        check_depth(self._name, depth)
        asked = options.dtypes or {}
        names = (nested.path_name(path[:end]) for end in range(len(path), 0, -1))
        key = next((name for name in names if name in asked), None)
        self._dtype = None if key is None else asked[key]
        if self._dtype is None and options.first_classes.get(self._name):
            self._dtype = "category"  # As in the data that a partitioner follows.
        if self._dtype == "category":
            self._scalars: Scalars = Categories(self._name, key, options)
        else:
            self._scalars = Scalars(self._name, self._dtype, options)
        # The classes that the current chunk declares. All columns of a table share this dict.
        self._declared: dict[str, tuple[str, ...]] = {}
        self._form: str | None = None
        self._rows = 0
        self._parts: dict[Any, ColumnSurvey] = {}
        self._sizes: set[int] = set()
        self._held: Any = None
        self._feature: Any = None  # The feature that fits all the `Ready` arrays so far.
        self._widenings = 0
        self.like: Any = None

    def observe_chunk(self, chunk: Chunk) -> None:
        """Does `observe` for a whole table's next rows."""
        self._declared.clear()
        self._declared.update(chunk.classes)
        self.observe(chunk.columns, len(chunk), chunk.where)

    def observe(self, value: Any, size: int, where: Where = str) -> None:
        """Adds the evidence of `size` rows, and holds them for `convert`. `None` is all missing."""
        if isinstance(value, Ready) and self._has_missing_number(value):
            value = self._unready(value)
        if self._dtype == "image":
            if size and not (isinstance(value, Ready) and value.feature.kind == "image"):
                raise InputError(
                    f"The dtype 'image' is for a top-level column of from_table with a path, a "
                    f"file's bytes or a Pillow image in every row, which {self._name!r} is not."
                )
        elif isinstance(value, Ready):
            is_beside_values = self._form in ("single values", "lists") and _is_real(value.feature)
            value = self._unready(value) if self._dtype or is_beside_values else value
        elif self._form == "arrays" and value is not None and _is_real(self._feature):
            self._see_arrays_as_values()
        if isinstance(value, pa.DictionaryArray) and isinstance(self._scalars, Categories):
            self._scalars.declare_dictionary(decoded(value.dictionary), value.type.ordered)
        if isinstance(value, pa.Array):
            value = decoded(value)
        is_absent = value is None or (isinstance(value, pa.Array) and value.type == pa.null())
        parts = None if is_absent else fields(value)
        if parts is not None:
            self._set_form("dicts")
            self.like = value if isinstance(value, tuple) else self.like
            for key in parts:
                if key not in self._parts and self._keep((*self._path, key)):
                    self._add(key, (*self._path, key)).observe(None, self._rows)
        elif isinstance(value, Ready):
            self._set_form("arrays")
            self._observe_arrays(value, where)
        elif not is_absent and hasattr(value.type, "value_type"):
            self._set_form("lists")
            if not self._parts:
                self._add(None, self._path)
                self._sizes = {0} if self._rows else set()
        elif not is_absent:
            self._set_form("single values")
        if self._form == "dicts":
            for key, part in self._parts.items():
                part.observe((parts or {}).get(key), size, where)
        elif self._form == "lists":
            self._observe_lists(None if is_absent else value, size, where)
        elif self._form != "arrays":
            self._scalars.declare(self._declared.get(self._name, ()))
            self._scalars.observe(pa.nulls(size) if is_absent else value, where)
        self._rows += size

    def _has_missing_number(self, ready: Ready) -> bool:
        """Tells whether arrays hold a number that `missing` lists."""
        if not (self._options.missing and _is_real(ready.feature)):
            return False
        values = store.to_arrays(ready.feature, pa.record_batch({"values": ready.array}))
        return values.dtype.kind in "iuf" and bool(self._options.is_missing(values).any())

    def _unready(self, ready: Ready) -> pa.Array:
        feature = ready.feature
        if not _is_real(feature):
            raise InputError(f"dtypes= cannot change {self._name!r}, which is {feature}.")
        return as_lists(store.to_arrays(feature, pa.record_batch({"values": ready.array})))

    def _see_arrays_as_values(self) -> None:
        """Turns the evidence of `Ready` arrays into that of Arrow values, which later rows are."""
        feature, rows = self._feature, self._rows
        self._form, self._feature, self._rows = None, None, 0
        blank = np.full((1, *feature.shape), b"" if feature.dtype == "string" else 0)
        sample = Ready(feature, store.to_column(feature, blank.astype(feature.numpy_dtype)))
        self.observe(self._unready(sample), 1)
        self._rows, self._widenings = rows, self._widenings + 1

    def _observe_arrays(self, ready: Ready, where: Where) -> None:
        before, self._held = self._feature or ready.feature, ready
        self._feature = widening.join(before, ready.feature)
        if self._feature is None:
            raise InputError(
                f"The feature {self._name!r} is {ready.feature} in {where(0)}, but {before} "
                "before that. Give it one kind of value and one rank."
            )
        self._widenings += (self._feature, self._feature.text) != (before, before.text)

    def _observe_lists(self, lists: pa.Array | None, size: int, where: Where) -> None:
        lengths = np.zeros(size, np.int64)
        if lists is not None:
            lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        if size and len(self._sizes) < 2:
            self._sizes |= {int(lengths.min()), int(lengths.max())}
        self._held = lengths
        self._parts[None].observe(
            None if lists is None else lists.flatten(),
            int(lengths.sum()),
            lambda at: where(int(lengths.cumsum().searchsorted(at, "right"))),
        )

    def _add(self, key: Any, path: nested.Path) -> "ColumnSurvey":
        self._parts[key] = ColumnSurvey(self._options, self._keep, path, self._depth + 1)
        self._parts[key]._declared = self._declared
        return self._parts[key]

    def _set_form(self, form: str) -> None:
        if self._form not in (None, form):
            raise InputError(
                f"The column {self._name!r} holds {self._form} in some rows and {form} in others. "
                f"Make them alike, pass dtypes={{{self._name!r}: 'json'}} to keep them as JSON "
                "text, or leave it out with columns=."
            )
        self._form = form

    def walk(self) -> Iterator["ColumnSurvey"]:
        """Yields this column and all of those inside it."""
        yield self
        for part in self._parts.values():
            yield from part.walk()

    @property
    def evidence(self) -> int:
        """A count that grows whenever the plan might change."""
        return sum(
            1
            + bool(c._form)
            + len(c._sizes)
            + c._widenings
            + c._scalars.evidence * (c._form != "lists")
            for c in self.walk()
        )

    def plan(self, conventions: set[str]) -> list[Leaf]:
        """Returns the features that hold all rows seen so far; see `Scalars.rule`."""
        conventions = conventions.union(*(column._scalars.conventions for column in self.walk()))
        return list(self._plan(conventions, (), ()))

    def _plan(
        self, conventions: set[str], shape: tuple[int | None, ...], lists: tuple[int, ...]
    ) -> Iterator[Leaf]:
        """Plans a column inside lists of this shape, whose paths have the lengths `lists`."""
        if self._form == "lists":
            lists = (*lists, len(self._path))
            shape = (*shape, (min(self._sizes) or None) if len(self._sizes) == 1 else None)
        if self._form in ("dicts", "lists"):
            for part in self._parts.values():
                yield from part._plan(conventions, shape, lists)
        elif self._form == "arrays":
            feature = dataclasses.replace(self._feature, dtype=self._as_asked(self._feature.dtype))
            yield Leaf(self._path, feature, Rule("text" if feature.text else "bytes"))
        else:
            rule = self._scalars.rule(conventions)
            classes = rule.classes or (self._scalars.classes if "int" in rule.dtype else ())
            rule = rule._replace(dtype=self._as_asked(rule.dtype), classes=classes)
            inside = tuple(len(self._path) - own for own in lists if own < len(self._path))
            feature = dataclasses.replace(_feature(rule.dtype, shape), struct_axes=inside)
            yield Leaf(self._path, feature.with_classes(classes), rule)

    def _as_asked(self, dtype: str) -> str:
        is_free = dtype.startswith("float") and not self._dtype
        return (self._options.float_dtype or dtype) if is_free else dtype

    def convert(
        self, plan: Iterator[Leaf], levels: tuple[np.ndarray, ...] = ()
    ) -> Iterator[pa.Array]:
        """Yields the rows last observed as a column for each leaf of the plan."""
        held, self._held = self._held, None
        if self._form in ("dicts", "lists"):
            for part in self._parts.values():
                yield from part.convert(plan, (*levels, held) if self._form == "lists" else levels)
            return
        _, feature, rule = next(plan)
        if self._form == "arrays":
            yield widening.widen(self._name, held, feature)
        else:
            yield _shaped(feature, self._scalars.convert(rule), levels)

    def knowledge(self) -> list[Any]:
        """Returns the evidence that bears on the plan, in a form that JSON holds."""
        return [(sorted(c._sizes), c._scalars.knowledge()) for c in self.walk()]

    def learn(self, knowledge: list[Any]) -> None:
        """Adds the `knowledge` of other rows, whose columns have the same structure."""
        for column, (sizes, scalars) in zip(self.walk(), knowledge, strict=True):
            column._sizes.update(sizes)
            column._scalars.learn(scalars)

    def refuse_strays(self, plan: list[Leaf]) -> None:
        """Raises if the plan for all rows makes text of a column that is mostly numbers."""
        for scalars, rule in self._with_rules(plan):
            scalars.refuse_strays(rule)

    def warn_of_kept_text(self, plan: list[Leaf]) -> None:
        """Warns of each column that the plan makes text, and that holds a word of `missing`."""
        for scalars, rule in self._with_rules(plan):
            scalars.warn_of_kept_text(rule)

    def _with_rules(self, plan: list[Leaf]) -> list[tuple[Scalars, Rule]]:
        rules = {leaf.path: leaf.rule for leaf in plan}
        return [(own._scalars, rules[own._path]) for own in self.walk() if own._path in rules]

    def element(self, features: Mapping[nested.Path, store.Feature]) -> Any:
        """Returns those features in the structure that the table has, or `None` if none is here."""
        if self._form == "lists":
            return self._parts[None].element(features)
        if self._form != "dicts":
            return features.get(self._path)
        found = {key: part.element(features) for key, part in self._parts.items()}
        kept = collections.OrderedDict((k, v) for k, v in found.items() if v is not None)
        if kept and self.like is not None:
            is_whole = len(kept) == len(self.like)
            return nested.rebuild(self.like if is_whole else (), kept.values())
        return kept or None


def _is_real(feature: store.Feature) -> bool:
    """Tells whether a feature's examples could as well be Arrow's single values or lists."""
    return feature.is_fixed and feature.kind == "dense" and feature.numpy_dtype.kind not in "cV"


def _feature(dtype: str, shape: tuple[int | None, ...]) -> store.Feature:
    name = {"text": "string", "bytes": "string"}.get(dtype, dtype)
    name = "int64" if dtype.startswith("datetime") else name
    rank = max((axis for axis, size in enumerate(shape) if size is None), default=0)
    if not rank:
        return store.Feature(name, shape, text=dtype == "text")
    shape = (shape[0], *[None] * rank, *shape[rank + 1 :])
    return store.Feature(name, shape, "ragged", rank, text=dtype == "text")


def _shaped(feature: store.Feature, values: pa.Array, levels: tuple[np.ndarray, ...]) -> pa.Array:
    part = feature.parts[0]
    if not part.is_scalar:
        values = pa.FixedSizeListArray.from_arrays(values, part.width)
    for lengths in reversed(levels[: len(levels) - len(part.inner)]):
        values = pa.LargeListArray.from_arrays(offsets_of(lengths), values)
    return values
