"""The steps that go row for row, on batches that span clients: adding features, and filtering."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import nested
from tff_clientdata.base.errors import InputError, StoreError
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.pipelines import inputs, outputs, running, sending, writing
from tff_clientdata.pipelines.inputs import Batch, Unread
from tff_clientdata.pipelines.running import Task
from tff_clientdata.sources import attributes, origins, stored
from tff_clientdata.sources.combined import Zip
from tff_clientdata.sources.ids import hash_arrays
from tff_clientdata.sources.selection import RowMap, Selection
from tff_clientdata.sources.source import Source, Span, span_of
from tff_clientdata.store.decode import ColumnReader
from tff_clientdata.store.transaction import check_free

_FIRST_ROWS, _MAX_ROWS = 256, 1 << 16
_CHECKED_ROWS = 4096  # Batches that begin within so many rows are checked, and the last.
_WATCHED_BYTES = 1 << 20  # A function that holds more, such as a model, is not called again.
_OFFERED = ("client_id", "attributes")


class _RowJob:
    """Calls a function on batches, whose bounds depend on the data and never on the workers.

    The first batch is small. It shows which features the function reads and how much it returns,
    and so how many rows the others may have.
    """

    step: str

    def __init__(self, source: Source, fn: Callable[..., Any], memory: int) -> None:
        self.fn, self._extras = fn, inputs.extras_of(fn, self.step, _OFFERED)
        self._reader = inputs.Reader(source, memory)
        self.source = self._reader.source
        self._offsets = offsets_of(self.source.sizes(self.source.all_positions()))

    def results(self, workers: int | None) -> Any:
        """Returns a context that gives the result of each batch in turn."""
        whole = Task(0, self._offsets.item(-1))
        return contextlib.closing(running.results(self, whole, " examples", workers))

    def result_of(self, returned: Any, span: Span) -> Any:
        """Checks what the function returned for some rows, and makes a result of it."""
        raise NotImplementedError

    def numbers_of(self, result: Any, span: Span) -> dict[Any, np.ndarray]:
        """Returns the parts of a result that are numbers in a fixed shape, a row an example."""
        raise NotImplementedError

    def run(self, task: Task) -> tuple[Any, list[Task]]:
        start, stop, used = task
        if used is None:
            stop = min(stop, _FIRST_ROWS, max(1, self._reader.budget // self._reader.row_bytes))
        span = span_of(self._offsets, start, stop)
        found = {name: self._find(name, span) for name in used or ()}
        if stop - start > 1 and self._decoded_bytes(found) > 4 * self._reader.budget:
            return None, running.pieces(start, stop, (stop - start + 1) // 2, used)
        has_changed = None
        if stop - start > 3 and (start < _CHECKED_ROWS or stop == self._offsets[-1]):
            with contextlib.suppress(Exception):
                has_changed = sending.watch(self.fn, _WATCHED_BYTES)
        try:
            result = self._call(span, found)
        except StoreError:
            raise
        except Exception as error:
            raise self._blamed(start, stop, error) from error
        if has_changed and self._mixes_rows(result, start, stop, has_changed):
            raise InputError(
                f"The function of {self.step} gives a row another result when other rows are "
                "beside it, as a batch's mean or a running sum does. A batch is an arbitrary run "
                "of rows, so that would be wrong. Compute statistics beforehand, as with "
                "cd.stats.features, or use map_clients to work within each client."
            )
        if used is not None:
            return result, []
        fitting = self._reader.budget * stop // (self._decoded_bytes(found) + result.nbytes + 1)
        shared = max(_FIRST_ROWS, min(task.stop // 16, 32 * math.isqrt(task.stop)))
        size = max(1, min(fitting, shared, _MAX_ROWS))
        # Whole clients are read faster, so a batch ends with one if it then stays half as large.
        wanted = np.arange(stop + size, task.stop, size)
        ends = self._offsets[self._offsets.searchsorted(wanted, "right") - 1]
        bounds = [stop, *np.where(2 * (wanted - ends) < size, ends, wanted).tolist(), task.stop]
        return result, [
            Task(*own, [*found]) for own in itertools.pairwise(bounds) if own[0] < own[1]
        ]

    def _mixes_rows(
        self, result: Any, start: int, stop: int, has_changed: Callable[[], bool]
    ) -> bool:
        """Tells whether the last rows of a batch give other numbers on their own.

        A function that counts, collects or draws is not called again, which would disturb it.
        """

        def numbers(first: int) -> dict[Any, np.ndarray]:
            span = span_of(self._offsets, first, stop)
            return self.numbers_of(self._call(span, {}), span)

        def differ(whole: dict[Any, np.ndarray], part: dict[Any, np.ndarray]) -> bool:
            return any(_differ(whole[key], part[key]) for key in whole.keys() & part.keys())

        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            whole = self.numbers_of(result, span_of(self._offsets, start, stop))
            first = max((start + stop) // 2, stop - _FIRST_ROWS)
            if whole and not has_changed() and differ(whole, numbers(first)):
                return not differ(whole, numbers(start))  # Or else it has randomness of its own.
        return False

    def _find(self, name: Any, span: Span) -> store.Columns:
        first, last = span.positions[[0, -1]]
        is_whole = len(span.rows.indices) == self._offsets[last + 1] - self._offsets[first]
        return self._reader.find(name, span.positions, None if is_whole else span.rows)

    def _decoded_bytes(self, found: dict[Any, store.Columns]) -> int:
        return sum(self._reader.decoded_bytes(name, columns) for name, columns in found.items())

    def _call(self, span: Span, found: dict[Any, store.Columns]) -> Any:
        """Returns the result for some rows, and adds the features that were read to `found`."""

        def read(name: Any) -> Any:
            if name not in found:
                found[name] = self._find(name, span)
            return self._reader.gatherer(name).arrays(found[name])

        def attribute(name: str) -> np.ndarray:
            own = attributes.to_array(self.source.attributes[name].take(span.positions))
            return own.repeat(span.sizes, 0)

        extras: dict[str, Any] = {}
        if "client_id" in self._extras:
            ids = self.source.ids
            own = np.array(ids.take(span.positions), None if ids.kind is int else object)
            extras["client_id"] = span.rows.spread(own)
        if "attributes" in self._extras:
            extras["attributes"] = Batch(inputs.unread(self.source.attributes), attribute)
        return self.result_of(self.fn(Batch(self._reader.unread, read), **extras), span)

    def _blamed(self, start: int, stop: int, error: Exception) -> InputError:
        """Halves a batch that failed, to find a client on whose rows it fails in the same way."""
        while True:
            span = span_of(self._offsets, start, stop)
            clients = span.positions[np.flatnonzero(span.sizes)]
            if len(clients) < 2:
                break
            middle = self._offsets.item(clients[len(clients) // 2])
            for half in (start, middle), (middle, stop):
                try:
                    self._call(span_of(self._offsets, *half), {})
                except Exception as again:
                    if type(again) is type(error):
                        (start, stop), error = half, again
                        break
            else:
                break
        ids = self.source.ids
        where = f"client {ids.at(clients[0])!r}" if len(clients) else "a batch without examples"
        if len(clients) > 1:
            where = f"the batch from {where} to client {ids.at(clients[-1])!r}"
        return inputs.failure(self.step, where, error)


def _differ(whole: np.ndarray, last: np.ndarray) -> bool:
    """Tells whether the last rows of a result differ by more than rounding in another order."""
    whole = whole[-len(last) :]
    if whole.shape != last.shape:  # Such as sequences that are padded to the longest.
        return False
    if whole.dtype.kind in "biu" and last.dtype.kind in "biu":
        return not np.array_equal(whole, last)
    scale = np.abs(whole[np.isfinite(whole)]).max(initial=0)
    share = 1e-2 if whole.dtype.itemsize < 4 else 1e-4
    return not np.allclose(whole, last, 0, share * scale, equal_nan=True)


def _check_rows(name: str, count: int, span: Span) -> None:
    if count != len(span.rows.indices):
        raise InputError(
            f"The function returned {count:,} rows of {name} for {len(span.rows.indices):,} "
            "examples, and must return one for each. To change their number, use map_clients."
        )


class _FeaturesJob(_RowJob):
    step = "with_features"

    def result_of(self, returned: Any, span: Span) -> writing.Output:
        table = {}
        for path, values in outputs.by_path(returned).items():
            if type(values) is not Unread:
                name = nested.path_name(path)
                _check_rows(repr(name), outputs.num_rows(path, values), span)
                # The function may fill the same array anew while this one waits to be written.
                column = outputs.column(name, values.copy())
                table[path] = outputs.with_meaning(
                    self._reader, path, column, span.positions, span.rows
                )
            elif len(path) > 1:  # The whole batch, returned under one name.
                return self.result_of(_all_read(returned), span)
        return writing.Output(table, span.positions.item(0), span.sizes, span.continued)

    def numbers_of(self, result: writing.Output, span: Span) -> dict[Any, np.ndarray]:
        return {
            path: ColumnReader.of_column(feature, array).arrays(0, len(array))
            for path, (feature, array, _) in result.table.items()
            if feature.is_plain
        }


def _all_read(result: Any) -> Any:
    return {k: _all_read(v) for k, v in result.items()} if isinstance(result, dict) else result


class _Extended(Zip):
    """A source, and stores of features that were added to it. Its facts are those of `like`."""

    def __init__(self, parts: tuple[Source, ...], like: Source) -> None:
        self._facts = like.origin, like.attributes
        super().__init__(parts)

    @property
    def origin(self) -> origins.Origin:
        return self._facts[0]

    @property
    def attributes(self) -> store.Attributes:
        return self._facts[1]


def extended(source: Source, added: Source, step: dict[str, Any] | None) -> Source:
    """Returns a source with more features. Steps in a row share one flat `Zip`."""
    parts = [source]
    paths = {name: [0, *keys] for name, keys in inputs.paths_by_name(source.features).items()}
    if isinstance(source, Selection) and isinstance(source.parent, _Extended):
        own = inputs.by_name(source.paths)
        is_whole = source.positions is None and source.rows is None
        if is_whole and own.keys() == paths.keys() and {*map(type, own.values())} == {list}:
            parts, paths = list(source.parent.parts), own
    paths |= {name: [len(parts), name] for name in added.features}
    parts.append(added)
    # A store whose features have all been replaced is let go.
    used = sorted({0, *(path[0] for path in paths.values())})
    element: Any = {name: [used.index(path[0]), *path[1:]] for name, path in paths.items()}
    old = source.features
    if isinstance(old, dict):
        element = nested.rebuild(type(old).fromkeys(element), element.values())
    elif isinstance(old, tuple) and len(element) == len(old):  # It stays one unless it gains names.
        element = nested.rebuild(old, element.values())
    return Selection(_Extended(tuple(parts[n] for n in used), source), step, paths=element)


def with_features(
    source: Source,
    fn: Callable[..., Any],
    target: store.Target,
    workers: int | None,
    step: dict[str, Any] | None = None,
) -> Source:
    """Does `ClientData.with_features`. The origin records `step`, or else the function's name."""
    check_free(target)
    job = _FeaturesJob(source, fn, target.memory)
    with job.results(workers) as results:
        added = writing.write(
            job.step, job.source, results, store.Target(None, False, target.memory)
        )
    names = list(added.features)
    step = step or {"step": job.step, "function": origins.name_of(fn), "features": names}
    return _kept(extended(job.source, added, step), target)


