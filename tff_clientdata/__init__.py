"""Fast, checked per-client datasets for federated learning simulations.

Importing this package does not import TensorFlow: each name loads when first used.
"""

import ast as _ast
import pkgutil as _pkgutil

__version__ = "0.2.0"

_HOMES = {
    node.names[0].name: node.module or ""
    for node in _ast.parse(_pkgutil.get_data(__name__, "__init__.pyi") or b"").body
    if isinstance(node, _ast.ImportFrom)
}
# A star import must not hide Python's `zip`, or need TensorFlow Federated.
__all__ = sorted(_HOMES.keys() - {"zip", "federated"})


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, attribute = (_HOMES[name], name) if _HOMES[name] else (name, "")
    home = __import__(f"{__name__}.{module}", fromlist=[attribute or "__name__"])
    value = globals()[name] = getattr(home, attribute) if attribute else home
    return value


def __dir__() -> list[str]:
    return sorted(_HOMES)
