"""Ids, names and values as text that is safe to show."""

from typing import Any

import numpy as np

from tff_clientdata import store

_SHOWN_VALUES = 6


def plain(value: Any) -> Any:
    """Returns NumPy values as what JSON holds. Bytes become text, and so do NaN and infinities."""
    if isinstance(value, store.RaggedValue):
        value = value.to_list()
    elif isinstance(value, store.SparseValue):
        return {name: plain(part) for name, part in vars(value).items()}
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, complex) or (isinstance(value, float) and not np.isfinite(value)):
        return str(value)
    return value


def printable(value: Any, width: int | None = None) -> str:
    """Returns a scalar as one line, with control and invisible characters written as escapes.

    Text longer than `width` loses its middle, since ids often differ only at their end. Empty text
    is shown as `""`.
    """
    text = str(value if isinstance(value, np.floating) else plain(value)) or '""'
    if width is not None and len(text) > width:
        text = f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def cell(value: Any, width: int = 48) -> str:
    """Returns one example's value of a feature, short enough for a table."""
    if isinstance(value, store.RaggedValue):
        return f"ragged {cell(value.flat_values, width)}"
    if isinstance(value, store.SparseValue):
        return f"sparse {cell(value.values, width)}"
    if not isinstance(value, np.ndarray):
        return printable(value, width)
    first = value.flat[:_SHOWN_VALUES]
    items = [f"{v:.3g}" if isinstance(v, np.floating) else printable(v, 12) for v in first]
    more = ["…"] if value.size > _SHOWN_VALUES else []
    shape = f" ({'x'.join(map(str, value.shape))})" if more or value.ndim > 1 else ""
    return f"[{', '.join(items + more)}]{shape}"


def counted(number: int, noun: str) -> str:
    """Returns `1 client` or `1,200 clients`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: float) -> str:
    """Returns a size in decimal units, such as `1.2 MB`."""
    power = min((len(str(int(size))) - 1) // 3, 4)
    return f"{size / 1000**power:.1f} {' kMGT'[power]}B" if power else f"{size:.0f} B"


def call(name: str, arguments: dict[str, Any]) -> str:
    """Returns a call as it is written in Python, with long arguments shortened."""
    listed = (f"{printable(key)}={printable(repr(value), 32)}" for key, value in arguments.items())
    return f"{printable(name)}({', '.join(listed)})"


def made_by(origin: dict[str, Any]) -> str | None:
    """Returns the partitioner that a store records, if it has one."""
    if "partitioner" not in origin:
        return None
    record = origin["partitioner"]
    return call(record["name"], {**record.get("parameters", {}), "seed": record.get("seed")})


def table(rows: list[list[str]]) -> str:
    """Returns rows of printable cells as aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
