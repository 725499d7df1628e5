"""The arguments that settle how a table is read."""

import codecs
import contextlib
import dataclasses
import functools
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import arguments, limits
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables.chunk import Classes

FORMATS = ("csv", "json", "parquet", "arrow", "excel", "npz")
_FOR_FILES = "format delimiter quote escape encoding header skip_rows skip_footer sheet"


@dataclasses.dataclass(frozen=True)
class Options:
    """What the caller said about a table; `None` leaves it to the table. See `from_table`.

    Attributes:
        expected: The column names in the caller's arguments. A row that has them is the header.
        memory: The memory limit, in bytes.
        json_columns: The columns whose dtype is `"json"`. Readers make text of those.
        image_columns: The columns whose dtype is `"image"`. See `image_files`.
        classes: For each column whose dtype was a list of names, that list.
        first_classes: For other columns, classes to number before the table's own. Those that
            `dtypes` omits become `"category"` too.
    """

    column_names: Sequence[str] | None = None
    dtypes: Mapping[str, Any] | None = None
    float_dtype: Any = None
    format: str | None = None
    delimiter: str | None = None
    quote: str | None = None
    escape: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    strip: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: Sequence[Any] | None = None
    sheet: str | int | None = None
    expected: Sequence[str] = ()
    memory: int = limits.DEFAULT_MEMORY_LIMIT
    classes: Classes = dataclasses.field(default_factory=dict)
    first_classes: Classes = dataclasses.field(default_factory=dict)
    json_columns: Sequence[str] = dataclasses.field(init=False, default=())
    image_columns: Sequence[str] = dataclasses.field(init=False, default=())

    def __post_init__(self) -> None:
        def check(name: str, wanted: str, is_valid: Any) -> None:
            if (value := getattr(self, name)) is not None and not is_valid(value):
                raise arguments.refusal(name, wanted, value)

        check("format", f"one of {FORMATS}", lambda v: v in FORMATS)
        check("decimal", "'.' or ','", lambda v: v in (".", ","))
        check("encoding", "an encoding's name, such as 'cp1252'", _is_encoding)
        check("delimiter", "text such as ';'", lambda v: isinstance(v, str) and v.strip("\r\n"))
        check("sheet", "a sheet's name or position", lambda v: type(v) in (str, int))
        check("dtypes", "a dict from column name to dtype", lambda v: isinstance(v, Mapping))
        for name in ("quote", "escape"):
            check(name, "one ASCII character, or '' for none", _is_character)
        for name in ("header", "strip", "day_first"):
            check(name, "True or False", lambda v: isinstance(v, bool))
        for name in ("skip_rows", "skip_footer"):
            check(name, "a number of rows", lambda v: isinstance(v, int | np.integer) and v >= 0)
        for name in ("column_names", "missing"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, texts(name, getattr(self, name)))
        given = {str(name): dtype for name, dtype in (self.dtypes or {}).items()}
        listed = {name: own for name, dtype in given.items() if (own := _classes(name, dtype))}
        dtypes = {n: "category" if n in listed else _dtype(n, dtype) for n, dtype in given.items()}
        object.__setattr__(self, "classes", {**self.classes, **listed})
        object.__setattr__(self, "dtypes", dtypes)
        object.__setattr__(self, "json_columns", [n for n in dtypes if dtypes[n] == "json"])
        object.__setattr__(self, "image_columns", [n for n in dtypes if dtypes[n] == "image"])
        check(
            "float_dtype", "float16, float32 or float64", lambda v: _numpy_or_void(v).char in "efd"
        )
        if self.float_dtype is not None:
            object.__setattr__(self, "float_dtype", _numpy_or_void(self.float_dtype).name)

    def with_classes(self, first: Classes) -> "Options":
        """Returns the same options with these `first_classes`, over any that it has."""
        named = {name: classes for name, classes in first.items() if classes}
        return dataclasses.replace(self, first_classes={**self.first_classes, **named})

    @property
    def missing_numbers(self) -> list[int | float]:
        """The entries of `missing` that are numbers, with whole ones as integers."""
        numbers = []
        for text in self.missing or ():
            with contextlib.suppress(ValueError):
                number = int(text) if text.lstrip("-").isdigit() else float(text)
                numbers.append(int(number) if number % 1 == 0 else number)
        return numbers

    @property
    def missing_cells(self) -> list[str]:
        """The entries of `missing`, as given and as plain numbers: `-999.0` also lists `-999`."""
        return [*(self.missing or ()), *map(str, self.missing_numbers)]

    def is_missing(self, numbers: np.ndarray) -> np.ndarray:
        """Tells which integers or floats equal an entry of `missing`, at their own precision."""
        listed = self.missing_numbers
        if numbers.dtype.kind == "f":
            most = float(np.finfo(numbers.dtype).max)
            listed = [n for n in listed if not most < abs(n) < np.inf]
        else:
            limit = np.iinfo(numbers.dtype)
            listed = [n for n in listed if isinstance(n, int) and limit.min <= n <= limit.max]
        return np.isin(numbers, np.array(listed, numbers.dtype))

    def expects(self, cell: str) -> bool:
        """Tells whether a cell holds a name that the caller used, in any letter case."""
        return folded(cell) in self._folded_names

    @functools.cached_property
    def _folded_names(self) -> set[str]:
        return set(map(folded, self.expected))

    def refuse_file_arguments(self) -> None:
        """Raises for an argument that a source in memory would ignore."""
        for name in _FOR_FILES.split():
            if getattr(self, name) is not None:
                raise InputError(f"{name}= is for files, and this source is in memory. Remove it.")

    @property
    def block_bytes(self) -> int:
        """How much of a file to parse at a time. As columns it may be many times larger."""
        return min(max(self.memory // 64, 1 << 16), 4 << 20)


def folded(name: str) -> str:
    """Returns a name without what a reader would overlook: case, outer spaces and Unicode forms."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def texts(argument: str, values: Any) -> list[str]:
    """Returns an argument that lists names or cells as a list of text."""
    if isinstance(values, str | bytes | Mapping) or not np.iterable(values):
        raise InputError(f"{argument} must be a list, such as ['a', 'b'], not {values!r}.")
    return [str(value) for value in values]


def feature_names(columns: Any) -> list[str] | None:
    """Returns the argument `columns`, checked."""
    if columns is None:
        return None
    names = texts("columns", columns)
    if not names or len(set(names)) < len(names):
        raise InputError(f"columns must name at least one column, and each once, not {names}.")
    return names


def _is_character(value: Any) -> bool:
    return isinstance(value, str) and len(value) < 2 and value.isascii()


def _is_encoding(name: Any) -> bool:
    try:
        return isinstance(codecs.getincrementaldecoder(name)().decode(b""), str)
    except (LookupError, TypeError):
        return False


def _numpy_or_void(given: Any) -> np.dtype:
    """Returns a dtype as NumPy's, or the void dtype if it is none."""
    try:
        return np.dtype(str if given == "string" else getattr(given, "as_numpy_dtype", given))
    except TypeError:
        return np.dtype("V")


def number_name(number: str) -> str:
    """Returns the one name of the class that `1`, `1.0` and `1e0` all spell."""
    if number.lstrip("-").isdigit():
        return str(int(number))
    return np.format_float_positional(float(number) + 0.0, trim="-")  # The sum has no -0.


def _class_name(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return number_name(str(value))
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def _classes(name: str, given: Any) -> tuple[str, ...]:
    """Returns the names in a dtype that is a list of them, or a pandas `CategoricalDtype`."""
    if getattr(given, "categories", None) is not None:
        given = list(given.categories)
    if not isinstance(given, list | tuple | np.ndarray):
        return ()
    names = tuple(map(_class_name, given))
    if not names or len(set(names)) < len(names):
        raise InputError(f"dtypes[{name!r}] must list each class once, not {names[:20]}.")
    return names


def _dtype(name: str, given: Any) -> str:
    if str(given) == "category":
        return "category"
    if isinstance(given, str) and given in ("json", "image"):
        return given
    dtype = _numpy_or_void(given)
    if dtype.kind in "OSU":
        return "string"
    is_time = dtype.kind == "M" and np.datetime_data(dtype)[0] in ("D", "s", "ms", "us", "ns")
    if is_time or (dtype.kind in "biuf" and dtype.itemsize <= 8):
        return dtype.name
    raise InputError(
        f"dtypes[{name!r}] must be 'string', 'json', 'image', 'category', a list of classes, "
        f"'bool', an integer or float dtype, or a time unit such as 'datetime64[s]', not {given!r}."
    )
