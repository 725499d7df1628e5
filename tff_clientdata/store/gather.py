"""Copying found rows out of their blocks: as NumPy arrays, as Arrow, or as runs for TensorFlow."""

import collections
import functools
import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from tff_clientdata.base import arguments, arrow, buffers, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import as_indices, inverse
from tff_clientdata.store import copying, decode
from tff_clientdata.store.block import reporting_damage
from tff_clientdata.store.columns import Columns, Piece
from tff_clientdata.store.feature import Feature, schema

Place = int | tuple[int, ...]
"""What an array holds: the feature with this number or, a row for each, these scalar features."""

Text = Literal["bytes", "str"]
"""What text is in NumPy. Strings that are not marked as text are `bytes` either way."""

_ALLOCATED_BYTES = 1 << 20  # A smaller result costs less to allocate than to recycle.
_MANY_ROWS = 1 << 10  # From so many, a call a column costs less than an index a value.
_MANY_COLUMNS = 8  # So many scalar columns of one dtype are read together, as one table.


class NotTextError(InputError):
    """Strings that were taken for text, in the feature with this `number`, but are not UTF-8."""

    def __init__(self, name: str, number: int) -> None:
        super().__init__(name, number)
        self.name, self.number = name, number

    def __str__(self) -> str:
        return f"The feature {self.name!r} is not UTF-8 text. Read it with text='bytes'."


