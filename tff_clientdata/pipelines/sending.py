"""Pickling a job for other processes, with its function as it is now."""

import contextlib
import io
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
    """Pickles a value that this process keeps until others have loaded it.

    The user's own modules go by value, as a notebook does. Imported anew, they would lack whatever
    the program has put in their variables, and might have been edited since.
    """
    file = io.BytesIO()
    with contextlib.ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in sys.modules.copy().items():
            if _is_users(name, module) and name not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _Pickler(file).dump(value)
    return file.getvalue()


_LIBRARY = __name__.partition(".")[0]
_INSTALLED = (sysconfig.get_path("stdlib"), "site-packages", "dist-packages")


def _is_users(name: str, module: Any) -> bool:
    if type(module) is not types.ModuleType or name.partition(".")[0] == _LIBRARY:
        return False
    file = vars(module).get("__file__") or ""
    is_installed = any(folder in file for folder in _INSTALLED)
    return file.endswith(".py") and not is_installed and module.__name__ == name


def watch(fn: Any) -> Callable[[], bool]:
    """Returns a test of whether all that a function holds, or a global generator, has changed."""
    torch = sys.modules.get("torch")

    def state() -> int:
        digest = xxhash.xxh3_128()
        generators = (
            random.getstate(),
            np.random.get_state(),
            torch and torch.get_rng_state().numpy(),
        )
        _Pickler(types.SimpleNamespace(write=digest.update)).dump((fn, generators))
        return digest.intdigest()

    state()  # A first pickling leaves notes in the classes that it meets.
    before = state()
    return lambda: state() != before
