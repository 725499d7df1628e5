"""Telling whether a function would trace to the same graph as before, without tracing it.

A fingerprint covers a function's code and every value it can reach. Where one of those is not
plain data, or could differ between calls, there is none, and the function is traced every time.
"""

import argparse
import builtins
import dataclasses
import dis
import enum
import functools
import types
from collections.abc import Hashable
from typing import Any

import numpy as np
import tensorflow as tf
import xxhash

_MAX_VALUES = 2000
_MAX_ARRAY_BYTES = 16 << 20
_LIBRARIES = frozenset(["tensorflow", "numpy", "math", "collections", "functools", "operator"])
# Names in those libraries that lead to state, files or the clock while tracing.
_IMPURE = frozenset(
    """keras layers estimator compat config distribute summary gfile Variable lookup Generator
    get_global_generator set_global_generator set_seed executing_eagerly inside_function init_scope
    saved_model load loadtxt genfromtxt fromfile fromregex memmap save savez savetxt tofile lib
    datetime64 empty empty_like ctypeslib attrgetter methodcaller get_static_value
    __globals__ __dict__ __class__ __closure__ __self__ __wrapped__""".split()  # noqa: SIM905
)
_PURE_BUILTINS = frozenset(
    id(getattr(builtins, name))
    for name in """abs all any bool bytes complex dict divmod enumerate filter float frozenset int
    isinstance len list map max min pow range reversed round set slice sorted str sum tuple zip
    ValueError TypeError KeyError AssertionError NotImplementedError""".split()  # noqa: SIM905
)
_FUNCTION_TYPE = type(tf.function(lambda: None))


class _NotPlainError(Exception):
    pass


class _Identity:
    """Compares by identity, and keeps the object alive so that its id is not reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def fingerprint(fn: Any) -> Hashable | None:
    """Returns a key that is equal for calls that would trace alike, or `None` if that is unsure.

    A callable may state its own, in an attribute `trace_key`.
    """
    walk = _Walk()
    try:
        key = walk.key(fn)
    except (_NotPlainError, RecursionError):
        return None
    return None if walk.sees_numpy and walk.reads_random else key


@functools.lru_cache(1024)
def _globals_read(code: types.CodeType) -> tuple[tuple[str, ...], bool]:
    """Returns the globals that code reads, and whether it may be plain."""
    instructions = list(dis.get_instructions(code))
    read = {i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    plain = not any(i.opname in ("IMPORT_NAME", "STORE_GLOBAL", "STORE_ATTR") for i in instructions)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner_read, inner_plain = _globals_read(constant)
            read.update(inner_read)
            plain &= inner_plain
    return tuple(sorted(read)), plain and not _IMPURE.intersection(code.co_names)


class _Walk:
    def __init__(self) -> None:
        self._budget = _MAX_VALUES
        self._functions: dict[int, int] = {}
        self.sees_numpy = self.reads_random = False

    def key(self, value: Any) -> Any:
        self._budget -= 1
        kind = type(value)
        if self._budget < 0:
            raise _NotPlainError
        if value is None or value is Ellipsis or kind in (bool, int, str, bytes, range):
            return kind, value
        if kind in (float, complex):
            return kind, repr(value)  # 0.0 and -0.0 are equal, but not the same.
        if isinstance(value, types.ModuleType):
            return self._module(value)
        if hasattr(kind, "trace_key") or "trace_key" in getattr(value, "__dict__", ()):
            return kind, value.trace_key
        if callable(value) and (id(value) in _PURE_BUILTINS or _is_library_callable(value)):
            return _Identity(value)
        if kind is types.FunctionType:
            return self._function(value)
        if kind is functools.partial:
            return kind, self.key((value.func, value.args, value.keywords))
        if kind is types.MethodType:
            return kind, self.key((value.__func__, value.__self__))
        if kind in (tuple, list, set, frozenset) or (isinstance(value, tuple) and _is_record(kind)):
            return kind, *[self.key(item) for item in value]
        if isinstance(value, dict) and kind.__name__ in ("dict", "OrderedDict"):
            return kind, *[(self.key(k), self.key(v)) for k, v in value.items()]
        if kind is np.ndarray or isinstance(value, np.generic):
            if value.dtype.hasobject or value.nbytes > _MAX_ARRAY_BYTES:
                raise _NotPlainError
            return kind, value.dtype, value.shape, xxhash.xxh3_128_digest(value.tobytes())
        if isinstance(value, tf.DType | np.dtype | tf.TensorShape | tf.TypeSpec | slice):
            return kind, repr(value)
        if isinstance(value, enum.Enum) and not _has_methods(kind):
            return kind, value.name, self.key(value.value)
        record = value if isinstance(value, type) else kind
        if _is_record(record):
            # A field's value may come from the class, where it can be changed too.
            fields = {name: getattr(value, name, None) for name in _fields(record)}
            if record is value:
                return _Identity(value), self.key(None if issubclass(value, tuple) else fields)
            return kind, self.key(fields | getattr(value, "__dict__", {}))
        # A graph refers to these, or to their own fixed trace, and does not copy their state.
        if isinstance(value, _BY_REFERENCE):
            return _Identity(value)
        raise _NotPlainError

    def _function(self, fn: types.FunctionType) -> Hashable:
        if id(fn) in self._functions:
            return "again", self._functions[id(fn)]
        self._functions[id(fn)] = len(self._functions)
        read, plain = _globals_read(fn.__code__)
        self.reads_random |= _reads_numpy_random(fn.__code__)
        try:
            cells = [cell.cell_contents for cell in fn.__closure__ or ()]
            found = [fn.__globals__[n] if n in fn.__globals__ else vars(builtins)[n] for n in read]
        except (ValueError, KeyError):
            raise _NotPlainError from None
        if not plain:
            raise _NotPlainError
        reached = (*cells, *found, fn.__defaults__, fn.__kwdefaults__, vars(fn) or None)
        return _Identity(fn.__code__), *[self.key(value) for value in reached]

    def _module(self, module: types.ModuleType) -> Hashable:
        name = module.__name__
        root = name.partition(".")[0]
        if root not in _LIBRARIES or _IMPURE.intersection(name.split(".")):
            raise _NotPlainError
        if root == "numpy":
            if name != "numpy":
                raise _NotPlainError
            self.sees_numpy = True
        return _Identity(module)


@functools.lru_cache(1024)
def _reads_numpy_random(code: types.CodeType) -> bool:
    """Tells whether code reads an attribute `random` of anything but TensorFlow's usual names."""
    instructions = list(dis.get_instructions(code))
    return any(
        now.argval == "random" and before.argval not in ("tf", "tensorflow")
        for before, now in zip(instructions, instructions[1:], strict=False)  # noqa: RUF007
    ) or any(_reads_numpy_random(c) for c in code.co_consts if isinstance(c, types.CodeType))