class Gatherer:
    """Copies out `Columns` whose features are the leaves of `element`.

    Attributes:
        element: The structure of the features.
        features: The features, in order.
        everything: Asks a source with this element for all of them.
        places: What each of the arrays that `tables` returns holds.
        text: What `arrays` and `tables` give text as.
        str_features: The numbers of the features that they give as `str`.
    """

    def __init__(self, element: Any, text: Text = "bytes") -> None:
        self.element, self.text = element, text
        self.features: list[Feature] = nested.leaves(element)
        self.str_features = {n for n, own in enumerate(self.features) if own.text and text == "str"}
        self.everything = {number: number for number in range(len(self.features))}
        alike = collections.defaultdict(list)
        for number, feature in enumerate(self.features):
            if feature.is_plain and feature.parts[0].is_scalar:
                alike[feature.dtype].append(number)
        tables = [tuple(own) for own in alike.values() if len(own) >= _MANY_COLUMNS]
        single = sorted(self.everything.keys() - itertools.chain(*tables))
        self.places: list[Place] = [*single, *tables]
        self._has_tables, self._pack = bool(tables), nested.packer(element)

    def __reduce__(self) -> tuple[Any, ...]:
        return Gatherer, (self.element, self.text)

    def with_text(self, text: Text) -> "Gatherer":
        """Returns the gatherer of these features that gives text as a user's `text=` asks.

        TensorFlow does not tell text from bytes. So if no strings are marked as text, a user who
        asks for `str` means them all.
        """
        if text == self.text:
            return self
        arguments.choice("text", text, ("bytes", "str"))
        return self._with_other_text

    @functools.cached_property
    def _with_other_text(self) -> "Gatherer":
        if self.text == "str":
            return Gatherer(self.element)
        if any(feature.text for feature in self.features):
            return Gatherer(self.element, "str")
        return Gatherer(nested.map_leaves(lambda feature: feature.as_text, self.element), "str")

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The schema of what `batch` returns."""
        return schema(self.element)

    @functools.cached_property
    def numbers(self) -> dict[Any, int]:
        """The number of each feature, by its name in `schema`."""
        return {name: number for number, name in enumerate(self.schema.names)}

    @functools.cached_property
    def as_bytes(self) -> Any:
        """The element with no feature marked as text, which takes any strings."""
        return nested.map_leaves(lambda feature: feature.as_bytes, self.element)

    @property
    def as_given(self) -> Any:
        """The element in which only the features that `arrays` gives as `str` are text."""
        return self.element if self.text == "str" else self.as_bytes

    @functools.cached_property
    def plain_bytes(self) -> int:
        """The size of an example's numbers in a fixed shape."""
        return sum(feature.plain_bytes for feature in self.features)

    @functools.cached_property
    def wide(self) -> dict[int, int]:
        """By number, the size of each feature that is many numbers in a fixed shape."""
        sizes = {number: feature.plain_bytes for number, feature in enumerate(self.features)}
        return {number: size for number, size in sizes.items() if size >= copying.WIDE_BYTES}

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether those numbers are all that an example has."""
        return all(feature.is_plain for feature in self.features)

    @reporting_damage
    def nbytes(self, columns: Columns) -> int:
        """Returns the size of the rows as they are encoded, reading only their offsets."""
        return columns.num_rows * self.plain_bytes + sum(
            piece.block.reader(column).measure(piece.rows)
            for piece in ([] if self.is_plain else columns.pieces)
            for number, column in piece.wanted.items()
            if not self.features[number].is_plain
        )

    def arrays(self, columns: Columns) -> Any:
        """Returns the examples in the element's structure, in their NumPy form (see `values`).

        Every array is writable, and shares no memory with the data or with any other result.
        """
        return self._pack(iter(self.by_feature(self.tables(columns))))

    @reporting_damage
    def tables(self, columns: Columns, places: list[Place] | None = None, /) -> list[np.ndarray]:
        """Does `arrays`, and returns an array for each of `places`, or for some of them."""
        return [
            self._array(columns, place) if isinstance(place, int) else self._table(columns, place)
            for place in (self.places if places is None else places)
        ]

    @reporting_damage
    def deferred_tables(self, columns: Columns) -> list[Any]:
        """Does `tables`, except that the `wide` features are copied only as they are sliced."""
        deferred: dict[Place, copying.ScatteredRows] = {}
        for number in self.wide:
            pieces = [piece for piece in columns.pieces if number in piece.wanted]
            found: Any = [piece.block.values(piece.wanted[number]) for piece in pieces]
            if all(map(copying.ScatteredRows.can_hold, found)):
                deferred[number] = copying.ScatteredRows(found, pieces, columns.num_rows)
        others = iter(self.tables(columns, [own for own in self.places if own not in deferred]))
        return [deferred[own] if own in deferred else next(others) for own in self.places]

    def by_feature(self, tables: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Returns an array for each feature, given one for each of `places`."""
        if not self._has_tables:
            return tables
        found: dict[int, np.ndarray] = {}
        for place, array in zip(self.places, tables, strict=True):
            pairs = zip(place, array, strict=True) if isinstance(place, tuple) else [(place, array)]
            found.update(pairs)
        return [found[number] for number in self.everything]

    def batch(self, columns: Columns) -> pa.RecordBatch:
        """Returns the examples in the store's layout, decoding nothing. It may share memory.

        Raises:
            NotTextError: If a text feature holds other bytes.
        """
        arrays = self._encoded_columns(columns)
        for number, field in enumerate(self.schema):
            if self.features[number].text:
                try:
                    arrays[number] = arrays[number].cast(field.type)
                except pa.ArrowInvalid:
                    raise NotTextError(field.name, number) from None
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    @reporting_damage
    def runs(self, columns: Columns) -> list[decode.Run]:
        """Returns the stored parts of each feature in turn. They may share memory."""
        if len(columns.pieces) == 1 and isinstance(rows := columns.pieces[0].rows, slice):
            block, wanted, _, _ = columns.pieces[0]
            readers = (block.reader(wanted[number]) for number in self.everything)
            return [run for reader in readers for run in reader.runs(rows.start, rows.stop)]
        tables: Any = (
            self._table(columns, place) if isinstance(place, tuple) else None
            for place in self.places
        )
        runs = []
        for number, row in enumerate(self.by_feature([*tables])):
            feature: Feature = self.features[number]
            if feature.is_plain:
                runs.append(decode.Run(self._array(columns, number) if row is None else row))
            else:
                reader = decode.ColumnReader.of_column(feature, self._encoded(columns, number))
                runs += reader.runs(0, columns.num_rows)
        return runs

    def _array(self, columns: Columns, number: int) -> np.ndarray:
        """Returns one feature in its NumPy form."""
        feature: Any = self.features[number]
        count, pieces = columns
        if number in self.str_features:
            return self._decoded(columns, number)
        if len(pieces) != 1:
            pieces = [piece for piece in pieces if number in piece.wanted]
        if len(pieces) == 1:  # By far the most usual, and where small reads spend their time.
            block, wanted, rows, _ = pieces[0]
            if isinstance(rows, slice):
                return block.private_copy(wanted[number], rows)
            values = block.values(wanted[number])
            if values is not None and count * values.strides[0] < _ALLOCATED_BYTES:
                return values.take(rows, 0)
        found = [piece.block.values(piece.wanted[number]) for piece in pieces]
        if not feature.is_fixed or feature.kind == "image" or any(own is None for own in found):
            return self._decoded(Columns(count, pieces), number)
        out = buffers.empty((count, *feature.shape), feature.numpy_dtype)
        for values, piece in zip(found, pieces, strict=True):
            copying.copy(values, piece.rows, out, piece.places)
        return out

    def _decoded(self, columns: Columns, number: int) -> np.ndarray:
        feature, encoded = self.features[number], self._encoded(columns, number)
        is_copy = not any(isinstance(piece.rows, slice) for piece in columns.pieces)
        reader = decode.ColumnReader.of_column(feature, encoded, is_copy)
        try:
            return reader.arrays(0, columns.num_rows, number in self.str_features)
        except UnicodeError:
            raise NotTextError(self.schema.names[number], number) from None

    def _table(self, columns: Columns, numbers: tuple[int, ...]) -> np.ndarray:
        """Returns scalar features of one dtype as `[features, examples]`."""
        out = buffers.empty((len(numbers), columns.num_rows), self.features[numbers[0]].numpy_dtype)
        for block, wanted, rows, places in columns.pieces:
            own: Any = tuple(map(wanted.get, numbers))
            if None not in own and columns.num_rows < _MANY_ROWS:
                out[:, places] = block.take_scalars(own, rows)
                continue
            for row, column in zip(out, own, strict=True):
                if column is not None:
                    copying.copy(block.values(column), rows, row, places)
        return out

    @reporting_damage
    def _encoded_columns(self, columns: Columns) -> list[pa.Array]:
        return [self._encoded(columns, number) for number in self.everything]

    def _encoded(self, columns: Columns, number: int) -> pa.Array:
        """Returns one feature as its column, with any strings as bytes."""
        feature = self.features[number]
        pieces = [piece for piece in columns.pieces if number in piece.wanted]
        if feature.is_plain and not (len(pieces) == 1 and isinstance(pieces[0].rows, slice)):
            return decode.ColumnReader.of_values(feature, self._array(columns, number)).arrow
        if not pieces:
            return pa.array([], feature.as_bytes.arrow_type)
        arrays = [block.reader(wanted[number]).take(rows) for block, wanted, rows, _ in pieces]
        if len(pieces) == 1:
            return arrays[0]
        joined = pa.concat_arrays(arrays)
        if _are_in_order(pieces):
            return joined
        places = np.concatenate([as_indices(piece.places) for piece in pieces])
        return joined.take(arrow.from_indices(inverse(places)))


def _are_in_order(pieces: list[Piece]) -> bool:
    places: list[Any] = [piece.places for piece in pieces]
    return all(isinstance(own, slice) for own in places) and all(
        before.stop == after.start for before, after in itertools.pairwise(places)
    )
