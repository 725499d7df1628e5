"""One round's clients and their batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tff_clientdata.base import arguments, nested
from tff_clientdata.base.lazy import tf
from tff_clientdata.base.spans import within
from tff_clientdata.rounds import describe, padding, workers
from tff_clientdata.rounds.datasets import to_datasets
from tff_clientdata.rounds.loader import Group, Loader
from tff_clientdata.rounds.schedule import Counts


class Cohort:
    """The clients of one round, with their batches. `cohorts` makes them.

    Iterating yields `(client_id, batches)`, in the sampler's order. A batch is NumPy arrays in the
    element's structure, as in `ClientData.arrays`. They are writable copies: changing one in place
    does not change the data, though this cohort's other forms may show it. A cohort stays valid for
    as long as it is kept.

    Attributes:
        round_num: The round.
    """

    def __init__(
        self,
        loader: Loader,
        round_num: int,
        ids: list[Any],
        positions: np.ndarray,
        counts: Counts,
        ready: list[Group],
    ) -> None:
        self.round_num = round_num
        self._loader, self._ids, self._positions = loader, ids, positions
        self._counts, self._ready = counts, ready

    @property
    def client_ids(self) -> list[Any]:
        """The clients, in the sampler's order."""
        return list(self._ids)

    @property
    def num_examples(self) -> np.ndarray:
        """Each client's size, at most `max_examples`, as int64: the weights of FedAvg."""
        return self._counts.usable.copy()

    @property
    def num_steps(self) -> np.ndarray:
        """Each client's number of batches, as int64."""
        return self._loader.schedule.batches(self._counts)[0]

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[tuple[Any, list[Any]]]:
        batches = itertools.chain.from_iterable(map(self._loader.batches, self._groups()))
        return zip(self._ids, batches)  # noqa: B905  `strict` costs as much as a batch.

    def __repr__(self) -> str:
        examples = int(self.num_examples.sum())
        return f"<Cohort: round {self.round_num}, {len(self):,} clients, {examples:,} examples>"

    def stacked(
        self,
        *,
        clients: int | None = None,
        steps: int | None = None,
        bucket: bool = False,
        shapes: Mapping[str, Sequence[int | None]] | None = None,
        fill: Mapping[str, Any] | None = None,
    ) -> tuple[Any, np.ndarray]:
        """Returns the batches as arrays `[clients, steps, batch, ...]`, and which entries are real.

        Padding is zeros, or empty strings. An axis is as long as this cohort needs, unless it
        is fixed or bucketed so that `jit` sees few shapes. Nothing is ever cut off. A feature whose
        shape varies (ragged and sparse ones too) is made dense, padded at the end of each axis.

        Args:
            clients: The length of the first axis.
            steps: The length of the second axis.
            bucket: Whether to round every axis that varies and is not fixed up to a power of two.
            shapes: For features whose shape varies, by name (`"meta/0"` if nested): the shape of
                one example, with `None` for an axis to leave as it is.
            fill: For features whose shape varies, by name: the value to pad with, if not that of
                `cohorts(pad=)` or zero.

        Returns:
            The features, in the batches' structure, and a bool mask `[clients, steps, batch]`.

        Raises:
            InputError: If a fixed length is too small.
        """
        num_steps, sizes = self._loader.schedule.batches(self._counts)
        element, by_feature, _ = self._examples(sizes)
        shapes, fill = shapes or {}, fill or {}
        names = [nested.path_name(path) for path, _ in nested.items(element)]
        padding.check_names("shapes", shapes, names)
        padding.check_names("fill", fill, names)
        fills = self._loader.pad
        shapes = {
            f"{n}_mask": shapes[n][: self._loader.padded_axes[n]] for n in fills if n in shapes
        } | {**shapes}
        lengths = np.zeros(
            (
                padding.extent("clients", len(self), clients, bucket),
                padding.extent("steps", int(num_steps.max(initial=0)), steps, bucket),
            ),
            np.int64,
        )
        lengths[np.arange(len(self)).repeat(num_steps), within(num_steps)] = sizes
        batch = padding.extent("", int(sizes.max(initial=0)), None, bucket)
        mask = np.arange(self._loader.schedule.batch_size or batch) < lengths[..., None]
        stacks, slots, blanks = [], np.flatnonzero(mask), np.flatnonzero(~mask)
        for name, feature, arrays in zip(names, nested.leaves(element), by_feature, strict=True):
            if arrays and feature.is_fixed and name not in shapes and name not in fill:
                stacks.append(padding.stack_fixed(arrays, mask.shape, slots, blanks))
                continue
            examples = [example for array in arrays for example in array]
            fixed, value = shapes.get(name, feature.shape), fill.get(name, fills.get(name))
            stacks.append(
                padding.stack_varying(name, examples, mask, feature, fixed, value, bucket)
            )
        return nested.pack(element, stacks), mask

    def padded(self, buckets: int = 1) -> Iterator[tuple[Any, list[tuple[Any, np.ndarray]]]]:
        """Yields each client's id and its `(batch, mask)` pairs, with short batches filled up.

        Args:
            buckets: How many sizes a batch may have: `batch_size`, its half, its quarter and so
                on. A short batch is padded to the least that fits.
        """
        buckets, size = arguments.integer("buckets", buckets), self._loader.schedule.batch_size
        if size is None:
            raise arguments.refusal("batch_size", "an integer for batches to be padded", size)
        return ((i, [padding.pad_batch(b, size, buckets) for b in own]) for i, own in self)

    def datasets(self) -> list[tf.data.Dataset]:
        """Returns a dataset of each client's batches, in order. This imports TensorFlow.

        A dense feature whose shape varies becomes a `tf.RaggedTensor`, as in `ragged_batch`.
        With `drop_remainder` or `wrap`, the spec has the batch size.
        """
        if not self._ids:
            return []
        schedule = self._loader.schedule
        num_steps, sizes = schedule.batches(self._counts)
        fixed_size = schedule.batch_size if schedule.drop_remainder or schedule.wrap else None
        return to_datasets(self._examples(sizes), num_steps, sizes, fixed_size)

    def split(self, num_workers: int) -> list[Cohort]:
        """Returns cohorts that together have these clients, with their work as even as it goes.

        Each keeps the sampler's order, and a client's batches are the same as in the whole.
        """
        owners = workers.assign(self._counts.total, arguments.integer("num_workers", num_workers))
        ready = [client for group in self._ready for client in group.clients()]
        return [self._part(np.flatnonzero(owners == n), ready) for n in range(num_workers)]

    def _part(self, indices: np.ndarray, ready: list[Group]) -> Cohort:
        return Cohort(
            self._loader,
            self.round_num,
            [self._ids[index] for index in indices],
            self._positions[indices],
            self._counts.of(indices),
            [ready[index] for index in indices if index < len(ready)],
        )

    def _groups(self) -> Iterable[Group]:
        count = 0
        for group in self._ready:
            count += len(group.parts)
        if count == len(self._ids):
            return self._ready
        rest = slice(count, None)
        unread = self._ids[rest], self._positions[rest], self._counts.of(rest)
        return itertools.chain(self._ready, self._loader.load(self.round_num, *unread))

    def _examples(self, batch_sizes: np.ndarray) -> describe.Examples:
        loader = self._loader
        if not loader.steps:
            return describe.as_read(loader, self._groups())
        if len(batch_sizes):
            batches = [batch for _, own in self for batch in own]
            return describe.transformed(loader, batches, batch_sizes.tolist())
        specimen = loader.specimen(self.round_num)
        like = describe.transformed(loader, [specimen], [len(nested.leaves(specimen)[0])])
        return like._replace(chunks=[[] for _ in like.chunks])
