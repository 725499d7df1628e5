"""Meeting TensorFlow Federated without importing it."""

import importlib.abc
import importlib.util
import sys
from typing import Any

_TFF = "tensorflow_federated"


def is_computation(value: Any) -> bool:
    """Tells whether `value` is a `tff.Computation`."""
    return isinstance(value, getattr(sys.modules.get(_TFF), "Computation", ()))


def register(cls: type) -> None:
    """Makes `cls` pass TFF's `isinstance` checks, now or as soon as TFF is imported."""
    if _TFF in sys.modules:
        _register(sys.modules[_TFF], cls)
    else:
        sys.meta_path.insert(0, _AfterImport(cls))


def _register(tff: Any, cls: type) -> None:
    tff.simulation.datasets.ClientData.register(cls)


class _AfterImport(importlib.abc.MetaPathFinder):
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
