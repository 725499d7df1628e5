"""The step that gives a function one whole client at a time.

Small clients are decoded together and converted together, so each costs little more than its call.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tff_clientdata import store
from tff_clientdata.base import nested, seeds
from tff_clientdata.base.errors import InputError, StoreError
from tff_clientdata.base.spans import cuts, offsets_of
from tff_clientdata.pipelines import inputs, outputs, running, widening, writing
from tff_clientdata.pipelines.inputs import Batch, Unread
from tff_clientdata.pipelines.outputs import Column
from tff_clientdata.pipelines.running import Task
from tff_clientdata.sources import attributes, origins
from tff_clientdata.sources.source import Source
from tff_clientdata.store.transaction import check_free

_OFFERED = ("client_id", "attributes", "rng")
_MAX_CLIENTS, _MIN_TASKS = 1024, 64

Returned = dict[nested.Path, Any]
"""What `outputs.by_path` made of a function's result."""


class _Group:
    """Consecutive clients, whose features are each decoded at once when one of them needs it."""

    def __init__(self, reader: inputs.Reader, positions: np.ndarray) -> None:
        self._reader, self._positions = reader, positions
        self.bounds = offsets_of(reader.source.sizes(positions)).tolist()
        self._decoded: dict[Any, Any] = {}

    def read(self, index: int, name: Any) -> Any:
        """Returns a feature of one of the clients."""
        reader, decoded = self._reader, self._decoded
        if name not in decoded:
            columns = reader.find(name, self._positions, None)
            fits = reader.decoded_bytes(name, columns) <= 4 * reader.budget
            decoded[name] = reader.gatherer(name).arrays(columns) if fits else None
        if (values := decoded[name]) is None:
            return reader.gatherer(name).arrays(reader.find(name, self._positions[[index]], None))
        rows = slice(self.bounds[index], self.bounds[index + 1])
        if type(values) is np.ndarray:
            return values[rows]
        return nested.map_leaves(lambda leaf: leaf[rows], values)


