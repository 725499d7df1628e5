"""Dates and times, which all become ISO 8601 text."""

import datetime
import re
from collections.abc import Callable, Collection

import pyarrow as pa
import pyarrow.compute as pc

_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name[:n]: at for at, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, None)}
_WRITTEN = (
    r"^(?P<date>\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{4}[/.]\d\d?[/.]\d\d?"
    r"|\d{1,2}[- ][A-Za-z]{3,9}[- ]\d{4}|[A-Za-z]{3,9} \d{1,2},? \d{4})"
    r"(?P<time>|,? (?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?)$"
)
_ZONED = r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)$"
_SECONDS = len("2024-01-31 17:30:00")


def from_temporal(array: pa.Array) -> pa.Array:
    """Returns Arrow dates, times or timestamps as text, in UTC if they have a time zone."""
    zone = getattr(array.type, "tz", None)
    text = (array.cast(pa.timestamp(array.type.unit)) if zone else array).cast(pa.string())
    if getattr(array.type, "unit", "s") in ("ms", "us", "ns") and not pa.types.is_date(array.type):
        text = pc.utf8_rtrim(pc.utf8_rtrim(text, "0"), ".")  # The same in every unit.
    return pc.binary_join_element_wise(text, "Z", "") if zone else text


def is_zoned(text: pa.Array) -> bool:
    """Tells whether all values are ISO times with a zone, such as `2024-01-31T17:30:00+01:00`."""
    return not any(pc.match_substring_regex(part, _ZONED).false_count for part in (text[:8], text))


def zoned_forms(times: pa.Array) -> set[str]:
    """Returns the zones, and the digits after the seconds, that times use: `zone Z`, `digits 3`."""
    is_utc = pc.ends_with(times, "Z")
    offsets = pc.utf8_slice_codeunits(times.filter(pc.invert(is_utc)), -6).unique().to_pylist()
    ends = pc.subtract(pc.binary_length(times), pc.if_else(is_utc, 1, 6)).drop_null().unique()
    forms = {f"digits {max(end - _SECONDS - 1, 0)}" for end in ends.to_pylist()}
    return forms | {f"zone {zone}" for zone in offsets + ["Z"] * bool(is_utc.true_count)}


def sortable_digits(forms: Collection[str]) -> int | None:
    """Returns the digits that times of these forms need, or `None` if they sort as they are."""
    zones = {form for form in forms if form.startswith("zone ")}
    digits = {int(form[-1]) for form in forms if form.startswith("digits ")}
    return max(digits) if len(zones) > 1 or (zones == {"zone Z"} and len(digits) > 1) else None


def to_sortable(times: pa.Array, digits: int) -> pa.Array:
    """Returns zoned times in UTC and of one width, so that their text sorts as they do."""
    times = times.cast(pa.string())
    if pc.ends_with(times, "Z").false_count:
        utc = from_temporal(times.cast(pa.timestamp("ns" if digits > 6 else "us", "UTC")))
        is_spaced = pc.match_substring(times, " ")
        times = pc.if_else(is_spaced, utc, pc.replace_substring(utc, " ", "T"))
    padded = pc.ascii_rpad(pc.ascii_rtrim(times, "Z"), _SECONDS + bool(digits), ".")
    padded = pc.ascii_rpad(padded, _SECONDS + bool(digits) + digits, "0")
    return pc.binary_join_element_wise(padded, "Z", "")


def survey(values: pa.Array) -> dict[str, str] | None:
    """Returns an example of each order that the values show, or `None` unless all are dates."""
    parts = pc.extract_regex(values, _WRITTEN)
    if parts.null_count:
        return None
    seen: dict[str, str] = {}
    for text in parts.field("date").unique().to_pylist():
        day_first, month_first = _date(text, True), _date(text, False)
        if not day_first and not month_first:
            return None
        seen.setdefault("date", text)
        if day_first != month_first:
            order = "day_first" if day_first else "month_first"
            seen.setdefault("either_first" if day_first and month_first else order, text)
    return seen


def from_written(cells: pa.Array, day_first: bool) -> pa.Array:
    """Returns dates such as `31/01/2024 5:30 PM` in ISO form, and null for any other cell."""
    date, time = pc.extract_regex(cells, _WRITTEN).flatten()
    date = _map_distinct(lambda text: _date(text, day_first), date)
    return pc.binary_join_element_wise(date, _map_distinct(_time, time), "")


def to_counts(text: pa.Array, dtype: str) -> pa.Array:
    """Returns ISO text as a number of units since 1970; `dtype` is like `datetime64[s]`."""
    unit = dtype[len("datetime64[") : -1]
    if unit == "D":
        return text.cast(pa.date32()).cast(pa.int32()).cast(pa.int64())
    has_zone = pc.any(pc.match_substring_regex(text, r":.*[-+Z]")).as_py()
    return text.cast(pa.timestamp(unit, "UTC" if has_zone else None)).cast(pa.int64())


def _map_distinct(fn: Callable[[str], str | None], array: pa.Array) -> pa.Array:
    encoded = array.dictionary_encode()
    return pa.array(map(fn, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def _date(text: str, day_first: bool) -> str | None:
    a, b, c = re.findall(r"\w+", text.lower())
    if a.isdigit() and len(a) == 4:
        year, month, day = a, b, c
    elif not a.isdigit() or (b.isdigit() and not day_first and "." not in text):
        month, day, year = a, b, c
    else:  # Dates with dots always have the day first.
        day, month, year = a, b, c
    try:
        return datetime.date(int(year), _MONTH.get(month) or int(month), int(day)).isoformat()
    except ValueError:
        return None


def _time(text: str) -> str:
    if not text:
        return ""
    hour, minute, *second = re.findall(r"[\d.]+", text)
    half = text[-2:].lower()
    hours = int(hour) % 12 + 12 * (half == "pm") if half in ("am", "pm") else int(hour)
    return f" {hours:02}:{minute}:{second[0] if second else '00'}"
