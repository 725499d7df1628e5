"""`map_clients` on Spark's executors, each of which maps a range of the clients into a shard."""

from __future__ import annotations

import functools
import itertools
import json
import os
import pickle
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from tff_clientdata import store
from tff_clientdata.base import arguments, nested, seeds
from tff_clientdata.base.errors import InputError, StoreError
from tff_clientdata.base.spans import offsets_of
from tff_clientdata.clientdata.base import ArrowClientData, ClientData
from tff_clientdata.files import staging, urls
from tff_clientdata.pipelines import inputs, sending, writing
from tff_clientdata.pipelines.clients import ClientJob
from tff_clientdata.pipelines.outputs import Column
from tff_clientdata.sources import stored
from tff_clientdata.sources.ids import IndexedIds
from tff_clientdata.sources.selection import Selection
from tff_clientdata.sources.source import Source, source_of
from tff_clientdata.spark import attempts
from tff_clientdata.spark.attempts import Result
from tff_clientdata.store.feature import element_from_json, element_to_json
from tff_clientdata.store.transaction import Transaction, check_free
from tff_clientdata.store.writer import commit_shards

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def map_clients(
    spark: SparkSession,
    data: ClientData,
    fn: Callable[..., Mapping[str, ArrayLike | Sequence[object]]],
    path: str | os.PathLike[str],
    seed: seeds.Seed = 0,
    *,
    overwrite: bool = False,
    memory_limit: int | None = None,
    num_shards: int | None = None,
) -> ArrowClientData:
    """Writes the store that `data.map_clients(fn, seed, path=path)` would, on Spark's executors.

    Executors read the data's own files, and nothing is shuffled. The write is atomic.

    Args:
        spark: The session. Its executors need this package too, and what `fn` imports.
        data: The clients. Their stores must be on a filesystem that every machine mounts. Data that
            are temporary or in memory are first copied beside `path`, by the driver.
        fn: As in `ClientData.map_clients`. Each task has its own copy, so it must keep no
            state between clients, and draw random numbers from its `rng`.
        path: The store's folder, on a filesystem that every machine mounts at this same path.
        seed: What `fn`'s `rng` depends on, beside the client's id.
        overwrite: Whether to replace a store at `path`.
        memory_limit: Bytes of examples for a task to hold at a time; 1 GiB by default.
        num_shards: How many tasks run, which write a shard each. By default one for each core of
            the cluster or each 64 MiB, whichever is more, and at most 128.

    Raises:
        InputError: If `fn` fails, changes what it holds, or returns what does not fit.
        StoreError: If an executor cannot read the data or write at `path`.
    """
    attempts.check_session(spark)
    num_shards = arguments.optional_integer("num_shards", num_shards)
    check_free(target := store.Target(staging.local(path), overwrite, memory_limit))
    job = ClientJob(source_of(data), fn, seed, target.memory)
    source = job.source
    with Transaction(writing.target_after(source, job.record, target)) as transaction:
        with attempts.scratch_of(transaction) as scratch:
            if not _is_kept(source):
                copy = stored.write(source, store.Target(f"{scratch}/input", False, memory_limit))
                shared = stored.StoreSource(copy, IndexedIds(copy, source.ids.kind))
                job = ClientJob(shared, fn, job.seed, target.memory)
            bounds = _bounds(spark, source, num_shards)
            map_range = functools.partial(_map, dumps(job), target.memory, scratch)
            results = _each(spark, scratch, map_range, [*itertools.pairwise(bounds)])
            kinds = _common_kinds(source, results)
            filled, final = [own for own in results if "shard" in own], _to_json(kinds)
            narrow = [own for own in filled if own["kinds"]["element"] != final["element"]]
            widen = functools.partial(_widen, final, target.memory, scratch)
            for own, widened in zip(narrow, _each(spark, scratch, widen, narrow), strict=True):
                own.update(widened)
            sizes, shards = np.zeros(len(source), np.int64), []
            for own in filled:
                shard, clients = attempts.take(scratch, own, transaction.folder)
                sizes[own["start"] : own["start"] + len(clients)] = clients["size"].to_numpy()
                shards.append(shard)
        if not shards:
            with writing.WideningWriter(transaction.folder, target.memory, True) as writer:
                writer.start(kinds)
                shards = writer.finish()[0]
        element, ids = writing.element_of(kinds), source.ids.text()
        return ArrowClientData(commit_shards(transaction, element, shards, ids, sizes))


def _is_kept(source: Source) -> bool:
    """Tells whether all of a source's examples are in stores that have a path of their own."""
    if isinstance(source, stored.StoreSource):
        return not source.store.temporary
    parts = [source.parent] if isinstance(source, Selection) else getattr(source, "parts", ())
    return bool(parts) and all(map(_is_kept, parts))


