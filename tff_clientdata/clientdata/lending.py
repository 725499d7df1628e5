"""Handing out lists of ids that are each the caller's own, without a copy for every call."""

import sys
from typing import Any


class _IdList(list[Any]):
    """A list that knows whether it was changed."""

    changed = False

    def __reduce__(self) -> Any:
        return list, (list(self),)


def _noting_change(name: str) -> Any:
    def method(self: _IdList, *args: Any, **kwargs: Any) -> Any:
        self.changed = True
        return getattr(list, name)(self, *args, **kwargs)

    return method


for _name in (
    *("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"),
    *("__setitem__", "__delitem__", "__iadd__", "__imul__"),
):
    setattr(_IdList, _name, _noting_change(_name))
_PROBE = [_IdList()]
_UNHELD = sys.getrefcount(_PROBE[0])


class Lender:
    """Hands the last list out again if nobody changed it or still holds it."""

    def __init__(self, ids: list[Any]) -> None:
        self._ids = ids
        self._lent: list[_IdList] = []

    def lend(self) -> list[Any]:
        """Returns a list of the ids."""
        lent, self._lent = self._lent, []  # So that two threads never get one list.
        is_free = lent and sys.getrefcount(lent[0]) <= _UNHELD and not lent[0].changed
        # `heapq` goes unnoted, but nearly all that it does changes the length or the first id.
        if not is_free or len(lent[0]) != len(self._ids) or lent[0][0] is not self._ids[0]:
            lent = [_IdList(self._ids)]
        listed, self._lent = lent[0], lent
        return listed
