"""Which of a client's examples go in which batch, worked out for many clients at once."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from tff_clientdata.base import arguments, seeds
from tff_clientdata.base.errors import InputError
from tff_clientdata.base.spans import offsets_of, ranges, within
from tff_clientdata.rounds import orders

_MAX_COUNT = 1 << 30  # Of epochs, steps, or examples in a batch, so that products fit in int64.


class Counts(NamedTuple):
    """For each client: examples that it has, may use, and visits in an epoch and in all."""

    sizes: np.ndarray
    usable: np.ndarray
    per_epoch: np.ndarray
    total: np.ndarray

    def of(self, clients: slice | np.ndarray) -> "Counts":
        """Returns the counts of some of the clients."""
        return Counts(*[values[clients] for values in self])


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The batching arguments of `cohorts`, which describes them."""

    batch_size: int | None
    epochs: int | None
    max_steps: int | None
    max_examples: int | None
    drop_remainder: bool
    shuffle: bool
    wrap: bool

    def __post_init__(self) -> None:
        for name in ("batch_size", "epochs", "max_steps", "max_examples"):
            if (value := getattr(self, name)) is not None:
                limit = 2**62 if name == "max_examples" else _MAX_COUNT
                object.__setattr__(self, name, arguments.integer(name, value, maximum=limit))
        for name in ("drop_remainder", "shuffle", "wrap"):
            arguments.flag(name, getattr(self, name))
        if self.epochs is None and self.max_steps is None:
            raise InputError("epochs=None repeats without end: pass max_steps too.")

    def counts(self, sizes: np.ndarray) -> Counts:
        """Returns how much clients of these sizes do in a round."""
        usable = sizes if self.max_examples is None else np.minimum(sizes, self.max_examples)
        batch = self.batch_size or np.maximum(usable, 1)
        per_epoch = usable - usable % batch if self.drop_remainder and not self.wrap else usable
        if self.max_steps is None and not self.wrap:
            total = per_epoch if self.epochs == 1 else per_epoch * (self.epochs or 0)
            return Counts(sizes, usable, per_epoch, total)
        epoch_steps = -(-per_epoch // batch)
        if self.epochs is None:
            steps = (per_epoch > 0) * np.int64(self.max_steps or 0)
        elif self.wrap:
            steps = (usable * self.epochs + (0 if self.drop_remainder else batch - 1)) // batch
        else:
            steps = epoch_steps * self.epochs
        steps = steps if self.max_steps is None else np.minimum(steps, self.max_steps)
        epochs, rest = np.divmod(steps, np.maximum(epoch_steps, 1))
        total = steps * batch if self.wrap else epochs * per_epoch + rest * batch
        return Counts(sizes, usable, per_epoch, total)

    def bounds(self, counts: Counts) -> list[list[int]]:
        """Returns where each client's batches start, and its last ends, among all visits."""
        batch, stop = self.batch_size, 0
        bounds = []
        for total, per_epoch in zip(counts.total.tolist(), counts.per_epoch.tolist()):  # noqa: B905
            start, stop, step = stop, stop + total, batch or per_epoch or 1
            if total <= per_epoch or self.wrap:
                bounds.append([*range(start, stop, step), stop])
                continue
            epochs = itertools.pairwise([*range(start, stop, per_epoch), stop])
            bounds.append([at for first, last in epochs for at in range(first, last, step)])
            bounds[-1].append(stop)
        return bounds

    def batches(self, counts: Counts) -> tuple[np.ndarray, np.ndarray]:
        """Returns each client's number of batches, and the size of every batch."""
        ends = [own[1:] for own in self.bounds(counts)]
        return np.fromiter(map(len, ends), np.int64), np.diff([0, *itertools.chain(*ends)])

    def padded_shapes(self, counts: Counts) -> np.ndarray:
        """Returns `[steps, batch]` for each client: one of few, and at most twice what it needs."""
        per_pass = counts.total if self.wrap else np.minimum(counts.per_epoch, counts.total)
        widths = _power_of_two(per_pass)
        widths = widths if self.batch_size is None else np.minimum(widths, self.batch_size)
        passes = -(-counts.total // np.maximum(per_pass, 1))
        steps = passes * _power_of_two(-(-per_pass // widths))
        return np.stack([np.minimum(steps, self.max_steps or steps), widths], 1)

    def rows(self, counts: Counts, keys: np.ndarray) -> np.ndarray:
        """Returns the index of every example visited, client after client.

        A client's part depends only on its own size and key.
        """
        if self.epochs == 1 and not self.wrap:
            epoch_keys, usable, visited = keys, counts.usable, counts.total
        else:
            epochs = -(-counts.total // np.maximum(counts.per_epoch, 1))
            epoch, length = within(epochs), counts.per_epoch.repeat(epochs)
            visited = np.minimum(counts.total.repeat(epochs) - epoch * length, length)
            epoch_keys, usable = keys.repeat(epochs), counts.usable.repeat(epochs)
            epoch_keys = np.where(epoch > 0, seeds.noise(~epoch_keys, epoch), epoch_keys)
        if not self.shuffle:
            return within(visited)
        rows = orders.prefixes(epoch_keys, usable, visited)
        if self.max_examples is None or counts.sizes.max() <= self.max_examples:
            return rows
        # So far a capped client's rows index the examples that it uses this round. Choose those.
        capped = np.flatnonzero(counts.sizes > self.max_examples)
        own = counts.of(capped)
        chosen = orders.prefixes(seeds.mix(~keys[capped]), own.sizes, own.usable)
        slots = ranges(offsets_of(counts.total)[capped], own.total)
        rows[slots] = chosen[rows[slots] + offsets_of(own.usable)[:-1].repeat(own.total)]
        return rows


def _power_of_two(counts: np.ndarray) -> np.ndarray:
    """Returns the least power of two that is at least each count."""
    return np.int64(1) << np.frexp(np.maximum(counts - 1, 0))[1].astype(np.int64)