class ClientJob:
    """Calls a function on each client. A task's items are positions."""

    step = "map_clients"

    def __init__(
        self, source: Source, fn: Callable[..., Any], seed: seeds.Seed, memory: int
    ) -> None:
        origins.check_unbatched(origins.steps(source.origin), self.step)
        self.fn, self._extras = fn, inputs.extras_of(fn, self.step, _OFFERED)
        self.seed, self._reader = seeds.check_seed(seed), inputs.Reader(source, memory)
        self.source = self._reader.source

    @property
    def record(self) -> dict[str, Any]:
        """What the origin says of this step."""
        return {"step": self.step, "function": origins.name_of(self.fn), "seed": self.seed}

    def results(self, start: int, stop: int, workers: int | None) -> Any:
        """Returns a context that gives the outputs of the clients in a range of positions."""
        return contextlib.closing(running.results(self, Task(start, stop), " clients", workers))

    def run(self, task: Task) -> tuple[writing.Output, list[Task]]:
        start, stop, is_planned = task
        positions = np.arange(start, stop if is_planned else start + 1)
        output = self._output(positions)
        done = len(output.sizes)
        if is_planned:  # Some are left only if the results were large.
            return output, running.pieces(start + done, stop, done, True)
        weights = self.source.sizes(np.arange(start + 1, stop)) + 1
        fitting = self._reader.budget // self._reader.row_bytes
        budget = max(1, min(fitting, weights.sum() // _MIN_TASKS))
        spans = cuts(np.maximum(weights, budget // _MAX_CLIENTS), budget)
        return output, [Task(start + 1 + first, start + 1 + last, True) for first, last in spans]

    def _output(self, positions: np.ndarray) -> writing.Output:
        """Calls the function on these clients in turn, until its results fill a batch."""
        group = _Group(self._reader, positions)
        # Arrow imports pandas to convert text, which a worker is spared if no id is needed.
        ids = self.source.ids.take(positions) if {"client_id", "rng"} & {*self._extras} else []
        facts = {}
        if "attributes" in self._extras:
            facts = attributes.to_arrays(attributes.taken(self.source.attributes, positions))
        results: list[Returned] = []
        sizes, weight, extras = [], 0, dict.fromkeys(self._extras)
        for index in range(len(positions)):
            size = group.bounds[index + 1] - group.bounds[index]
            if "client_id" in extras:
                extras["client_id"] = ids[index]
            if "attributes" in extras:
                extras["attributes"] = {name: values[index] for name, values in facts.items()}
            if "rng" in extras:
                extras["rng"] = seeds.generator(self.seed, self.step, _as_text(ids[index]))
            try:
                client = Batch(self._reader.unread, functools.partial(group.read, index))
                result = outputs.by_path(self.fn(client, **extras))
                sizes.append(_num_examples(result, size))
            except StoreError:
                raise
            except Exception as error:
                client_id = self.source.ids.at(positions[index])
                where = f"client {client_id!r}{'' if size else ', which has no examples'}"
                raise inputs.failure(self.step, where, error) from error
            for path, values in result.items():
                if type(values) is not Unread:
                    result[path] = values.copy()  # The function may fill the same array anew.
                    weight += outputs.weight(values)
            results.append(result)
            if weight > 2 * self._reader.budget:
                break
        counts = np.array(sizes, np.int64)
        filled = np.flatnonzero(counts).tolist() or [i for i, own in enumerate(results) if own][:1]
        table = self._blaming_table(positions[filled], [results[index] for index in filled])
        return writing.Output(table, positions.item(0), counts)

    def _blaming_table(self, positions: np.ndarray, results: list[Returned]) -> writing.Table:
        """Does `_table`. If that fails, it names the first client whose result does not fit."""
        try:
            return self._table(positions, results)
        except InputError as error:
            cause, low, high = error, 0, len(results)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                self._table(positions[:middle], results[:middle])
                low = middle
            except InputError as error:
                cause, high = error, middle
        where = f"client {self.source.ids.at(positions[low])!r}"
        raise inputs.failure(self.step, where, cause) from None

    def _table(self, positions: np.ndarray, results: list[Returned]) -> writing.Table:
        """Returns the results of some clients, one after another."""
        for result in results:
            widening.check_same_names(results[0], result)
        parts: dict[nested.Path, list[Column]] = {}
        for path in results[0] if results else ():
            start = 0
            for form, run in itertools.groupby((result[path] for result in results), _form):
                alike = list(run)
                own, start = positions[start : start + len(alike)], start + len(alike)
                if type(form) is Unread:
                    for inner, column in outputs.encoded(self._reader, form.name, own).items():
                        parts.setdefault((*path, *inner), []).append(column)
                    continue
                values = [*itertools.chain(*alike)] if form is list else np.concatenate(alike)
                column = outputs.column(nested.path_name(path), values)
                column = outputs.with_meaning(self._reader, path, column, own)
                parts.setdefault(path, []).append(column)
        return {path: widening.concatenate(nested.path_name(path), parts[path]) for path in parts}


def _as_text(client_id: Any) -> str:
    return client_id.decode() if isinstance(client_id, bytes) else str(client_id)


def _form(values: Any) -> Any:
    """Returns what two clients' values must share to be joined before they are converted."""
    if type(values) is np.ndarray:
        return values.dtype if values.dtype.kind not in "SU" else values.dtype.kind, values.shape[
            1:
        ]
    return values if type(values) is Unread else list


def _num_examples(result: Returned, size: int) -> int:
    """Returns the length that the features of a result share. Unread ones have the old `size`."""
    counts = [size if type(v) is Unread else outputs.num_rows(p, v) for p, v in result.items()]
    if counts and counts.count(counts[0]) < len(counts):
        listed = dict(zip(map(nested.path_name, result), counts, strict=True))
        raise InputError(f"Each feature needs one entry for each example, but they have {listed}.")
    return counts[0] if counts else 0


def map_clients(
    source: Source,
    fn: Callable[..., Any],
    seed: seeds.Seed,
    target: store.Target,
    workers: int | None,
) -> Source:
    """Does `ClientData.map_clients`."""
    check_free(target)
    job = ClientJob(source, fn, seed, target.memory)
    with job.results(0, len(source), workers) as results:
        target = writing.target_after(job.source, job.record, target)
        return writing.write(job.step, job.source, results, target)
