"""Pickling a job for other processes, with its function as it is now."""

import contextlib
import functools
import io
import math
import random
import sys
import sysconfig
import types
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import xxhash

from tff_clientdata.files.temporary import TemporaryFolder

STATEFUL = (
    "changes what it holds, or draws from a global random generator, so its results would depend "
    "on the process. Fit such things beforehand, and for random numbers use map_clients' rng."
)
"""What is wrong with a function for which `watch` reports a change."""


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # The sender holds the folder meanwhile. A ticket that nobody loads would keep it for a day.
        if isinstance(value, TemporaryFolder):
            return TemporaryFolder, (value.path,)
        return super().reducer_override(value)


def dumps(value: Any) -> bytes:
    """Pickles a value that this process keeps until others have loaded it."""
    _dump(value, file := io.BytesIO())
    return file.getvalue()


def _dump(value: Any, file: Any) -> None:
    """The user's own modules go by value, as a notebook does.

    Imported anew, they would lack whatever the program has put in their variables, and might have
    been edited since.
    """
    with contextlib.ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in sys.modules.copy().items():
            is_plain = type(module) is types.ModuleType
            if is_plain and _is_users(name, module) and name not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _Pickler(file).dump(value)


_LIBRARY = __name__.partition(".")[0]
_INSTALLED = (sysconfig.get_path("stdlib"), "site-packages", "dist-packages")


@functools.cache
def _is_users(name: str, module: types.ModuleType) -> bool:
    if name.partition(".")[0] == _LIBRARY:
        return False
    file = vars(module).get("__file__") or ""
    is_installed = any(folder in file for folder in _INSTALLED)
    return file.endswith(".py") and not is_installed and module.__name__ == name


def watch(fn: Any, most_bytes: float = math.inf) -> Callable[[], bool]:
    """Returns a test of whether all that a function holds, or a global generator, has changed.

    Both raise if the function cannot be pickled, or not within `most_bytes`.
    """
    torch = sys.modules.get("torch")

    def state() -> int:
        digest, size = xxhash.xxh3_128(), 0

        def write(piece: Any) -> None:
            nonlocal size
            if (size := size + memoryview(piece).nbytes) > most_bytes:
                raise OverflowError("The function holds too much.")
            digest.update(piece)

        generators = (
            random.getstate(),
            np.random.get_state(),
            torch and torch.get_rng_state().numpy(),
        )
        _dump((fn, generators), types.SimpleNamespace(write=write))
        return digest.intdigest()

    state()  # A first pickling leaves notes in the classes that it meets.
    before = state()
    return lambda: state() != before