class _Kept(NamedTuple):
    """The rows of a span that pass a filter: how many of each client's, and which."""

    first: int
    sizes: np.ndarray
    indices: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.indices.nbytes


class _FilterJob(_RowJob):
    step = "filter_examples"

    def result_of(self, returned: Any, span: Span) -> _Kept:
        keep = np.asarray(outputs.plain(returned))
        if keep.dtype.hasobject:
            keep = np.array(keep.tolist())
        if keep.ndim != 1 or (keep.dtype != bool and len(keep)):
            shown = f"{keep.dtype} of shape {keep.shape}" if keep.ndim else type(returned).__name__
            raise InputError(
                f"The function must return a boolean for each example, not {shown}. Compare the "
                "values, as in batch['x'] > 0."
            )
        _check_rows("booleans", len(keep), span)
        places = keep.nonzero()[0]
        sizes = np.diff(places.searchsorted(offsets_of(span.sizes)))
        indices = RowMap.of(sizes, span.rows.indices.take(places)).indices
        return _Kept(span.positions.item(0), sizes, indices)

    def numbers_of(self, result: _Kept, span: Span) -> dict[Any, np.ndarray]:
        keep = np.zeros(len(span.rows.indices), bool)
        starts = offsets_of(span.sizes)[:-1].repeat(result.sizes)
        keep[starts + result.indices - span.rows.indices.take(starts)] = True
        return {"keep": keep}


def filter_examples(
    source: Source, fn: Callable[..., Any], target: store.Target, workers: int | None
) -> Source:
    """Does `ClientData.filter_examples`."""
    check_free(target)
    job = _FilterJob(source, fn, target.memory)
    sizes, indices = np.zeros(len(source), np.int64), []
    with job.results(workers) as results:
        for kept in results:
            sizes[kept.first : kept.first + len(kept.sizes)] += kept.sizes
            indices.append(kept.indices)
    rows = RowMap.of(sizes, np.concatenate(indices))
    # Every lambda has the same name, so only the hash lets `zip` tell two filters apart.
    digest = f"{hash_arrays(rows.sizes, rows.indices):x}"
    step = {"step": job.step, "function": origins.name_of(fn), "rows_hash": digest}
    return _kept(Selection(job.source, step, rows=rows), target)


def _kept(view: Source, target: store.Target) -> Source:
    return view if target.path is None else stored.StoreSource(stored.write(view, target))