def _is_library_callable(value: Any) -> bool:
    if isinstance(value, np.ufunc):
        return True
    if not isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return False
    path = (getattr(value, "__module__", None) or "").split(".")
    is_own = path[0] in _LIBRARIES and not _IMPURE.intersection([*path, value.__name__])
    if isinstance(value, types.FunctionType):  # A library's decorator may wrap a user's function.
        inner = getattr(value, "__wrapped__", None)
        is_own &= (
            "<locals>" not in value.__qualname__ if inner is None else _is_library_callable(inner)
        )
    return is_own and "random" not in path


def _fields(cls: type) -> list[str]:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    return list(getattr(cls, "_fields", ())) if issubclass(cls, tuple) else []


def _has_methods(cls: type) -> bool:
    own = [base for base in cls.__mro__ if base.__module__ not in ("enum", "builtins")]
    members = [value for base in own for name, value in vars(base).items() if name[0] != "_"]
    return any(not isinstance(member, cls) for member in members)


def _is_record(cls: type) -> bool:
    """Tells whether a class only holds data: it has no method or property of a user's."""
    if cls in (types.SimpleNamespace, argparse.Namespace):
        return True
    if issubclass(cls, tuple) and cls.__module__.startswith("tensorflow."):  # `FixedLenFeature`
        return True
    fields = _fields(cls)
    own = [name for base in cls.__mro__[:-1] if base is not tuple for name in vars(base)]
    hooks = {"__call__", "__post_init__", "__getattr__", "__getitem__", "__iter__"}
    generated = {"_make", "_replace", "_asdict", "_fields", "_field_defaults", *fields}
    return bool(fields) and all(
        name in generated or (name.startswith("__") and name not in hooks) for name in own
    )


_BY_REFERENCE = (
    tf.__internal__.EagerTensor,
    tf.Variable,
    tf.lookup.StaticHashTable,
    tf.lookup.StaticVocabularyTable,
    _FUNCTION_TYPE,
)
