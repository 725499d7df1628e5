"""What a user's function reaches in Python, which a trace of it would freeze or get wrong.

`purity` proves that a function is pure. This looks for signs that one is not, in any code.
"""

import dis
import functools
import itertools
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_MAX_VALUES, _MAX_ITEMS = 5000, 100
_MAX_CALLS = 16  # Enough for the toss of a coin to show.
_LIBRARIES = {*sys.stdlib_module_names, "absl", "keras", "numpy", "tensorflow", "tf_keras"}
_LIBRARIES |= {"tensorflow_federated", "tff_clientdata"}
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
# The attributes in which wrappers, methods and properties hold what they call.
_HELD = ("__wrapped__", "python_function", "__func__", "__self__", "fget", "func")
# Names and instructions with which code can tell a tensor from a Python value, without an error.
_TYPE_TESTS = """isinstance type hasattr __class__ is_tensor is_symbolic_tensor executing_eagerly
    get_static_value MATCH_CLASS CHECK_EXC_MATCH JUMP_IF_NOT_EXC_MATCH suppress"""
_FORMATTING = "str repr format FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC"
_FRESH_ENTROPY = "default_rng RandomState Random SystemRandom secrets urandom"


class PythonState:
    """The values that a function's own code names, as they are now. Libraries are not entered.

    Attributes:
        generators: The states of the random generators among them, and of the global ones.
        numbers: The numbers among them. A change in one shows a counter.
    """

    def __init__(self, fn: Any) -> None:
        self._names, pending = {"__call__"}, [fn]
        found: dict[int, Any] = {}
        while pending and len(found) < _MAX_VALUES:
            if id(value := pending.pop()) not in found:
                found[id(value)] = value
                pending += self._held_by(value)
            if not pending:  # Any of the names may be that of an attribute of any of the objects.
                scopes = [scope for owner in found.values() for scope in _scopes(owner)]
                named = (s[name] for s in scopes for name in sorted(self._names & s.keys()))
                pending = [value for value in named if id(value) not in found]
        self._values = [*found.values()]
        own = [value for value in self._values if type(value) in _GENERATORS]
        self.generators = pickle.dumps((random.getstate(), np.random.get_state(), own))
        self.numbers = [value for value in self._values if type(value) in (int, float, bool)]

    def _held_by(self, value: Any) -> list[Any]:
        if isinstance(value, dict | list | tuple):
            items = value.values() if isinstance(value, dict) else value
            return [*itertools.islice(items, _MAX_ITEMS)]
        if isinstance(value, types.FunctionType) and _is_users(value.__globals__.get("__name__")):
            self._names |= (names := _names_in(value.__code__))
            own = [value.__globals__.get(name) for name in sorted(names)]
            cells = [c.cell_contents for c in value.__closure__ or () if c != types.CellType()]
            return [*own, *cells, value.__defaults__, value.__kwdefaults__]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, type | types.ModuleType) or _is_users(type(value).__module__):
            return []
        is_wrapper = callable(value) or isinstance(value, property | functools.cached_property)
        return [getattr(value, name, None) for name in _HELD] if is_wrapper else []

    @property
    def may_inspect_argument(self) -> bool:
        """Whether the code can tell a tensor from a Python value in a way that no trace shows."""
        has_tf_function = any(hasattr(type(value), "python_function") for value in self._values)
        signs = f"{_TYPE_TESTS} {_FORMATTING if has_tf_function else ''}"
        return not self._names.isdisjoint(signs.split())

    @property
    def has_hidden_state(self) -> bool:
        """Whether it reaches an iterator, or makes a random generator of its own."""
        has_iterator = any(isinstance(value, Iterator) for value in self._values)
        return has_iterator or not self._names.isdisjoint(_FRESH_ENTROPY.split())


def varies(fn: Any, result: Callable[[], Any], first: Any = None, *, any_draw: bool = True) -> bool:
    """Tells whether calls of a function are seen to differ.

    Two calls decide, unless the function has state that changes without showing at once.

    Args:
        fn: The function, or a list of several.
        result: Calls it, and returns something to compare.
        first: What `result` gave, if it has just been called.
        any_draw: Whether it is enough that a call advances a random generator.
    """
    first, before = result() if first is None else first, PythonState(fn)
    for _ in range(_MAX_CALLS):
        if result() != first:
            return True
        after = PythonState(fn)
        has_drawn = after.generators != before.generators
        if has_drawn and any_draw:
            return True
        if not has_drawn and after.numbers == before.numbers and not after.has_hidden_state:
            break
    return False


def _is_users(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _LIBRARIES


def _scopes(owner: Any) -> list[Any]:
    """Returns the dicts that hold the attributes of a user's object, class or module."""
    if isinstance(owner, types.ModuleType):
        return [vars(owner)] if _is_users(owner.__name__) else []
    bases = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
    scopes: list[Any] = [vars(base) for base in bases if _is_users(base.__module__)]
    is_plain = isinstance(owner, types.SimpleNamespace | types.FunctionType)
    return [*scopes, getattr(owner, "__dict__", {})] if scopes or is_plain else []


@functools.lru_cache(1024)
def _names_in(code: types.CodeType) -> frozenset[str]:
    """Returns the names and instructions of some code, and of the functions that it defines."""
    inner = (_names_in(own) for own in code.co_consts if isinstance(own, types.CodeType))
    return frozenset(code.co_names).union((s.opname for s in dis.get_instructions(code)), *inner)
