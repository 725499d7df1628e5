"""The rules that give a column of single values its dtype, from all of the values it holds."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base import arrow
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import cells, dates, notation, strays
from tff_clientdata.ingest.tables.chunk import CELLS
from tff_clientdata.ingest.tables.options import Options
from tff_clientdata.store.feature import common_classes

_CONVENTIONS = {"point", "comma", "day_first", "month_first"}
_QUOTED_CHARACTERS = 80

Where = Callable[[int], str]
"""Names the row of a batch's value, for a message."""


class Rule(NamedTuple):
    """How a column's values are read.

    Attributes:
        dtype: What they become: `"text"`, `"bytes"`, or a NumPy dtype's name.
        decimal: The decimal mark of cells that spell numbers.
        day_first: The order of cells that spell dates, or `None` if they are not dates.
        digits: How many follow the seconds of zoned times, or `None` if they stay as they are.
        classes: What integers stand for, if that is known.
    """

    dtype: str
    decimal: str = "."
    day_first: bool | None = None
    digits: int | None = None
    classes: tuple[str, ...] = ()


def plain(array: pa.Array) -> pa.Array:
    """Returns single values of any Arrow type as cells, text, bytes, booleans or numbers."""
    kind = array.type
    if pa.types.is_decimal(kind):
        return CELLS.wrap_array(array.cast(pa.string()))
    if pa.types.is_duration(kind):
        return array.cast(pa.duration("ns")).cast(pa.int64())
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return dates.from_temporal(array)
    if pa.types.is_string_view(kind):
        return array.cast(pa.large_string())
    if pa.types.is_binary(kind) or pa.types.is_binary_view(kind) or str(kind).startswith("fixed"):
        return array.cast(pa.large_binary())
    return array


