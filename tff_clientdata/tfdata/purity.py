"""Telling whether a Python function is pure, and whether it would trace as it did before.

A fingerprint covers a function's code and every value that it can reach. There is one only if each
of those is plain data, Python code of which the same holds, or listed in `pure_names`.
"""

import argparse
import builtins
import collections
import dataclasses
import enum
import functools
import inspect
import operator
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import xxhash

from tff_clientdata.tfdata import bytecode, pure_names

_MAX_VALUES = 2000
_MAX_ARRAY_BYTES = 16 << 20
_SCALARS = (type(None), type(...), bool, int, str, bytes, range)
_KNOWN_BY_REPR = (float, complex, slice)  # 0.0 and -0.0 are equal, but do not trace alike.
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_FIELD_ACCESSORS = (
    types.MemberDescriptorType,
    type(vars(collections.namedtuple("Tuple", "field"))["field"]),
)
_IS_HEAP_TYPE = 1 << 9  # In the flags of a class that a `class` statement made.
_TF_FUNCTION = type(tf.function(lambda: None))
_DO_NOT_CONVERT = tf.autograph.experimental.do_not_convert(lambda: None).__code__
# A graph refers to these and does not copy their contents. Only the first kinds never change.
_CONSTANTS = (
    tf.Tensor,
    tf.RaggedTensor,
    tf.lookup.StaticHashTable,
    tf.lookup.StaticVocabularyTable,
)
_VARIABLES = (tf.Variable, tf.lookup.experimental.MutableHashTable)


def fingerprint(
    fn: Any, element_classes: Iterable[type] = (), *, is_strict: bool = False
) -> Hashable | None:
    """Returns a key that is equal for calls that would trace alike, or `None` if that is unsure.

    A function that changes a container, as a counter does, has another key after the call. So it
    is pure if it has a key, and the same one after a call. The ops that it builds may still be
    random. A callable may vouch for the values that it reaches, with an attribute `trace_key`.

    Args:
        fn: The function.
        element_classes: The classes in its argument that may be a user's.
        is_strict: Whether to refuse variables, and to look inside `tf.function`s. Otherwise both
            count by identity, as a trace only refers to them.
    """
    return _Walk(is_strict).run(fn, element_classes)


class _UnknownError(Exception):
    """A value is not known to be pure."""


