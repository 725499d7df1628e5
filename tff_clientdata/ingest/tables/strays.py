"""Cells that keep a column of numbers from being one: stray words, units and accountants' signs."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PHONE = r"^\+\d{10,15}$"
_DIGITS = r"(?:\d+(?:[.,]\d\d\d)*(?:[.,]\d*)?|\.\d+)"
_CURRENCY = "[$€£¥₹]"
_UNIT = rf"(?:{_CURRENCY}|%|°[CF]?|[kcmµn]m|[kmµ]g|m[lLs]|km/h|lbs?|oz|ft|min|sec|bpm|mmHg|USD|EUR)"
_MEASURE = rf"[+-]?(?:{_CURRENCY} ?-?{_DIGITS}|{_DIGITS}(?:[ \xa0]?{_UNIT}| [ghlLms])?)"
_READABLE = rf"^(?:{_MEASURE}|\({_MEASURE}\)|{_DIGITS}-)$"
_NUMERIC = (
    rf"{_READABLE}|^[+-]?{_DIGITS}[eE][+-]?\d\d?$"
    r"|^-?\d{1,3}(?:[ '’]\d\d\d)+[.,]\d+$|^-?\d\d?[ '’]\d\d\d$"  # noqa: RUF001
)
_NOT_NUMERIC = (
    r"^\d+(?:\.\d+){3,}$|^\d+(?:\.\d+)+\.(?:\d\d?|\d{4,})$|^\d+(?:,\d+)+,(?:\d\d?|\d{4,})$"
)
"""Addresses, versions and lists, whose marks cannot be those of thousands and a fraction."""
_MAY_START = np.array([byte > 127 or chr(byte) in "0123456789+-.($" for byte in range(256)])
_PLACEHOLDERS = {"-", "--", "\u2013", "\u2014", ".", "..", "..."}
_FEW_WORDS = 5


def raw(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cells' bounds, and the bytes that those index, up to the last cell's end."""
    _, offsets, data = cells.buffers()
    width = np.dtype(np.int64 if pa.types.is_large_string(cells.type) else np.int32)
    bounds = np.frombuffer(offsets, width, len(cells) + 1, cells.offset * width.itemsize)
    return bounds, np.frombuffer(data or b"\0", np.uint8)[: max(bounds[-1], 1)]


def first_bytes(cells: pa.Array) -> np.ndarray:
    """Returns each cell's first byte. That of an empty cell is arbitrary."""
    bounds, text = raw(cells)
    return text.take(bounds[:-1], mode="clip")


def without_units(cells: pa.Array) -> tuple[pa.Array, set[str]]:
    """Respells `$5` and `5 kg` as `5`, and `(5)` and `5-` as `-5`. Also returns the units."""
    is_readable = pc.match_substring_regex(cells, _READABLE)
    signs = pc.replace_substring_regex(cells.filter(is_readable), r"[-+\d.,() \xa0]", "")
    bare = pc.replace_substring_regex(cells, r"[^-+\d.,()]", "")
    bare = pc.replace_substring_regex(bare, r"^\((.*)\)$|^(.*)-$", r"-\1\2")
    return pc.if_else(is_readable, bare, cells), set(signs.unique().to_pylist()) - {""}


def is_readable(cell: str) -> bool:
    """Tells whether `without_units` makes a number of a cell."""
    return without_units(pa.array([cell]))[0][0].as_py() != cell


class NumberTally:
    """Counts a column's numbers and its other values.

    Attributes:
        numbers: How many values are numbers, with or without a unit.
        others: How many are not.
    """

    def __init__(self) -> None:
        self.numbers = self.others = 0
        self._words: set[str] = set()
        self._has_codes = False

    def add(self, cells: pa.Array) -> None:
        """Counts cells that have no spaces around them, and are null if missing."""
        cells = cells.drop_null()
        if self._has_codes or not len(cells):
            return
        is_number = _MAY_START[first_bytes(cells)]
        maybe = cells.filter(is_number)
        matches = pc.match_substring_regex(maybe, _NUMERIC)
        if matches.true_count:
            matches = pc.and_not(matches, pc.match_substring_regex(maybe, _NOT_NUMERIC))
            codes = pc.match_substring_regex(
                maybe.filter(matches), r"^[+-]?0\d+(?:[.,]\d+)?$|" + PHONE
            )
            self._has_codes = codes.true_count > 0
        is_number[is_number] = matches.to_numpy(zero_copy_only=False)
        self.numbers += matches.true_count
        self.others += len(cells) - matches.true_count
        if len(self._words) <= _FEW_WORDS:
            self._words.update(cells.filter(~is_number).unique()[: _FEW_WORDS + 1].to_pylist())

    @property
    def is_mostly_numbers(self) -> bool:
        """Whether the other values are rare, a minority of a few words, or just dashes or dots."""
        has_parts = any(re.match(_NOT_NUMERIC, word) for word in self._words)  # 1.2 beside 1.2.1
        weight = 1 if len(self._words) <= _FEW_WORDS and not has_parts else 9
        if self._words and self._words <= _PLACEHOLDERS:
            weight = 0
        return not self._has_codes and self.numbers > weight * self.others
