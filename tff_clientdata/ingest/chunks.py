"""Writing a source that comes client by client, and whose element only its data can tell."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import limits, nested
from tff_clientdata.base.errors import InputError
from tff_clientdata.ingest.columns import Column, Form
from tff_clientdata.store.feature import schema

Forms = dict[nested.Path, Form]
_OVERHEAD = 256  # Bytes that an array costs beside its values.


class Chunk(NamedTuple):
    """The examples of consecutive clients.

    Attributes:
        where: What an error calls them.
        ids: The clients that start here, or `None` to number them.
        sizes: How many of the examples each client has.
        columns: The examples, by each feature's path. It may be empty if there is no example.
        continued: Whether the first size is of more examples of the client before.
    """

    where: str
    ids: Sequence[str] | None
    sizes: Any
    columns: Mapping[nested.Path, Column]
    continued: bool = False


class Piece(NamedTuple):
    """One client's arrays by path or, if `continued`, more of them."""

    file: str
    client_id: str
    arrays: Mapping[nested.Path, np.ndarray]
    continued: bool = False


def chunk_bytes(target: store.Target) -> int:
    """Returns how much of a source to hold at a time."""
    return min(8 << 20, target.memory // 16)


def where(file: str, client_id: str) -> str:
    """Returns what an error calls a client."""
    return f"client {client_id!r} of {file}"


def num_examples(lengths: Mapping[nested.Path, int | None], file: str, client_id: str) -> int:
    """Returns the length that all of a client's features share. `None` marks a single value."""
    found = set(lengths.values())
    if len(found) > 1 or None in found:
        listed = {nested.path_name(p): "no list" if n is None else n for p, n in lengths.items()}
        raise InputError(
            f"Each feature needs one entry per example, but {where(file, client_id)} has {listed}."
        )
    return next(iter(found), 0) or 0


def gather(pieces: Iterable[Piece], budget: int) -> Generator[Chunk, None, None]:
    """Joins neighbours that have the same dtypes and shapes into chunks of about `budget` bytes."""
    held: list[Piece] = []
    sizes: list[int] = []
    layout, size = None, 0
    for piece in pieces:
        arrays = piece.arrays
        lengths = {path: len(a) if a.ndim else None for path, a in arrays.items()}
        count = num_examples(lengths, piece.file, piece.client_id)
        own = {p: (a.dtype.kind in "OSU" or a.dtype, a.shape[1:]) for p, a in arrays.items()}
        if held and (own != layout or size > budget or piece.continued):
            yield _joined(held, sizes)
            held, sizes, size = [], [], 0
        held.append(piece)
        sizes.append(count)
        layout, size = own, size + sum(map(_weight, arrays.values()))
    if held:
        yield _joined(held, sizes)


def _weight(array: np.ndarray) -> int:
    return _OVERHEAD + array.nbytes + (sum(map(len, array.flat)) if array.dtype.hasobject else 0)


def _joined(held: list[Piece], sizes: list[int]) -> Chunk:
    first, columns = held[0], {}
    for path, array in first.arrays.items():
        dtype = object if array.dtype.kind in "SU" else None  # One long string would widen all.
        joined = np.concatenate([piece.arrays[path] for piece in held], dtype=dtype)
        if joined.dtype.hasobject and joined.size and isinstance(joined.flat[0], np.ndarray):
            rows = joined.reshape(-1)
            lengths = (*joined.shape[1:], np.fromiter(map(len, rows), np.int64))
            columns[path] = Column(len(joined), np.concatenate(list(rows)), lengths)
        else:
            columns[path] = Column.of(joined)
    ids = [piece.client_id for piece in held if not piece.continued]
    return Chunk(where(first.file, first.client_id), ids, sizes, columns, first.continued)


class _Survey:
    """The forms that hold every chunk seen."""

    def __init__(self) -> None:
        self.forms: Forms = {}
        self.where = ""  # Of the first example.

    def add(self, chunk: Chunk) -> None:
        forms = {path: chunk.columns[path].form for path in sorted(chunk.columns)}
        if not any(chunk.sizes):  # An empty array's dtype and shape are often arbitrary.
            self.forms = self.forms or forms
            return
        if not self.where:
            self.forms, self.where = forms, chunk.where
        if forms.keys() != self.forms.keys():
            raise InputError(
                f"All clients need the same features, but {chunk.where} has "
                f"{list(map(nested.path_name, forms))} and {self.where} has "
                f"{list(map(nested.path_name, self.forms))}."
            )
        joined = {}
        for path, form in forms.items():
            if (both := self.forms[path].joined(form)) is None:
                raise InputError(
                    f"The feature {nested.path_name(path)!r} is {form} in {chunk.where}, but "
                    f"{self.forms[path]} in {self.where}. Give it one kind of value and one rank."
                )
            joined[path] = both
        self.forms = joined

    def element(self, ragged: bool) -> Any:
        if not self.forms:
            raise InputError("The source has no examples.")
        element: Any = collections.OrderedDict()
        for path, form in self.forms.items():
            if len(path) > limits.MAX_NESTING:
                raise InputError(
                    f"Features may be nested at most {limits.MAX_NESTING} levels deep."
                )
            node = element
            for key in path[:-1]:
                node = node.setdefault(key, collections.OrderedDict())
            try:
                node[path[-1]] = form.feature(ragged)
            except InputError as error:
                raise InputError(f"The feature {nested.path_name(path)!r}: {error}") from None
        return element


class _Outgrown(Exception):
    """A chunk needs a wider dtype or shape than the store being written has."""


def write_inferred(
    read: Callable[[], Generator[Chunk, None, None]], target: store.Target, ragged: bool = False
) -> store.Store:
    """Writes a store with the narrowest element that holds all the chunks that `read` yields.

    The source is read once if its first examples have that element, and otherwise twice.
    Features are sorted by name. `ragged` is as in `Form.feature`.
    """
    survey = _Survey()

    def fitting(chunks: Iterable[Chunk], forms: Forms) -> Iterator[Chunk]:
        for chunk in chunks:
            survey.add(chunk)
            if survey.forms != forms:
                raise _Outgrown
            yield chunk

    with contextlib.closing(read()) as chunks:
        head = []
        for chunk in chunks:
            head.append(chunk)
            survey.add(chunk)
            if survey.where:
                break
        with contextlib.suppress(_Outgrown):
            rest = fitting(chunks, survey.forms)
            return write(survey.element(ragged), itertools.chain(head, rest), target)
        for chunk in chunks:
            survey.add(chunk)
    with contextlib.closing(read()) as chunks:
        return write(survey.element(ragged), chunks, target)


def write(element: Any, chunks: Iterable[Chunk], target: store.Target) -> store.Store:
    """Writes chunks that fit `element` as a store, whose clients are sorted as text."""
    layout, ids, count = schema(element), [], 0
    with store.Writer(element, target) as writer:
        for chunk in chunks:
            writer.append(_batch(element, layout, chunk), chunk.sizes, chunk.continued)
            count += len(chunk.sizes) - chunk.continued
            if chunk.ids:
                ids.append(pa.array(chunk.ids, pa.large_string()))
        if ids or not count:
            return writer.commit(pa.chunked_array(ids, pa.large_string()), sort=True)
        return writer.commit(np.char.zfill(np.arange(count).astype(str), len(str(count - 1))))


def _batch(element: Any, layout: pa.Schema, chunk: Chunk) -> pa.RecordBatch:
    if not any(chunk.sizes):
        return pa.RecordBatch.from_pylist([], layout)
    columns = []
    for path, feature in nested.items(element):
        try:
            columns.append(chunk.columns[path].stored(feature))
        except InputError as error:
            name = nested.path_name(path)
            raise InputError(f"The feature {name!r}, from {chunk.where} on: {error}") from None
    return pa.RecordBatch.from_arrays(columns, schema=layout)
