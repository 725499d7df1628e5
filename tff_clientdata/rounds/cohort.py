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
from tff_clientdata.rounds.loader import Clients, Group, Loader


class Cohort:
    """The clients of one round, with their batches. `cohorts` makes them.

    Iterating yields `(client_id, batches)`, in the sampler's order. A batch is NumPy arrays in the
    element's structure, as in `ClientData.arrays`. They are writable copies: changing one in place
    does not change the data, though this cohort's other forms may show it. A cohort stays valid for
    as long as it is kept.

    `batches` is a list. For a client whose batches take over 64 MiB, it is a read-only sequence
    that makes them a few at a time, as they are used.

    Attributes:
        round_num: The round.
    """

    def __init__(self, loader: Loader, clients: Clients, ready: list[Group]) -> None:
        self.round_num, self._ids, _, self._counts, _ = clients
        self._loader, self._clients, self._ready = loader, clients, ready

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

    def __iter__(self) -> Iterator[tuple[Any, Sequence[Any]]]:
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
        width = self._loader.schedule.batch_size
        return self._stacked(clients, steps, width, bucket, shapes, fill)

    def stacked_by_size(
        self,
        *,
        bucket: bool = False,
        shapes: Mapping[str, Sequence[int | None]] | None = None,
        fill: Mapping[str, Any] | None = None,
    ) -> Iterator[tuple[np.ndarray, Any, np.ndarray]]:
        """Stacks clients of like size together, so that at least half of every mask is true.

        The steps in an epoch are rounded up to a power of two, so `jit` sees few lengths. Clients
        that are smaller than a batch get a shorter batch axis, likewise. Each stack is made when it
        is asked for. A client with no batch is in none.

        Args:
            bucket: Whether the number of clients in a stack is a power of two too. A group is then
                cut into several stacks, and not padded. Axes of features are as in `stacked`.
            shapes: As in `stacked`.
            fill: As in `stacked`.

        Yields:
            The indices of some clients in `client_ids`, their features, and their mask.
        """
        groups = [*padding.like_sizes(self._loader.schedule.padded_shapes(self._counts), bucket)]
        parts = self._parts(indices for indices, _ in groups)
        for (indices, (steps, width)), part in zip(groups, parts, strict=True):
            yield indices, *part._stacked(None, steps, width, bucket, shapes, fill)

    def _stacked(
        self,
        clients: int | None,
        steps: int | None,
        width: int | None,
        bucket: bool,
        shapes: Mapping[str, Sequence[int | None]] | None,
        fill: Mapping[str, Any] | None,
    ) -> tuple[Any, np.ndarray]:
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
        mask = (
            np.arange(padding.extent("", int(sizes.max(initial=0)), width, bucket))
            < lengths[..., None]
        )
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
        return [*self._parts(np.flatnonzero(owners == n) for n in range(num_workers))]

    def _parts(self, subsets: Iterable[np.ndarray]) -> Iterator[Cohort]:
        """Yields a cohort for each array of ascending indices."""
        ready = [client for group in self._ready for client in group.clients()]
        for indices in subsets:
            own = [ready[index] for index in indices if index < len(ready)]
            yield Cohort(self._loader, self._clients.of(indices), own)

    def _groups(self) -> Iterable[Group]:
        count = 0
        for group in self._ready:
            count += len(group.parts)
        if count == len(self._ids):
            return self._ready
        unread = self._clients.of(slice(count, None))
        return itertools.chain(self._ready, self._loader.load(unread))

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