def _bounds(spark: Any, source: Source, count: int | None) -> list[int]:
    """Returns the positions that cut the clients into at most `count` tasks of like size."""
    offsets = offsets_of(source.sizes(source.all_positions()) + 1)
    # A session of Spark Connect has no context, and does not tell its number of cores.
    cores = spark.sparkContext.defaultParallelism if hasattr(spark, "sparkContext") else 32
    needed = max(cores, offsets.item(-1) * source.row_bytes // attempts.TASK_BYTES)
    count = min(count or min(needed, attempts.MAX_SHARDS), len(source))
    return np.unique(offsets.searchsorted(np.linspace(0, offsets[-1], count + 1))).tolist()


def _each(spark: Any, scratch: str, work: Callable[[Any], Result], items: list[Any]) -> list[Any]:
    """Returns `work` of each item, from a Spark task of its own."""

    def task(batches: Iterator[pa.RecordBatch]) -> Result:
        (batch,) = batches
        return work(items[batch[0][0].as_py()])

    return items and attempts.run(spark.range(0, len(items), 1, len(items)), scratch, task)


def dumps(value: Any) -> bytes:
    """Pickles what executors need. PySpark writes a task of over 1 MB to disk."""
    with urls.refusing_credentials(
        "Spark may write them to disk. Call save(path) with a folder that all executors mount, "
        "or let the filesystem find its credentials in each machine's environment."
    ):
        return sending.dumps(value)


def loaded(pickled: bytes) -> Any:
    """Loads, on an executor, what reads the data's stores."""
    try:
        return pickle.loads(pickled)
    except StoreError as error:
        raise StoreError(
            f"The executor on {socket.gethostname()} cannot read the data. Save them on a "
            f"filesystem that the driver and all executors mount at the same place. {error}"
        ) from error


def _map(pickled: bytes, memory: int, scratch: str, bounds: tuple[int, int]) -> Result:
    job, folder = loaded(pickled), attempts.new_folder(scratch)
    with (
        writing.WideningWriter(folder, memory, True, sys.maxsize) as writer,
        job.results(*bounds, 1) as outputs,
    ):
        # A first call may set things up. After that, a change would depend on the tasks' bounds.
        writing.write_shards(job.step, job.source, itertools.islice(outputs, 1), writer)
        has_changed = sending.watch(job.fn)
        writing.write_shards(job.step, job.source, outputs, writer)
        if has_changed():
            raise InputError(f"The function {sending.STATEFUL}")
        left = _left(folder, writer) if writer.has_rows else {}
    return left | {"start": bounds[0], "kinds": _to_json(writer.kinds)}


def _widen(kinds: Result, memory: int, scratch: str, result: Result) -> Result:
    """Writes a task's shard again, with the features that hold the rows of all tasks."""
    folder = attempts.new_folder(scratch)
    sizes = attempts.read_table(scratch, result, "clients")["size"].to_numpy()
    old = os.path.join(scratch, result["attempt"], result["shard"]["name"])
    with writing.WideningWriter(folder, memory, True, sys.maxsize) as writer:
        writer.start(_from_json(kinds))
        writer.rewrite(_from_json(result["kinds"]), [old], sizes)
        return _left(folder, writer)


def _left(folder: str, writer: writing.WideningWriter) -> Result:
    (shard,), sizes = writer.finish()
    first = int(sizes.astype(bool).argmax())
    return attempts.leave(folder, shard, {"size": sizes}) | {"first_filled": first}


def _common_kinds(source: Source, results: list[Result]) -> writing.Table:
    """Returns the features that hold all rows. Tasks without rows count only if all are."""
    kinds: writing.Table = {}
    for result in results:
        if "shard" in result:
            own = _from_json(result["kinds"])
            try:
                kinds = writing.joined(kinds or own, own)
            except InputError as error:
                client_id = source.ids.at(result["start"] + result["first_filled"])
                raise inputs.failure(ClientJob.step, f"client {client_id!r}", error) from None
    return kinds or next(filter(None, (_from_json(own["kinds"]) for own in results)), {})


def _to_json(kinds: writing.Table) -> Result:
    element = json.loads(json.dumps(element_to_json(writing.element_of(kinds))))
    return {"element": element, "blank": [column.is_blank for column in kinds.values()]}


def _from_json(kinds: Result) -> writing.Table:
    pairs = zip(nested.items(element_from_json(kinds["element"])), kinds["blank"], strict=True)
    return {path: Column(feature, pa.nulls(0), is_blank) for (path, feature), is_blank in pairs}
