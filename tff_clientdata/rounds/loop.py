"""The simulation loop: a cohort for each round."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tff_clientdata.base import arguments, seeds
from tff_clientdata.base.threads import Team, count
from tff_clientdata.rounds import workers
from tff_clientdata.rounds.cohort import Cohort
from tff_clientdata.rounds.loader import Clients, Loader
from tff_clientdata.rounds.prefetch import ahead, is_pure
from tff_clientdata.rounds.sampling import All
from tff_clientdata.rounds.schedule import Schedule
from tff_clientdata.rounds.transforms import Transform
from tff_clientdata.sources import origins
from tff_clientdata.sources.source import source_of
from tff_clientdata.store import Text

if TYPE_CHECKING:
    from tff_clientdata import ClientData


def cohorts(
    data: ClientData,
    sampler: Callable[[int], Iterable[Any]],
    rounds: int | Iterable[int] | None,
    batch_size: int | None,
    epochs: int | None = 1,
    seed: seeds.Seed = 0,
    *,
    max_steps: int | None = None,
    max_examples: int | None = None,
    drop_remainder: bool = False,
    wrap: bool = False,
    shuffle: bool = True,
    pad: Mapping[str, Any] | None = None,
    text: Text = "bytes",
    transform: Transform | None = None,
    prefetch: int | None = None,
    threads: int | None = None,
    worker: int = 0,
    num_workers: int = 1,
) -> Generator[Cohort, None, None]:
    """Yields a `Cohort` for each round, with each client's shuffled NumPy batches.

    A client's batches depend only on the seed, the round, its id and its examples. So a run that
    starts at round k gives what an unbroken one gives from there, and a client sampled twice in a
    round gets the same batches twice. Each epoch visits each example once, in a new order, and its
    last batch may be short. An empty client has no batch. On a store, TensorFlow is not imported.

    Args:
        data: The clients.
        sampler: A function from a round number to ids, such as those of `sampling`.
        rounds: The round numbers, such as `range(k, 100)`; a count; or `None` for no end, which
            for `sampling.All` is one pass.
        batch_size: Examples in a batch, or `None` for all of a client's.
        epochs: Passes over each client, or `None` for as many as `max_steps` takes.
        seed: What the shuffles and the transform's generators depend on.
        max_steps: The most batches for a client: the first of those it would have had.
        max_examples: The most examples of a client that a round uses, the same in every epoch.
            They are drawn anew each round, or are the first ones if `shuffle` is off.
        drop_remainder: Whether to drop short batches. A client smaller than a batch then has none.
        wrap: Whether every batch is full, running on into the next epoch. There are
            `examples * epochs / batch_size` of them, rounded up, or down with `drop_remainder`.
        shuffle: Whether to shuffle.
        pad: Features to pad to each batch's longest, with the value: `{"tokens": 0}`. The bool
            feature `tokens_mask` then tells which entries are real. The data's own features are
            padded before the transform, and those that it makes after it.
        text: Whether text comes as `"bytes"` or as `"str"`.
        transform: `transform(batch, rng)` returns the batch to use. `rng` is a NumPy generator of
            the client's own in this round, and its batches come in order. Parameters named
            `client_id` and `round_num` are given those. Those of `augment` run ahead, on all cores.
        prefetch: How many rounds are prepared ahead, in threads. By default one is if only this
            library's code would run early, and otherwise none: functions of yours then run when
            you ask for their round, in your thread. Pass 1 if they do not depend on the training.
        threads: The most threads that read, decode and augment, beside your own. By default, one
            for each core that the process may use, or `TFF_CLIENTDATA_THREADS`. No result
            depends on it.
        worker: Which share of each cohort to read and yield, from 0.
        num_workers: How many shares there are. They are balanced by the examples to visit.

    Raises:
        UnknownClientError: In a round for which the sampler returns an id that `data` lacks.
    """
    source = source_of(data)
    origins.check_unbatched(origins.steps(source.origin), "cohorts")
    if not callable(sampler):
        raise arguments.refusal("sampler", "a function from a round number to ids", sampler)
    if transform is not None and not callable(transform):
        raise arguments.refusal("transform", "a function of a batch and a generator", transform)
    if rounds is None:
        rounds = range(len(sampler)) if isinstance(sampler, All) else itertools.count()
    elif not isinstance(rounds, Iterable):
        rounds = range(arguments.integer("rounds", rounds, minimum=0))
    workers.check(worker, num_workers, seed is not None and getattr(sampler, "is_seeded", True))
    schedule = Schedule(batch_size, epochs, max_steps, max_examples, drop_remainder, shuffle, wrap)
    team = Team(count(threads))
    loader = Loader(source, schedule, seeds.check_seed(seed), transform, pad, text, team)
    reads_purely = loader.is_pure
    if prefetch is None:
        are_known = isinstance(rounds, range | list | tuple | np.ndarray | itertools.count)
        prefetch = int(reads_purely and is_pure(sampler) and are_known)

    def job(round_num: int) -> tuple[Callable[[], Cohort], bool]:
        round_num = arguments.integer("A round number", round_num, minimum=0)
        ids, positions = source.ids.resolve(sampler(round_num))
        if num_workers > 1:
            loads = schedule.counts(source.expected_sizes(positions)).total
            own = np.flatnonzero(workers.assign(loads, num_workers) == worker)
            ids, positions = [ids[index] for index in own], positions[own]
        if not source.is_static:
            return lambda: Cohort(loader, *loader.read_once(round_num, ids, positions)), True
        clients = Clients(round_num, ids, positions, schedule.counts(source.sizes(positions)))
        size = sum(clients.counts.total.tolist()) * loader.meter.typical
        is_slow = size >= loader.worth_a_thread or not reads_purely or not source.has_index
        return lambda: Cohort(loader, clients, loader.prepare(clients, size)), is_slow

    def remote_job(round_num: int) -> tuple[Callable[[], Cohort], bool]:
        if is_pure(sampler):  # Finding the clients waits for the network too.
            return lambda: job(round_num)[0](), True
        return job(round_num)[0], True

    plan = remote_job if source.is_remote else job
    jobs = (plan(round_num) for round_num in rounds)
    if not arguments.integer("prefetch", prefetch, minimum=0):
        return (prepare() for prepare, _ in jobs)
    return ahead(jobs, prefetch, team if reads_purely else Team(1))
