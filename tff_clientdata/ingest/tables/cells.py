"""What cells of text spell: numbers, booleans, dates, missing values or words.

Arrow's casts are fast but too generous (`0x1F`, `007` and `1e999` all pass), so they are trusted
only on cells that are plain. Any others are told apart by patterns, on their distinct values.
"""

import contextlib
import re
from collections.abc import Sequence
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import arrow
from tff_clientdata.ingest.tables import dates, strays

_ANY_CASE = ("", "?", "na", "n/a", "<na>", "nan", "-nan", "null", "none", "#n/a")
MISSING = (
    *("".join(own) for word in _ANY_CASE for own in product(*({c, c.upper()} for c in word))),
    *("\\N", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)
"""What stands for a missing number. Listing each letter case is faster than folding all cells."""
EXACT = 2**53
"""Up to here float64 holds every integer."""

_NUMBER = r"^[+-]?(?:(?:\d+|[1-9]\d?\d?(?:G\d\d\d)+)(?:D\d*)?|D\d+)(?:[eE][+-]?\d+)?$"
_POINT = _NUMBER.replace("G", ",").replace("D", r"\.")
_COMMA = _NUMBER.replace("G", r"\.").replace("D", ",")
ADDRESS = r"^(?:(?:1?\d?\d|2[0-4]\d|25[0-5])(?:\.|$)){4}$"
_INFINITY = r"^[+-]?(?i:inf|infinity)$"
_BOOLEAN = r"^(?i:true|false)$"
_DATE = r"^\d+[-/.]\d\d?[-/.]\d+(?:[ T][\d:.+Z-]+)?$"
_TYPED = re.compile(
    f"(?P<number>{_POINT}|{_COMMA}|{_INFINITY})|(?P<bool>{_BOOLEAN})|(?P<date>{_DATE})"
)
_NOT_PLAIN = {"bool", "date", "has_comma", "dotted", "code", "huge"}
_HEAD = 64

Evidence = dict[str, str]
"""The kinds of value seen in a column, each with its first example."""


def is_typed(cell: str) -> bool:
    """Tells whether a cell spells a number, a boolean or a date."""
    return _TYPED.match(cell) is not None


def kind(cell: str) -> str:
    """Returns what a cell spells: a `"number"`, a `"bool"`, a `"date"`, or else a `"word"`."""
    match = _TYPED.match(cell)
    return (match and match.lastgroup) or "word"


def note_integers(seen: Evidence, low: int, high: int) -> None:
    """Notes the evidence that the least and the greatest of some integers give about a dtype."""
    for kind, value, holds in (
        ("negative", low, low < 0),
        ("inexact", max(low, high, key=abs), max(-low, high) > EXACT),
        ("unsigned", high, high >= 2**63),
        ("huge", max(low, high, key=abs), high >= 2**64 or low < -(2**63)),
    ):
        if holds:
            seen.setdefault(kind, str(value))


class CellSurvey:
    """Gathers the evidence of one column's cells, which does not depend on how they are batched.

    Attributes:
        seen: The evidence. After a `word`, which makes the column text, no more is gathered.
        tally: How many of the values are numbers, and how many are not.
        stray: The first value that is no plain number, and its position in its batch.
        units: With `drops_units`, the units that were removed from numbers, such as `kg`.
    """

    def __init__(self, missing: Sequence[str] | None, drops_units: bool = False) -> None:
        self.seen: Evidence = {}
        self.tally = strays.NumberTally()
        self.stray: tuple[str, int] | None = None
        self.units: set[str] = set()
        self._drops_units = drops_units
        self._markers = pa.array([*MISSING, *missing]) if missing else _MARKERS
        self._needs_tidying = bool(missing)
        self._is_new, self._has_adorned = True, False

    def survey(self, cells: pa.Array, is_declared: bool = False) -> pa.Array | None:
        """Adds the evidence of some cells, and returns them as numbers if a fast cast reads them.

        `is_declared` says that the source types them as text. In a column that has a word, such
        cells then do not count as numbers.
        """
        if not len(cells):
            return None
        if self._is_new:
            self._is_new = False
            self._glance(cells[:_HEAD].to_pylist())
        if not self.seen.keys() & {"word", "number"} and pc.is_in(cells, _WORDS_TOO).true_count:
            self.seen.setdefault("word_if_alone", "")
        if "word" not in self.seen:
            numbers = None if self.seen.keys() & _NOT_PLAIN else self._plain(cells)
            if numbers is not None:
                self.tally.numbers += len(numbers) - numbers.null_count
                return numbers
            if (count := self._classify(cells)) is not None:
                self.tally.numbers += count
                return None
        if is_declared:
            self.tally.others += len(cells) - cells.null_count
        else:
            self.tally.add(self.tidy(cells))
        return None

    def tidy(self, cells: pa.Array) -> pa.Array:
        """Returns the cells without spaces around them, and with nulls for missing values."""
        cells = pc.utf8_trim_whitespace(cells)
        is_missing = pc.is_in(cells, self._markers)
        if not is_missing.true_count:
            return cells
        return pc.if_else(is_missing, pa.nulls(1, cells.type)[0], cells)

    def numbers(self, cells: pa.Array, decimal: str, kind: pa.DataType) -> pa.Array:
        """Returns cells that all spell numbers, or are missing, as `kind`."""
        cells = _ascii_digits(self.tidy(cells))
        cells = strays.without_units(cells)[0] if self._has_adorned else cells
        if self.seen.keys() & {"has_comma", "has_point"}:
            cells = pc.replace_substring(cells, "," if decimal == "." else ".", "")
            cells = pc.replace_substring(cells, ",", ".") if decimal == "," else cells
        return pc.utf8_ltrim(cells, "+").cast(kind)

    def _glance(self, head: list[str | None]) -> None:
        """Settles the common cases on the first cells, to spare the patterns."""
        head_cells = [cell for cell in head if cell is not None]
        words = [cell for cell in head_cells if not is_typed(cell.strip())]
        self._needs_tidying |= bool(words)
        if len(words) * 2 > len(head_cells):
            self._classify(pa.array(head_cells, pa.string()))
        for cell in head_cells:
            if "." in cell and re.match(_POINT, cell, re.A) and not re.match(_COMMA, cell):
                if "," not in cell and cell not in self._markers.to_pylist():
                    self.seen.update(number=cell, point=cell, has_point=cell)
                break

    def _plain(self, cells: pa.Array) -> pa.Array | None:
        """Returns the cells as numbers, if they show nothing that only the patterns can tell."""
        cells = self.tidy(cells) if self._needs_tidying else cells
        kind = pa.float64() if "point" in self.seen else pa.int64()
        try:
            numbers = cells.cast(pa.uint64() if "unsigned" in self.seen else kind)
        except pa.ArrowInvalid:
            return None
        if numbers.null_count == len(numbers):
            self.seen.setdefault("missing", "")
            return numbers
        if _has_leading_zero(cells):
            return None
        if numbers.type == pa.float64():
            is_small = np.abs(arrow.to_numpy(numbers)) < EXACT
            if np.count_nonzero(is_small) + numbers.null_count < len(numbers):
                return None
            if "negative" not in self.seen and (low := pc.min(numbers).as_py()) < 0:
                self.seen["negative"] = str(low)
        else:
            low, high = pc.min_max(numbers).as_py().values()
            note_integers(self.seen, low, high)
            self.seen.setdefault("number", str(high))
        if numbers.null_count:
            self.seen.setdefault("missing", "")
        return numbers

    def _classify(self, cells: pa.Array) -> int | None:
        """Notes what the cells spell, and returns the count of values if all are numbers."""
        self._needs_tidying = True
        seen, tidied = self.seen, self.tidy(cells)
        if tidied.null_count:
            seen.setdefault("missing", "")
        distinct = tidied.drop_null().unique()
        values = _ascii_digits(distinct)
        if self._drops_units:
            bare, units = strays.without_units(values)
            self._has_adorned |= not bare.equals(values)
            values, self.units = bare, self.units | units

        def match(pattern: str) -> np.ndarray:
            return pc.match_substring_regex(values, pattern).to_numpy(zero_copy_only=False)

        def note(kind: str, mask: np.ndarray) -> None:
            if mask.any():
                seen.setdefault(kind, values[int(mask.argmax())].as_py())

        point, comma, infinite, boolean = map(match, (_POINT, _COMMA, _INFINITY, _BOOLEAN))
        exponent = (point | comma) & match("[eE]")
        for at in np.flatnonzero(exponent & match(r"\d\d\d$")):  # 12e345 is a code, not infinity.
            if not _fits_float(values[int(at)].as_py()):
                point[at] = comma[at] = False
        number = point | comma | infinite
        note("number", number)
        note("bool", boolean)
        if self.stray is None and not number.all():
            value = distinct[int(number.argmin())]
            self.stray = value.as_py(), pc.index(tidied, value).as_py()
        if (other := ~(number | boolean)).any():
            orders = dates.survey(values.filter(other))
            if orders is None:
                note("word", other)
                return None
            seen.update({**orders, **seen})
        has_point, has_comma = number & match(r"\."), number & match(",")
        dotted = comma & ~point & ~has_comma  # 1.234.567, or an IP address.
        note("has_point", has_point)
        note("has_comma", has_comma)
        note("exponent", infinite | (number & exponent))
        note("negative", number & match("^-"))
        note("code", number & match(r"^[+-]?0\d|" + strays.PHONE))
        note("point", point & ~comma)
        note("comma", comma & ~point & has_comma)
        note("dotted", dotted)
        note("no_address", number & ~match(ADDRESS) if dotted.any() else number)
        note("either_point", point & comma & has_point)
        note("either_comma", point & comma & has_comma)
        long = values.filter(number & match(r"^[+-]?(\d{16,}|\d+([.,]\d\d\d){5,})$"))
        if len(long):
            digits = pc.replace_substring_regex(long, "[.,]", "").to_pylist()
            integers = [int(text.lstrip("0")[:30] or 0) for text in digits]
            note_integers(seen, min(integers), max(integers))
        return len(tidied) - tidied.null_count if (number & ~dotted).all() else None


_MARKERS = arrow.from_texts(MISSING).cast(pa.string())
# These mean a missing value among numbers, but are ordinary words in a column that has none.
_WORDS_TOO = arrow.from_texts(["none", "NONE", "Na", "Nan"]).cast(pa.string())


def _fits_float(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return abs(float(text.replace(",", "."))) < np.inf
    return False


def _ascii_digits(cells: pa.Array) -> pa.Array:
    """Respells full-width digits, typeset minus signs and thousands set off by no-break spaces."""
    if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        return cells
    for wide, plain in zip("\u2212\uff0d\uff0e", "--.", strict=True):
        cells = pc.replace_substring(cells, wide, plain)
    for _ in range(2):  # The groups of 1 234 567 overlap.
        cells = pc.replace_substring_regex(cells, "(\\d)[\u00a0\u202f](\\d{3})", r"\1\2")
    for digit in range(10):
        cells = pc.replace_substring(cells, chr(0xFF10 + digit), str(digit))
    return cells


def _has_leading_zero(cells: pa.Array) -> bool:
    """Tells whether any of these numbers starts like `007`, `-01`, `0x1F` or a phone number."""
    first, (bounds, text) = strays.first_bytes(cells), strays.raw(cells)
    if (first == ord("+")).any() and pc.match_substring_regex(cells, strays.PHONE).true_count:
        return True
    rows = np.flatnonzero(first <= ord("0"))  # Signs come before the digits in ASCII.
    at = bounds[rows] + (first[rows] < ord("."))
    at = at[at + 1 < bounds[rows + 1]]
    second = text[at[text[at] == ord("0")] + 1]
    return bool(((second != ord(".")) & (second | 0x20 != ord("e"))).any())
