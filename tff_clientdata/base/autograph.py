"""Keeping AutoGraph out of this library's code, without importing TensorFlow."""

from typing import TypeVar

_T = TypeVar("_T")


def unconverted(fn: _T) -> _T:
    """Marks a function, or a class of callables, so that AutoGraph runs it as it is.

    Converting it and all that it calls would take a second. Unlike `tf.autograph`'s
    `do_not_convert`, this leaves AutoGraph on for users' functions that are traced within.
    """
    fn.autograph_info__ = None  # type: ignore[attr-defined]
    return fn
