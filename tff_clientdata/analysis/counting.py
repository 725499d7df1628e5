"""Counting labels client by client, in bulk and in bounded memory."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tff_clientdata import store
from tff_clientdata.analysis import features
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import cuts
from tff_clientdata.sources import bulk, origins, stored
from tff_clientdata.sources.source import Source, source_of
from tff_clientdata.store.flat import flatten

if TYPE_CHECKING:
    from tff_clientdata import ClientData


_MAX_CLASSES, _MAX_CELLS = 1 << 10, 1 << 25
_CHUNK_ROWS = 1 << 16  # So many labels are counted within the processor's cache.
_gatherer = functools.cache(store.Gatherer)


class LabelCells(NamedTuple):
    """The non-zero counts of some whole clients, sorted by client. Both are given by position."""

    clients: np.ndarray
    labels: np.ndarray
    counts: np.ndarray


class LabelCounter:
    """One feature's values. Making it reads them once, and `cells` again if they are many.

    Attributes:
        name: The feature's path.
        source: What is read: the feature, frozen in a temporary store if reads could differ.
        has_several: Whether an example has a list of labels, or a vector of 0 and 1.
        labels: The distinct values, sorted. Those of such a vector are the places of its ones.
        totals: The number of examples with each.
    """

    def __init__(self, data: ClientData, label: str | int) -> None:
        self.name = features.find(data, label, "label")
        feature = features.by_name(data)[self.name]
        self._feature = feature
        is_dense = feature.kind in ("dense", "ragged") and not feature.ragged_rank
        if not is_dense or feature.shape is None or feature.shape[1:] or "complex" in feature.dtype:
            raise self._refusal()
        self.has_several = feature.shape not in ((), (1,))
        steps = origins.steps(source_of(data).origin)
        if self.has_several:  # A batch of 0 and 1 would pass for one multi-hot example.
            origins.check_unbatched(steps, "Counting labels")
        self.source = stored.static(features.only(data, [self.name]))
        self._width = self._multi_hot_width() if self.has_several else None
        if self._width and not feature.class_names and self._is_packed(steps):
            self._width = None
        if self.has_several and not self._width and "float" in feature.dtype:
            raise self._refusal()
        self._scalar = store.Feature("int64" if self._width else feature.dtype)
        found = [(np.empty(0, self._scalar.numpy_dtype), np.empty(0, np.int64))]
        waiting = 0
        self._only: list[
            tuple[np.ndarray, ...]
        ] = []  # A lone batch is kept, to spare a second read.
        for number, (owners, values, codes) in enumerate(self._encoded()):
            self._only = [] if number else [(owners, values, codes)]
            found.append((values, np.bincount(codes)))
            waiting += len(values)
            if waiting > max(len(found[0][0]), 4096):  # Merging at each doubling stays n log n.
                found, waiting = [_merged(found)], 0
        self.labels, self.totals = _merged(found)

    def _refusal(self) -> InputError:
        return InputError(
            "label must be a real number or text for each example, a list of classes, or a vector "
            f"of 0 and 1, but {self.name!r} is {self._feature}. Count labels before batching, and "
            "use the argmax of probabilities."
        )

    def _multi_hot_width(self) -> int | None:
        """Returns the length of the examples, if they are all equally long and hold 0 and 1."""
        if self._feature.dtype == "string":
            return None
        widths, has_one = set(), False
        for _, batch in bulk.batches(self.source, "Counting"):
            values, counts = flatten(self._feature, batch.column(0))["values"]
            flags = values.to_numpy(zero_copy_only=False)
            widths |= {int(n) * self._feature.parts[0].width for n in (counts.min(), counts.max())}
            has_one |= bool(flags.any())
            if len(widths) > 1 or ((flags != 0) & (flags != 1)).any():
                return None
        width = max(widths, default=0)
        # Class names of another number than the columns name the values, which are then classes.
        is_named = len(self._feature.class_names) in (0, width)
        could_be_flags = has_one or "float" not in self._feature.dtype
        return width if width > 1 and is_named and could_be_flags else None

    def _is_packed(self, steps: list[dict[str, Any]]) -> bool:
        """Tells whether a vector of 0 and 1 is the labels of consecutive rows, not multi-hot."""
        is_changed = False
        for step in reversed([*origins.all_steps(steps)]):
            if step["step"] in ("pack", "windows") or step.get("packed"):
                if not is_changed:
                    return True
                raise InputError(
                    f"{self.name!r} holds 0 and 1, and a function ran after rows were packed, so "
                    "it may be the labels of those rows or a multi-hot vector. Count labels "
                    "before the rows are packed, or give the feature as lists of classes."
                )
            is_changed |= "function" in step
        return False

    def _labels(self, owners: np.ndarray, column: pa.Array) -> tuple[np.ndarray, pa.Array]:
        """Returns every label of some examples, and the client of each."""
        if not self.has_several:
            return owners, column.flatten() if pa.types.is_fixed_size_list(column.type) else column
        if self._width:
            flags = flatten(self._feature, column)["values"].values.to_numpy(zero_copy_only=False)
            rows, labels = np.divmod(np.flatnonzero(flags), self._width)
            return owners[rows], pa.array(labels)
        return owners.repeat(pc.list_value_length(column).to_numpy()), column.flatten()

    def _encoded(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yields each label's client, a batch's distinct labels, and each one's place in them."""
        for clients, batch in bulk.batches(self.source, "Counting"):
            owners, column = self._labels(clients, batch.column(0))
            if not len(owners):
                continue
            hashable = column.view(pa.uint16()) if column.type == pa.float16() else column
            encoded = hashable.dictionary_encode()
            distinct = pa.record_batch({"values": encoded.dictionary.view(column.type)})
            values, codes = store.to_arrays(self._scalar, distinct), encoded.indices.to_numpy()
            if (missing := self._feature.is_missing(values)).any():
                client_id = self.source.ids.at(int(owners[missing[codes].argmax()]))
                raise InputError(
                    f"The label {self.name!r} is missing (NaN, or the category -1) in client "
                    f"{client_id!r}. Fill in or remove such examples first."
                )
            yield owners, values, codes

    @property
    def sizes(self) -> np.ndarray:
        """Each client's number of examples, in the read that was counted."""
        return self.source.sizes(self.source.all_positions())

    def cells(self) -> Iterator[LabelCells]:
        """Yields the counts of every client that has labels."""
        width = len(self.labels)
        last = (np.empty(0, np.int64),) * 2  # Held back: the next batch may add to the last client.
        for owners, values, codes in self._only or self._encoded():
            rows = owners * width + self.labels.searchsorted(values)[codes]
            keys, counts = _merged([last, _counted(rows)])
            whole = keys.searchsorted(owners[-1] * width)
            if whole:
                yield LabelCells(*np.divmod(keys[:whole], width), counts[:whole])
            last = keys[whole:], counts[whole:]
        if len(last[0]):
            yield LabelCells(*np.divmod(last[0], width), last[1])

    def table(self, columns: np.ndarray, width: int) -> np.ndarray:
        """Returns `[clients, width]` counts, with each label added to its entry of `columns`."""
        counts = np.zeros((len(self.source), width), np.int64)
        for cells in self.cells():
            np.add.at(
                counts.reshape(-1), cells.clients * width + columns[cells.labels], cells.counts
            )
        return counts


