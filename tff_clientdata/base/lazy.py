"""Imports that wait until they are needed: TensorFlow, and the packages of the extras."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any


class _LazyModule:
    """Stands for a module, and imports it when an attribute is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # Probes by pickle, doctest and inspect must not import.
            raise AttributeError(attribute)
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


def module(name: str) -> Any:
    """Returns a stand-in for a module, which imports it when first used."""
    return _LazyModule(name)


if TYPE_CHECKING:  # Editors and type checkers see the real modules.
    import tensorflow as tf

    from tff_clientdata import tfdata
else:
    tf, tfdata = module("tensorflow"), module("tff_clientdata.tfdata")

__all__ = ["module", "require", "tf", "tfdata"]


def require(name: str, extra: str = "all") -> ModuleType:
    """Imports an optional dependency, or raises `ImportError` with the command that installs it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        overrides = "--override tff-overrides.txt " if extra == "tff" else ""
        installer = "uv pip" if overrides else "pip"
        raise ModuleNotFoundError(
            f"This needs {name}, which comes with the '{extra}' extra. In a clone of "
            f'tff_clientdata, run: {installer} install {overrides}".[{extra}]"',
            name=error.name,
        ) from error
