"""The client column: each row's id, which is its key's own text."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from absl import logging

from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import scalars, spellings, strays
from tff_clientdata.ingest.tables.chunk import (
    BINARY,
    CELLS,
    Chunk,
    Keep,
    Reader,
    Ready,
    Span,
    no_column,
)
from tff_clientdata.ingest.tables.columns import decoded, fields
from tff_clientdata.ingest.tables.options import Options

_NO_ID = "has no client id. Give the row one, or pass drop_missing_ids=True to leave such rows out"
_ROUNDED = r"^-?\d(?:[.,]\d+)?[eE]\+\d\d$"
_ZEROS = r"[.,](?:00?|0000+)"  # Three zeros may be thousands.


def without_missing(reader: Reader, name: str) -> Reader:
    """Returns a reader that leaves out the rows that have no id in the column `name`."""

    def read(keep: Keep) -> Iterator[Chunk]:
        for chunk in reader(lambda own: keep(own) or f"{name}/".startswith(f"{own}/")):
            has_id = np.zeros(len(chunk), bool)
            if len(chunk) and (_find(chunk.columns, name) is not None or not chunk.is_open):
                has_id = ~np.asarray(_is_missing(_column(chunk, name)))
            yield chunk if has_id.all() else _filtered(chunk, has_id)

    return read


class Keys:
    """Reads the client column of a table's chunks, in their order."""

    def __init__(self, name: str, options: Options) -> None:
        self._name, self._options = name, options
        dtype = (options.dtypes or {}).get(name, "")
        self._dtype = dtype if dtype.startswith(("string", "int", "uint")) else None
        self._is_text = False
        self._respelled: str | None = None
        self._is_typed = self._is_from_json = False

    def of(self, chunk: Chunk) -> pa.Array:
        """Returns the ids of a chunk's rows, as text or integers."""
        self._chunk = chunk
        keys = _column(chunk, self._name)
        self._refuse(keys, _is_missing(keys), _NO_ID)
        is_cells, is_decimal = keys.type == CELLS, pa.types.is_decimal(keys.type)
        if is_cells and self._dtype not in (None, "string"):
            numbers = scalars.Scalars(self._name, self._dtype, self._options)
            numbers.observe(keys, chunk.where)
            is_cells, keys = False, numbers.convert(numbers.rule(set()))
        keys = scalars.plain(keys)
        keys = keys.storage if keys.type == CELLS else keys
        if pa.types.is_integer(keys.type):
            return keys  # They sort faster than text.
        if pa.types.is_floating(keys.type):
            keys = self._from_floats(keys)
        try:
            keys = keys.cast(pa.large_string())
        except pa.ArrowInvalid as error:
            raise InputError(
                f"The client column {self._name!r} must hold UTF-8 text: {error}"
            ) from error
        if is_decimal:
            return pc.replace_substring_regex(keys, r"\.0+$", "")
        return self._from_text(keys, is_cells) if is_cells or chunk.is_open else keys

    def check_spellings(self, ids: pa.Array) -> None:
        """Given the ids of all clients, names two that may be one client spelled in two ways."""
        ignore_spaces = self._options.strip is not False
        pair = spellings.look_alikes(ids, ignore_spaces) if self._is_typed else []
        if not pair:
            return
        message = (
            f"The client column {self._name!r} holds {pair[0]!r} and {pair[1]!r}, which may be one "
            "client spelled in two ways."
        )
        if not self._is_from_json:
            raise InputError(
                f"{message} Correct one; or, if they are two clients, pass "
                f"dtypes={{{self._name!r}: 'string'}} to keep all ids as they are written."
            )
        # JSON ids are exact text: `aB` and `Ab` may be two.
        logging.warning("%s They are kept as two clients. If they are one, correct it.", message)

    def _from_floats(self, keys: pa.Array) -> pa.Array:
        values = keys.to_numpy()
        self._refuse(
            keys,
            pa.array(np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)),
            "holds {}, a float too large to tell ids apart. Load the column as text or integers",
        )
        whole, is_whole = pa.array(values.astype(np.int64)), values == np.trunc(values)
        if is_whole.all():
            return whole
        return pc.if_else(is_whole, whole.cast(pa.string()), keys.cast(pa.string()))

    def _from_text(self, keys: pa.Array, is_cells: bool) -> pa.Array:
        """Returns the ids of a text file or a spreadsheet, which people may have typed."""
        bounds, text = strays.raw(keys)
        data = text[bounds[0] :].view(np.int8)  # Bytes past ASCII are negative.
        low, self._is_from_json = data.min(), self._chunk.is_open
        if low >= ord("0") and data.max() <= ord("9"):
            return keys
        if low <= ord(" ") and self._options.strip is None and not self._is_from_json:
            keys = pc.utf8_trim_whitespace(keys)
        if self._dtype:
            return keys
        keys = spellings.composed(keys) if low < 0 else keys
        self._is_typed = True
        if not is_cells:
            return keys
        if (data == ord("+")).any():
            self._refuse(
                keys,
                pc.match_substring_regex(keys, _ROUNDED),
                "holds {}, which may be a long id that was rounded as a number, so that clients "
                "merged. Export the column again as text or, if the ids are exact, pass dtypes= "
                "with 'int64' or 'string' for it",
            )
        return keys if self._is_text else self._without_zeros(keys)

    def _without_zeros(self, keys: pa.Array) -> pa.Array:
        """Respells `7.0` as `7` if every id is a whole number, as when floats held them."""
        is_whole = pc.match_substring_regex(keys, rf"^-?\d+(?:{_ZEROS})?$")
        if is_whole.false_count:
            if self._respelled is not None:
                self._refuse(
                    keys,
                    pc.invert(is_whole),
                    f"holds {{}}, below ids such as {self._respelled!r} that were taken for "
                    "integers. Pass dtypes= with 'string' for it, to keep all as they are written",
                )
            self._is_text = True
            return keys
        bare = pc.replace_substring_regex(keys, f"{_ZEROS}$", "")
        if (row := pc.index(pc.equal(bare, keys), False).as_py()) >= 0:
            self._respelled = keys[row].as_py()
        return bare

    def _refuse(self, keys: pa.Array, mask: pa.Array, problem: str) -> None:
        if mask.true_count:
            row = pc.index(mask, True).as_py()
            found, where = problem.format(repr(keys[row].as_py())), self._chunk.where(row)
            raise InputError(f"The client column {self._name!r}, in {where}, {found}.")