def small_integers(source: Source, label: str | int) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns the labels and each client's counts, quickly, if the labels are small integers.

    For any other label, or data that must be read to be sized, it returns `None`.
    """
    gatherer = source.gatherer
    number = gatherer.numbers.get(label) if source.has_index else None
    if number is None or not (feature := gatherer.features[number]).is_plain:
        return None
    if feature.shape != () or "int" not in feature.dtype:
        return None
    positions, tables = source.all_positions(), []
    sizes, only_label = source.sizes(positions), _gatherer(feature)
    is_small = sizes.sum() <= _CHUNK_ROWS
    for first, last in [(0, len(sizes))] if is_small else cuts(sizes, _CHUNK_ROWS):
        ((labels, _),) = only_label.runs(source.take(positions[first:last], None, {0: number}))
        if not len(labels):
            tables.append(np.zeros((last - first, 0), np.int64))
            continue
        # A negative label is huge as an unsigned one.
        width = int(labels.view(f"u{labels.itemsize}").max()) + 1
        if width > min(_MAX_CLASSES, 1 << 8 * labels.itemsize - 1, _MAX_CELLS // len(sizes)):
            return None
        cells = np.arange(0, (last - first) * width, width).repeat(sizes[first:last])
        cells += labels.astype(np.int64, copy=False)
        tables.append(np.bincount(cells, minlength=(last - first) * width).reshape(-1, width))
    table = tables[0]
    if len(tables) > 1:
        width = max(own.shape[1] for own in tables)
        table = np.concatenate([np.pad(own, ((0, 0), (0, width - own.shape[1]))) for own in tables])
    (found,) = np.einsum("ij->j", table).nonzero()
    return found.astype(feature.dtype), table if len(found) == table.shape[1] else table[:, found]


def _counted(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct keys, sorted, and their counts: without a sort if they lie close."""
    least = keys.min()
    if keys.max() - least > 4 * len(keys):
        return np.unique(keys, return_counts=True)
    counts = np.bincount(keys - least)
    found = np.flatnonzero(counts)
    return found + least, counts[found]


def _merged(parts: Sequence[tuple[np.ndarray, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct keys of several (keys, counts), sorted, and the total of each."""
    keys, counts = map(np.concatenate, zip(*parts, strict=True))
    distinct, places = np.unique(keys, return_inverse=True)
    totals = np.zeros(len(distinct), np.int64)
    np.add.at(totals, places, counts)
    return distinct, totals
