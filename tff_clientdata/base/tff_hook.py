"""Meeting TensorFlow Federated without importing it."""

import importlib.abc
import importlib.util
import sys
from typing import Any

_TFF = "tensorflow_federated"


def check_is_function(fn: Any, name: str, error: type[TypeError] = TypeError) -> None:
    """Raises unless the argument `name` is a plain callable, and not a `tff.Computation`."""
    if isinstance(fn, getattr(sys.modules.get(_TFF), "Computation", ())):
        raise error(f"{name} must be a Python function or a tf.function, not a tff.Computation.")
    if not callable(fn):
        raise TypeError(f"Expected a callable, found {type(fn).__name__}, as {name}.")


def register(cls: type) -> None:
    """Makes `cls` pass TFF's `isinstance` checks, now or as soon as TFF is imported."""
    if _TFF in sys.modules:
        _register(sys.modules[_TFF], cls)
    else:
        sys.meta_path.insert(0, _AfterImport(cls))


def _register(tff: Any, cls: type) -> None:
    tff.simulation.datasets.ClientData.register(cls)


class _AfterImport(importlib.abc.MetaPathFinder):
    """Lets the other finders find TFF, and registers a class once TFF's module has run."""

    def __init__(self, cls: type) -> None:
        self._cls, self._searching = cls, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != _TFF or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: Any) -> None:
                execute(module)
                _register(module, self._cls)

            spec.loader.exec_module = execute_and_register
        return spec
