"""Writing a store with Spark: executors write the shards, and the driver only commits them."""

from __future__ import annotations

import dataclasses
import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tff_clientdata import store
from tff_clientdata.base import arguments, lazy
from tff_clientdata.base.errors import InputError
from tff_clientdata.clientdata.base import ArrowClientData
from tff_clientdata.files import staging
from tff_clientdata.ingest.parts import CHANGED, Part
from tff_clientdata.ingest.tables.chunk import no_column
from tff_clientdata.ingest.tables.options import Options, feature_names
from tff_clientdata.spark import attempts
from tff_clientdata.store.shards import ShardWriter
from tff_clientdata.store.sort import sort_rows
from tff_clientdata.store.transaction import Transaction
from tff_clientdata.store.writer import commit_shards


def write(
    dataframe: Any,
    path: str | os.PathLike[str],
    client_column: str,
    *,
    columns: Sequence[str] | None = None,
    overwrite: bool = False,
    memory_limit: int | None = None,
    num_shards: int | None = None,
    drop_missing_ids: bool = False,
    dtypes: Mapping[str, Any] | None = None,
    missing: Sequence[str] | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> ArrowClientData:
    """Writes a Spark DataFrame as the store that `from_table` would make of it, and opens it.

    Clients are sorted as text, and each one's rows keep the DataFrame's order. The DataFrame is
    read twice: for its types, and then through one shuffle. The driver holds each client's id and
    size, but no example. The write is atomic, whatever happens to tasks and executors.

    Args:
        dataframe: A `pyspark.sql.DataFrame`. Its executors need this package too.
        path: The store's folder, on a filesystem that every machine mounts at this same path.
        client_column: The column of ids, or a field's path such as `"user/id"`.
        columns: The features, in order. By default, every column but the client column.
        overwrite: Whether to replace a store at `path`.
        memory_limit: Bytes of examples that each task holds before spilling; 1 GiB by default.
        num_shards: How many tasks write, a shard each. By default one per 64 MiB, and at most 128.
        drop_missing_ids: As in `from_table`.
        dtypes: As in `from_table`.
        missing: As in `from_table`, for text that `dtypes` makes numbers.
        decimal: Likewise.
        day_first: Likewise, for text that `dtypes` makes dates.

    Raises:
        InputError: As `from_table` does, or if the two reads differ in their types or row count.
        StoreError: If the driver or an executor cannot write at `path`.
    """
    if not isinstance(dataframe, lazy.require("pyspark.sql", "spark").DataFrame):
        raise TypeError(
            f"dataframe must be a pyspark.sql.DataFrame, not {type(dataframe).__name__}. For "
            "other tables, call from_table."
        )
    if not isinstance(client_column, str):
        raise InputError(f"client_column must be one column's name, not {client_column!r}.")
    num_shards = arguments.optional_integer("num_shards", num_shards)
    target = store.Target(staging.local(path), overwrite, memory_limit, {"source": "spark"})
    options = Options(
        dtypes=dtypes, missing=missing, decimal=decimal, day_first=day_first, memory=target.memory
    )
    job = _Job(dataframe.columns, options, feature_names(columns), client_column)
    whole = job.part("the DataFrame", ())
    # Positions stand for names, which Spark would parse and match without regard to case.
    frame = dataframe.toDF(*(f"c{at}" for at in range(len(job.names))))
    frame = frame.select(*(f"c{job.names.index(name)}" for name in whole.needed))
    if arguments.flag("drop_missing_ids", drop_missing_ids):
        functions = lazy.require("pyspark.sql.functions", "spark")
        key, kind = _key(frame, whole.needed, client_column)
        is_nan = functions.isnan(key) if kind.typeName() in ("float", "double") else False
        frame = frame.where((key.cast("string") != "") & ~(key.isNull() | is_nan))

    with Transaction(target) as transaction:
        with attempts.scratch_of(transaction) as scratch:
            job = dataclasses.replace(job, scratch=scratch)
            surveys = _run(frame, job, _survey)
            if not surveys:
                raise InputError("The DataFrame has no rows. Pass one with at least one.")
            schema = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(surveys[0]["schema"])))
            element = whole.learn(schema, (survey["types"] for survey in surveys))
            job = dataclasses.replace(job, types=whole.knowledge())
            size = sum(survey["bytes"] for survey in surveys)
            count = num_shards or min(attempts.MAX_SHARDS, size // attempts.TASK_BYTES + 1)
            grouped = _grouped(frame, whole.needed, client_column, count)
            results = _run(grouped, job, _write_shard)
            taken = [attempts.take(scratch, result, transaction.folder) for result in results]
        if sum(shard.block_rows.sum() for shard, _ in taken) != sum(s["rows"] for s in surveys):
            raise InputError(CHANGED)
        shards, indexes = zip(*taken, strict=True)
        clients = pa.Table.from_batches(indexes)
        ids, sizes = clients["id"], clients["size"].to_numpy()
        return ArrowClientData(commit_shards(transaction, element, shards, ids, sizes, sort=True))


@dataclasses.dataclass(frozen=True)
class _Job:
    """What every task is told."""

    names: list[str]
    options: Options
    columns: list[str] | None
    client_column: str
    scratch: str = ""
    types: str = ""

    def part(self, source: str, batches: Iterable[pa.RecordBatch]) -> Part:
        return Part(source, self.names, batches, self.options, self.columns, self.client_column)


def _grouped(frame: Any, names: list[str], client_column: str, count: int) -> Any:
    """Returns the rows in `count` partitions that share no client, each in the frame's order."""
    functions = lazy.require("pyspark.sql.functions", "spark")
    numbered = frame.withColumn("row", functions.monotonically_increasing_id())
    key = _key(frame, names, client_column)[0]
    return numbered.repartition(count, key).sortWithinPartitions("row").drop("row")


def _key(frame: Any, names: list[str], client_column: str) -> tuple[Any, Any]:
    """Returns the client column, or the field of a struct that it names, and its Spark type."""
    fields = dict(zip(names, frame.schema, strict=True))
    key, kind, rest = frame, None, client_column
    while rest:
        heads = [name for name in fields if rest.startswith(f"{name}/")]
        name = rest if rest in fields else next(iter(heads), None)
        if name is None:
            raise no_column("client_column", rest, list(fields))
        key, kind, rest = key[fields[name].name], fields[name].dataType, rest[len(name) + 1 :]
        fields = {field.name: field for field in getattr(kind, "fields", ())}
    return key, kind


_Work = Callable[[_Job, pa.Schema, Iterator[pa.RecordBatch]], dict[str, Any]]


def _run(frame: Any, job: _Job, work: _Work) -> list[dict[str, Any]]:
    """Returns what `work` makes of each partition that has rows, in order."""

    def named(batches: Iterator[pa.RecordBatch]) -> dict[str, Any] | None:
        names = job.part("the DataFrame", ()).needed
        batches = (batch.rename_columns(names) for batch in batches)
        if (first := next(batches, None)) is None:
            return None
        return work(job, first.schema, itertools.chain([first], batches))

    return attempts.run(frame, job.scratch, named)


def _survey(job: _Job, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> dict[str, Any]:
    totals = {"rows": 0, "bytes": 0}

    def counted() -> Iterator[pa.RecordBatch]:
        for batch in batches:
            totals["rows"] += len(batch)
            totals["bytes"] += batch.nbytes
            yield batch

    number = lazy.require("pyspark", "spark").TaskContext.get().partitionId()
    types = job.part(f"the DataFrame's partition {number}", counted()).survey()
    return {**totals, "types": types, "schema": schema.serialize().to_pybytes().hex()}


def _write_shard(job: _Job, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> dict[str, Any]:
    part = job.part("the shuffled DataFrame", batches)
    element, memory = part.learn(schema, [job.types]), job.options.memory
    folder = attempts.new_folder(job.scratch)
    with (
        tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as spills,
        ShardWriter(folder, element, memory, sync=True, shard_bytes=sys.maxsize) as writer,
    ):
        ids = sort_rows(part.keyed(), writer, writer.append, memory, lambda: spills)
        (shard,), sizes = writer.finish()
    return attempts.leave(folder, shard, {"id": ids, "size": sizes})
