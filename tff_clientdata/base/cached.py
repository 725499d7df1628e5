"""Keeping what is cached out of pickles."""

import functools
from typing import Any


class Cached:
    """An object whose `functools.cached_property` values are left out of its pickle."""

    def __getstate__(self) -> dict[str, Any]:
        def is_cache(name: str) -> bool:
            return name[0] == "_" and isinstance(
                getattr(type(self), name, 0), functools.cached_property
            )

        return {name: value for name, value in vars(self).items() if not is_cache(name)}
