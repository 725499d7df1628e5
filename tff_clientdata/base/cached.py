"""Computed attributes: those that pickles leave out, and those that a subclass may set."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class Cached:
    """An object whose `functools.cached_property` values are left out of its pickle."""

    def __getstate__(self) -> dict[str, Any]:
        def is_cache(name: str) -> bool:
            return isinstance(getattr(type(self), name, 0), functools.cached_property)

        return {name: value for name, value in vars(self).items() if not is_cache(name)}


class overridable(Generic[_T]):
    """A property that gives way to an attribute of the same name, which a subclass may have."""

    def __init__(self, getter: Callable[[Any], _T]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _T:
        return self if instance is None else self._getter(instance)  # type: ignore[return-value]
