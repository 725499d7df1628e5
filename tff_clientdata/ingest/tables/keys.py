"""The client column: each row's id, which is its key's own text."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.tables import scalars, strays
from tff_clientdata.ingest.tables.chunk import CELLS, Chunk, Ready, no_column
from tff_clientdata.ingest.tables.columns import decoded, fields
from tff_clientdata.ingest.tables.options import Options

_NO_ID = "has no client id. Give the row one, or remove it"
_ROUNDED = r"^-?\d(?:[.,]\d+)?[eE]\+\d\d$"
_ZEROS = r"[.,](?:00?|0000+)"  # Three zeros may be thousands.


class Keys:
    """Reads the client column of a table's chunks, in their order."""

    def __init__(self, name: str, options: Options) -> None:
        self._name, self._options = name, options
        dtype = (options.dtypes or {}).get(name, "")
        self._dtype = dtype if dtype.startswith(("string", "int", "uint")) else None
        self._is_text = False
        self._respelled: str | None = None

    def of(self, chunk: Chunk) -> pa.Array:
        """Returns the ids of a chunk's rows, as text or integers."""
        self._chunk = chunk
        keys = self._column()
        is_cells, is_decimal = keys.type == CELLS, pa.types.is_decimal(keys.type)
        if is_cells and self._dtype not in (None, "string"):
            numbers = scalars.Scalars(self._name, self._dtype, self._options)
            numbers.observe(keys, chunk.where)
            is_cells, keys = False, numbers.convert(numbers.rule(set()))
        keys = scalars.plain(keys)
        keys = keys.storage if keys.type == CELLS else keys
        self._refuse(keys, keys.is_null(nan_is_null=True), _NO_ID)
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
        self._refuse(keys, pc.equal(pc.binary_length(keys), 0), _NO_ID)
        if is_decimal:
            return pc.replace_substring_regex(keys, r"\.0+$", "")
        return self._from_cells(keys) if is_cells else keys

    def _column(self) -> pa.Array:
        keys = _find(self._chunk.columns, self._name)
        if keys is None:
            raise no_column("client_column", self._name, self._chunk.names)
        if isinstance(keys, Ready):
            keys = keys.array.cast(pa.bool_()) if str(keys.feature) == "bool" else keys.array
        if isinstance(keys, pa.Array) and not pa.types.is_nested((keys := decoded(keys)).type):
            return keys
        raise InputError(
            f"client_column must hold one id a row, but {self._name!r} holds lists or dicts. Name "
            "a field of a dict as in 'user/id'."
        )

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

    def _from_cells(self, keys: pa.Array) -> pa.Array:
        bounds, text = strays.raw(keys)
        data = text[bounds[0] :].view(np.int8)  # Bytes past ASCII are negative.
        low = data.min()
        if low <= ord(" ") and self._options.strip is None:
            trimmed = pc.utf8_trim_whitespace(keys)
            self._refuse(keys, pc.equal(trimmed, ""), _NO_ID)
            self._refuse(
                keys,
                pc.not_equal(trimmed, keys),
                "holds {}, with a space at one end. Pass strip=True to remove such spaces, or "
                "strip=False if they belong to the id",
            )
        if self._dtype or (low >= ord("0") and data.max() <= ord("9")):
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
        if (row := pc.index(mask, True).as_py()) >= 0:
            found, where = problem.format(repr(keys[row].as_py())), self._chunk.where(row)
            raise InputError(f"The client column {self._name!r}, in {where}, {found}.")


def _find(parts: dict[Any, Any], name: str) -> Any:
    """Returns the column at a path such as `user/id`."""
    parts = {str(key): part for key, part in parts.items()}
    if name in parts:
        return parts[name]
    for key, part in parts.items():
        if name.startswith(f"{key}/") and (inner := fields(part)) is not None:
            return _find(inner, name[len(key) + 1 :])
    return None