class _Identity:
    """Compares by identity, and keeps the object alive so that its id is not reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


class _Walk:
    """One visit of all that a function reaches, which turns each value into a key."""

    def __init__(self, is_strict: bool) -> None:
        self._is_strict, self._budget = is_strict, _MAX_VALUES
        self._visited: dict[Any, int] = {}
        self._attributes_read: set[str] = set()
        self._attributes_visited: set[str] = set()

    def run(self, *values: Any) -> Hashable | None:
        try:
            key = self._keys(values)
        except (_UnknownError, RecursionError):
            return None
        # Any attribute that the code reads must have been visited, or be known to be pure.
        unvisited = self._attributes_read - self._attributes_visited
        return key if unvisited <= pure_names.ATTRIBUTES else None

    def _keys(self, values: Iterable[Any]) -> tuple[Any, ...]:
        return tuple([self._key(value) for value in values])

    def _key(self, value: Any) -> Any:
        self._budget -= 1
        kind = type(value)
        if self._budget < 0:
            raise _UnknownError
        if kind in _SCALARS:
            return kind, value
        if kind is tuple or kind is frozenset:
            return kind, self._keys(value)
        if pure_names.is_listed(value):
            return _Identity(value)
        if isinstance(value, type):
            return self._class(value, can_construct=True)
        if hasattr(kind, "trace_key") or "trace_key" in getattr(value, "__dict__", ()):
            return value.trace_key, *map(_Identity, _code_of(value, set()))
        if kind is types.FunctionType:
            return self._function(value)
        if kind in (list, set, dict, collections.OrderedDict):
            return kind, self._keys(value.items() if isinstance(value, dict) else value)
        if kind is np.ndarray or isinstance(value, np.generic):
            if value.dtype.hasobject or value.nbytes > _MAX_ARRAY_BYTES:
                raise _UnknownError
            return kind, value.dtype, value.shape, xxhash.xxh3_128_digest(value.tobytes())
        if kind in _KNOWN_BY_REPR or isinstance(value, np.dtype):
            return kind, repr(value)
        if kind is functools.partial:
            return kind, self._keys((value.func, value.args, *value.keywords.items()))
        if kind is operator.itemgetter:
            return self._key(value.__reduce__())
        if kind is types.MethodType:
            if _is_tensorflows(value.__self__):  # Such as `table.lookup`.
                self._attributes_read.add(value.__name__)
                return value.__name__, self._key(value.__self__)
            return kind, self._keys((value.__func__, value.__self__))
        return self._tensorflow_value(value) if _is_tensorflows(value) else self._instance(value)

    def _tensorflow_value(self, value: Any) -> Any:
        if isinstance(value, tf.DType | tf.TensorShape | tf.TypeSpec):
            return type(value), repr(value)
        if isinstance(value, tuple):  # Such as a `FixedLenFeature`.
            return type(value), self._keys(value)
        if isinstance(value, _TF_FUNCTION):  # It keeps its own trace, here as in plain tf.data.
            return self._key(value.python_function) if self._is_strict else _Identity(value)
        known = _CONSTANTS if self._is_strict else _CONSTANTS + _VARIABLES
        if not isinstance(value, known) or tf.is_symbolic_tensor(value):
            raise _UnknownError
        return _Identity(value)

    def _function(self, fn: types.FunctionType) -> Hashable:
        if fn.__code__ is _DO_NOT_CONVERT:
            return _Identity(_DO_NOT_CONVERT), self._keys(_cells(fn).values())
        if fn in self._visited:
            return self._visited[fn]
        self._visited[fn] = len(self._visited)
        uses = bytecode.uses(fn.__code__)
        if uses is None:
            raise _UnknownError
        self._attributes_read |= uses.attributes
        cells = _cells(fn)
        read = [self._read(path, cells) for path in uses.free_paths]
        for path in uses.global_paths:
            scope = fn.__globals__ if path[0] in fn.__globals__ else vars(builtins)
            read.append(self._read(path, scope))
        defaults = (*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).items())
        return _Identity(fn.__code__), self._keys((*read, *defaults)), self._members(vars(fn))

    def _read(self, path: tuple[str, ...], scope: dict[str, Any]) -> Any:
        """Follows a dotted name through modules, so that only what it names must be pure."""
        name, *rest = path
        if name not in scope:
            raise _UnknownError
        if rest and isinstance(scope[name], types.ModuleType):
            return self._read(path[1:], vars(scope[name]))
        self._attributes_read.update(rest)
        return scope[name]

    def _members(self, members: dict[str, Any]) -> Hashable:
        self._attributes_visited.update(members)
        return self._keys(members.items())

    def _instance(self, value: Any) -> Any:
        kind = type(value)
        if kind in _NAMESPACES:
            return kind, self._members(vars(value))
        if isinstance(value, enum.Enum):
            return self._class(kind, can_construct=False), value.name
        of_class = self._class(kind, can_construct=False)
        if isinstance(value, tuple):
            fields = dict(zip(map(str, range(len(value))), value, strict=True))
        else:
            slots = [n for n in dir(kind) if isinstance(getattr(kind, n, None), _FIELD_ACCESSORS)]
            fields = {name: getattr(value, name, None) for name in slots}
        return of_class, self._members(fields | getattr(value, "__dict__", {}))

    def _class(self, cls: type, can_construct: bool) -> Hashable:
        """Visits a class that is written in Python, with its methods."""
        if (cls, can_construct) in self._visited:
            return self._visited[cls, can_construct]
        self._visited[cls, can_construct] = len(self._visited)
        if issubclass(cls, enum.Enum):
            return self._enum(cls)
        if type(cls) is not type or not cls.__flags__ & _IS_HEAP_TYPE:
            raise _UnknownError
        keys, bases = [], [base for base in cls.__mro__ if base not in (object, tuple)]
        can_construct |= any(isinstance(m, classmethod) for b in bases for m in vars(b).values())
        for base in bases:
            self._attributes_visited.update(name for name in vars(base) if name[:2] != "__")
            own = {n: m for n, m in vars(base).items() if can_construct or n != "__init__"}
            keys.append(self._members(dict(_written_members(own))))
        if dataclasses.is_dataclass(cls):
            fields = dataclasses.fields(cls)
            self._attributes_visited.update(field.name for field in fields)
            defaults = [d for field in fields for d in (field.default, field.default_factory)]
            keys.append(self._keys(d for d in defaults if d is not dataclasses.MISSING))
        return _Identity(cls), *keys

    def _enum(self, cls: type[enum.Enum]) -> Hashable:
        own = [base for base in cls.__mro__ if base.__module__ not in ("enum", "builtins")]
        members = [member for base in own for _, member in _written_members(vars(base))]
        if any(inspect.isfunction(member) and member.__module__ != "enum" for member in members):
            raise _UnknownError
        return _Identity(cls), self._members({n: m.value for n, m in cls.__members__.items()})


def _written_members(members: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields a class's values and methods, without those that Python generated for it."""
    for name, member in members.items():
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, staticmethod | classmethod):
            member = member.__func__
        is_metadata = name in ("_fields", "_field_defaults") or name.startswith("__")
        if isinstance(member, _FIELD_ACCESSORS) or (is_metadata and not callable(member)):
            continue
        if not (inspect.isfunction(member) and bytecode.is_generated(inspect.unwrap(member))):
            yield name, member


def _is_tensorflows(value: Any) -> bool:
    return (type(value).__module__ or "").partition(".")[0] == "tensorflow"


def _cells(fn: types.FunctionType) -> dict[str, Any]:
    try:
        contents = [cell.cell_contents for cell in fn.__closure__ or ()]
    except ValueError:  # A variable is not assigned yet.
        raise _UnknownError from None
    return dict(zip(fn.__code__.co_freevars, contents, strict=True))


def _code_of(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yields what identifies the code of a callable, and of the callables that it wraps."""
    if id(value) in seen:
        return
    seen.add(id(value))
    inner = [*getattr(value, "__dict__", {}).values()]
    if isinstance(value, type | types.BuiltinFunctionType) or pure_names.is_listed(value):
        yield value
        return
    if isinstance(value, types.FunctionType):
        inner += [*_cells(value).values(), *(value.__defaults__ or ())]
    elif isinstance(value, functools.partial):
        inner += [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, types.MethodType):
        inner += [value.__func__, type(value.__self__)]
    yield getattr(value, "__code__", type(value))
    for wrapped in filter(callable, inner):
        yield from _code_of(wrapped, seen)