def is_text(kind: pa.DataType) -> bool:
    """Tells whether the result of `plain` is text with a declared type."""
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _is_whole_seconds(nanoseconds: pa.Array) -> bool:
    """Tells whether durations are whole seconds under 146 years, which float64 holds exactly."""
    seconds, rest = np.divmod(nanoseconds.drop_null().to_numpy(), 10**9)
    return not rest.any() and bool(np.abs(seconds).max() < 2**62 // 10**9)


class Scalars:
    """A column of single values: `observe` each batch, then `convert` it by the `rule`."""

    def __init__(self, name: str, dtype: str | None, options: Options) -> None:
        self._name, self._options = name, options
        self._dtype = "string" if dtype == "json" else dtype  # Readers make JSON into text.
        self._cells = cells.CellSurvey(
            options.missing_cells, (dtype or "").startswith(("float", "int", "uint"))
        )
        self._stray_row = ""
        self._missing_word = ""  # An entry of `missing` that was seen as text.
        self._seen = self._cells.seen
        self._types: set[str] = set()
        self._array: Any = None
        self._numbers: Any = None
        self.classes: tuple[str, ...] = ()

    @property
    def evidence(self) -> int:
        """A count that grows whenever the rule might change."""
        return len(self._seen) + len(self._types) + len(self.classes)

    @property
    def conventions(self) -> set[str]:
        """The decimal mark, or the order of dates, that this column proves the table to use."""
        is_read = self._is_untyped and not self._seen.keys() & {"word", "code"}
        return self._seen.keys() & _CONVENTIONS if is_read else set()

    @property
    def _is_untyped(self) -> bool:
        """Whether text is read for what it spells, as it is when numbers stand beside it."""
        return "cells" in self._types or ("text" in self._types and len(self._types) > 1)

    def declare(self, classes: tuple[str, ...]) -> None:
        """Notes what the source says that the integers of the next batch stand for."""
        if classes and classes != self.classes:
            remedy = f"Pass dtypes={{{self._name!r}: 'category'}} to number them anew, by name"
            self.classes = tuple(common_classes(self._name, [self.classes, classes], remedy))

    def observe(self, given: pa.Array, where: Where) -> None:
        """Adds the evidence of a batch, and holds the batch for `convert`."""
        try:
            array, self._numbers = plain(given), None
        except pa.ArrowInvalid as error:
            raise self._refusal(f"is out of range ({error})", "Convert it to numbers") from error
        kind = array.type
        if kind == given.type and self._dtype != "string" and not self.classes:
            array = self._with_nulls(array)
        if array.null_count:
            self._seen.setdefault("missing", "")
        if kind == CELLS or is_text(kind):
            self._types.add("cells" if kind == CELLS else "text")
            array = array.storage if kind == CELLS else array
            self._observe_zones(array, given.type)
            if self._options.missing and not (self._dtype or self._missing_word):
                is_listed = pc.is_in(array, pa.array(self._options.missing, array.type))
                self._missing_word = max(array.filter(is_listed).unique().to_pylist(), default="")
            if pa.types.is_decimal(given.type) and given.type.scale > 0:
                array = self._observe_decimals(array)
            elif self._dtype != "string" and (self._dtype or "code" not in self._seen):
                self._numbers = self._cells.survey(array, is_declared=kind != CELLS)
                if self._cells.stray and not self._stray_row:
                    self._stray_row = where(self._cells.stray[1])
        elif pa.types.is_large_binary(kind):
            self._types.add("bytes")
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_():
            self._types.add(f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind))
            if kind != pa.bool_():
                self._cells.tally.numbers += len(array) - array.null_count
            if pa.types.is_integer(kind) and array.null_count < len(array):
                found: cells.Evidence = {}
                cells.note_integers(found, *pc.min_max(array).as_py().values())
                if pa.types.is_duration(given.type) and _is_whole_seconds(array):
                    found.pop("inexact", None)
                self._seen.update(found | self._seen)
        elif not pa.types.is_null(kind):
            raise self._refusal(f"has the type {kind}, which no tensor has", "Convert it")
        self._array = array

    def _with_nulls(self, array: pa.Array) -> pa.Array:
        """Returns values with a null for each number that `missing` lists."""
        is_number = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
        if not (is_number and self._options.missing):
            return array
        values = array.fill_null(pa.array([0]).cast(array.type)[0]).to_numpy()
        is_null = array.is_null().to_numpy(zero_copy_only=False)
        return pa.array(values, mask=is_null | self._options.is_missing(values))

    def _observe_zones(self, text: pa.Array, kind: pa.DataType) -> None:
        """Notes the forms of times with a zone, as long as the column holds nothing else."""
        if "unzoned" in self._seen or text.null_count == len(text):
            return
        is_zoned = bool(getattr(kind, "tz", None))
        if kind == CELLS and dates.is_zoned(self._cells.tidy(text[:8])):
            is_zoned = dates.is_zoned(text := self._cells.tidy(text))
        self._seen.update(dict.fromkeys(dates.zoned_forms(text) if is_zoned else ["unzoned"], ""))

    def _observe_decimals(self, text: pa.Array) -> pa.Array:
        digits = pc.utf8_trim(pc.replace_substring_regex(text, r"E.*|\D", ""), "0")
        long = text.filter(pc.greater(pc.binary_length(digits), 15))
        if len(long):
            self._seen.setdefault("inexact", long[0].as_py())
        self._types.add("float64")
        return text if self._dtype == "string" else self._with_nulls(text.cast(pa.float64()))

    def rule(self, conventions: set[str]) -> Rule:
        """Returns how to read the values seen so far.

        Args:
            conventions: The `conventions` of all columns, and `"semicolons"` if that is the
                delimiter.

        Raises:
            InputError: If they are ambiguous, or no dtype holds them all.
        """
        seen, asked = self._seen, self._dtype
        if "bytes" in self._types and asked in (None, "string"):
            return Rule("bytes")
        is_zoned = not asked and "unzoned" not in seen and self._types <= {"cells", "text"}
        if is_zoned and (digits := dates.sortable_digits(seen)) is not None:
            return Rule("text", digits=digits)
        if asked == "string" or (self._types == {"text"} and not asked):
            return Rule("text")
        kinds = seen.keys() & {"word", "date", "bool", "number"}
        kinds |= {"bool" if t == "bool" else "number" for t in self._types - {"cells", "text"}}
        if not kinds and not asked and "word_if_alone" in seen:
            return Rule("text")
        day_first = decimal = None
        if kinds == {"date"}:
            day_first = notation.day_first(self._name, seen, self._options.day_first, conventions)
        if asked and asked.startswith("datetime"):
            if kinds & {"number", "bool"}:
                raise self._refusal(f"holds numbers, which cannot be {asked}", "Change dtypes=")
            return Rule(asked, day_first=day_first)
        if kinds <= {"number"} and (asked or "code" not in seen):
            decimal = notation.decimal(self._name, seen, self._options.decimal, conventions)
        if kinds == {"bool"}:
            return Rule(asked or ("float64" if "missing" in seen else "bool"))
        if len(self._cells.units) > 1:
            raise self._refusal(
                f"has numbers in the units {sorted(self._cells.units)}",
                f"Convert them to one, or pass dtypes={{{self._name!r}: 'string'}}",
            )
        if decimal:
            return Rule(asked or self._number_dtype(decimal), decimal)
        if asked:
            example = next((seen[k] for k in ("word", "date", "bool", "number") if k in seen), "")
            is_stray = self._cells.stray and self._cells.stray[0] == example
            place = f" in {self._stray_row}" if is_stray else ""
            raise self._refusal(
                f"holds {example[:80]!r}{place}, which cannot be {asked}",
                f"Correct it, or if it means a missing value pass missing=[{example[:80]!r}]",
            )
        return Rule("text", day_first=day_first)

    def _number_dtype(self, decimal: str) -> str:
        seen, types = self._seen, self._types - {"cells", "text"}
        if seen.keys() & {"exponent", "has_point" if decimal == "." else "has_comma"}:
            types.add("float64")
        elif "number" in seen:
            types.add("int64")
        dtype = np.result_type(*types or ["float64"])
        is_whole = bool(types) and not any(name.startswith("float") for name in types)
        if is_whole and ("huge" in seen or seen.keys() >= {"unsigned", "negative"}):
            return "text"
        if is_whole and "missing" not in seen:
            whole = dtype.name if dtype.kind in "iu" else "int64"
            return "uint64" if "unsigned" in seen else whole
        if "inexact" in seen:
            why = "missing values" if is_whole else "fractions"
            raise self._refusal(
                f"has {why}, so it would be float64, which would round {seen['inexact']}",
                f"Pass dtypes={{{self._name!r}: 'string'}} to keep every digit, or 'float64' to "
                "accept the rounding",
            )
        return "float64" if is_whole else dtype.name

    def convert(self, rule: Rule) -> pa.Array:
        """Returns the batch last observed, with no nulls, in the store's layout."""
        array, numbers = self._array, self._numbers
        self._array = self._numbers = None
        try:
            if rule.dtype in ("text", "bytes"):
                return self._to_text(array, rule)
            if rule.dtype.startswith("datetime"):
                text = self._cells.tidy(self._to_text(array, rule))
                return self._cast(dates.to_counts(text, rule.dtype), "int64")
            if is_text(array.type):
                array = self._with_nulls(self._parse(array, rule) if numbers is None else numbers)
            return self._cast(array, rule.dtype)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise self._refusal(f"does not fit {rule.dtype} ({error})", "Change dtypes=") from error

    def _parse(self, text: pa.Array, rule: Rule) -> pa.Array:
        if "bool" in self._seen:
            return self._cells.tidy(text).cast(pa.bool_())
        if rule.dtype.startswith("float"):
            return self._cells.numbers(text, rule.decimal, pa.float64())
        return self._cells.numbers(text, rule.decimal, pa.decimal128(38, 0))  # 1.0, but not 1.5.

    def _to_text(self, array: pa.Array, rule: Rule) -> pa.Array:
        if not pa.types.is_large_binary(array.type):
            array = array if is_text(array.type) else array.cast(pa.string())
            if rule.day_first is not None:
                written = dates.from_written(self._cells.tidy(array.cast("string")), rule.day_first)
                array = pc.coalesce(written, array)
            if rule.digits is not None:
                array = dates.to_sortable(self._cells.tidy(array), rule.digits)
        array = array.cast(pa.large_binary() if rule.dtype == "bytes" else pa.large_string())
        return array.fill_null("") if array.null_count else array

    def _cast(self, array: pa.Array, dtype: str) -> pa.Array:
        if dtype.startswith("float"):
            values = array if pa.types.is_floating(array.type) else array.cast("float64", False)
            values = arrow.to_numpy(values)  # Nulls become NaN.
            try:
                with np.errstate(over="raise", under="ignore"):
                    return arrow.from_numpy(values.astype(dtype, copy=False))
            except FloatingPointError as error:
                raise pa.ArrowInvalid("a value is too large") from error
        if array.null_count:
            raise self._refusal(f"has missing values, which {dtype} lacks", "Change dtypes=")
        if dtype != "bool":
            return array.cast(dtype)
        array = array.cast(pa.uint8())
        if (pc.max(array).as_py() or 0) > 1:
            raise pa.ArrowInvalid("a value is neither 0 nor 1")
        return array

    def refuse_strays(self, rule: Rule) -> None:
        """Raises if, now that all rows are in, a few cells would make text of numbers."""
        stray, is_guessed = self._cells.stray, self._is_untyped and not self._dtype
        if not (stray and is_guessed and rule == Rule("text")) or "code" in self._seen:
            return
        if self._cells.tally.is_mostly_numbers:
            value = stray[0][:_QUOTED_CHARACTERS]
            remedy = f"Correct it, or pass missing=[{value!r}] if it means a missing value"
            if strays.is_readable(value):
                remedy = (
                    f"Pass dtypes={{{self._name!r}: 'float64'}} to read $5, 5% and 5 kg as 5, and "
                    "(5) and 5- as -5"
                )
            raise self._refusal(
                f"is mostly numbers, but holds {value!r} in {self._stray_row}",
                f"{remedy}; or pass dtypes={{{self._name!r}: 'string'}} to keep the column as text",
            )

    def warn_of_kept_text(self, rule: Rule) -> None:
        """Warns if a column of text keeps a word that the caller may expect to be missing."""
        if self._missing_word and rule == Rule("text"):
            logging.warning(
                "The column %r is text, so it keeps %r although missing= lists that. Give it the "
                "dtype 'category' to make such cells missing, or 'string' to keep them.",
                self._name,
                self._missing_word,
            )

    def knowledge(self) -> list[Any]:
        """Returns the evidence that bears on the rule, in a form that JSON holds."""
        return [
            sorted(self._types),
            {k: v[:_QUOTED_CHARACTERS] for k, v in self._seen.items()},
            sorted(self._cells.units),
        ]

    def learn(self, knowledge: list[Any]) -> None:
        """Adds the `knowledge` of the same column in other rows."""
        types, seen, units = knowledge
        self._types.update(types)
        self._seen.update(seen)
        self._cells.units.update(units)

    def _refusal(self, problem: str, remedy: str) -> InputError:
        return notation.refusal(self._name, problem, remedy)
