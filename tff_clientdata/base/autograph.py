"""Keeping AutoGraph out of this library's code, without importing TensorFlow."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def unconverted(fn: _Function) -> _Function:
    """Makes AutoGraph run a function or a method as it is.

    Converting it and all that it calls would take a second. Unlike `tf.autograph`'s
    `do_not_convert`, this leaves AutoGraph on for users' functions that are traced within.
    """
    # AutoGraph never converts a callable that is written in C. A cache of size zero is such a
    # callable: it only passes the call on, and it binds as a method.
    return cast(_Function, functools.lru_cache(0)(fn))
