"""What a function's code uses from outside itself, read from its bytecode."""

import collections
import dataclasses
import dis
import functools
import itertools
import types
from typing import NamedTuple

Path = tuple[str, ...]

_READ_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
# Any other instruction that names something outside the function imports, stores or deletes it.
_READS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CLOSURE", *_READ_ATTRIBUTE)


class Uses(NamedTuple):
    """What some code, and the functions that it defines, use.

    Attributes:
        global_paths: The dotted names that start at a global or a builtin, as `("tf", "abs")`.
        free_paths: The dotted names that start at a variable of an enclosing function.
        attributes: The attributes read of any other value.
    """

    global_paths: tuple[Path, ...]
    free_paths: tuple[Path, ...]
    attributes: frozenset[str]


@functools.lru_cache(1024)
def uses(code: types.CodeType) -> Uses | None:
    """Returns what code uses, or `None` if it does more than read names from outside."""
    global_paths: list[list[str]] = []
    cell_paths: list[list[str]] = []
    attributes: list[str] = []
    path = attributes  # Where the next attribute that is read goes.
    for step in dis.get_instructions(code):
        is_free = step.opcode in dis.hasfree and step.argval in code.co_freevars
        if (is_free or step.opcode in dis.hasname) and step.opname not in _READS:
            return None
        if step.is_jump_target or step.opname not in (*_READ_ATTRIBUTE, "EXTENDED_ARG"):
            path = attributes
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            path = [step.argval]
            (global_paths if step.opname == "LOAD_GLOBAL" else cell_paths).append(path)
        elif step.opname in _READ_ATTRIBUTE:
            path.append(step.argval)
    for inner in (uses(c) for c in code.co_consts if isinstance(c, types.CodeType)):
        if inner is None:
            return None
        global_paths += map(list, inner.global_paths)
        cell_paths += map(list, inner.free_paths)
        attributes += inner.attributes
    free_paths = [path for path in cell_paths if path[0] in code.co_freevars]
    attributes += itertools.chain(*(path[1:] for path in cell_paths if path not in free_paths))
    return Uses(_distinct(global_paths), _distinct(free_paths), frozenset(attributes))


def is_generated(method: types.FunctionType) -> bool:
    """Tells whether `dataclasses` or `namedtuple` wrote a method."""
    code = method.__code__
    if code.co_filename == "<string>":  # A program given to `python -c` has that name too.
        return getattr(code, "co_qualname", "<lambda>").startswith(("__create_fn__", "<lambda>"))
    return code.co_filename in (dataclasses.__file__, collections.__file__)


def _distinct(paths: list[list[str]]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(map(tuple, paths)))