def _column(chunk: Chunk, name: str) -> pa.Array:
    keys = _find(chunk.columns, name)
    if keys is None:
        raise no_column("client_column", name, chunk.names)
    if isinstance(keys, Ready):
        keys = keys.array.cast(pa.bool_()) if str(keys.feature) == "bool" else keys.array
    if isinstance(keys, pa.Array) and not pa.types.is_nested((keys := decoded(keys)).type):
        return keys
    raise InputError(
        f"client_column must hold one id a row, but {name!r} holds lists or dicts. Name a field of "
        "a dict as in 'user/id'."
    )


def _is_missing(keys: pa.Array) -> pa.Array:
    """Tells which keys are null, NaN, empty, or cells of nothing but spaces."""
    is_cells = keys.type == CELLS
    keys = keys.storage if is_cells else keys
    missing = keys.is_null(nan_is_null=True)
    if scalars.is_text(keys.type) or keys.type in BINARY:
        missing = pc.or_kleene(missing, pc.invert(pc.binary_length(keys).cast(pa.bool_())))
    return pc.or_kleene(missing, pc.utf8_is_space(keys)) if is_cells else missing


def _filtered(chunk: Chunk, is_kept: np.ndarray) -> Chunk:
    """Returns some of a chunk's rows, which messages still name by their places in the source."""

    def rows(column: Any) -> Any:
        if isinstance(column, Ready):
            return Ready(column.feature, column.array.filter(is_kept))
        return decoded(column).filter(is_kept)

    spans, done = [], 0
    for source, start, size in chunk.spans:
        edges = np.flatnonzero(np.diff(is_kept[done : done + size], prepend=False, append=False))
        spans += [Span(source, start + a, b - a) for a, b in edges.reshape(-1, 2).tolist()]
        done += size
    return dataclasses.replace(chunk, columns=nested.map_leaves(rows, chunk.columns), spans=spans)


def _find(parts: dict[Any, Any], name: str) -> Any:
    """Returns the column at a path such as `user/id`."""
    parts = {str(key): part for key, part in parts.items()}
    if name in parts:
        return parts[name]
    for key, part in parts.items():
        if name.startswith(f"{key}/") and (inner := fields(part)) is not None:
            return _find(inner, name[len(key) + 1 :])
    return None
