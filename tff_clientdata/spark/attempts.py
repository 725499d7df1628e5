"""Spark tasks that each write a shard, which the driver then takes.

Every attempt of a task writes in a folder of its own, and the driver takes the shards of those
attempts whose results Spark accepted. So a retried or speculative task cannot duplicate a row.
"""

import contextlib
import dataclasses
import json
import os
import socket
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from tff_clientdata.base import lazy
from tff_clientdata.base.errors import InputError, StoreError
from tff_clientdata.store import files
from tff_clientdata.store.shards import Shard
from tff_clientdata.store.transaction import Transaction, new_name

MAX_SHARDS = 128
TASK_BYTES = 64 << 20

Result = dict[str, Any]
"""What a task tells the driver, as plain values."""


def check_session(spark: Any) -> None:
    """Refuses anything but a Spark session."""
    lazy.require("pyspark.sql", "spark")
    if not hasattr(spark, "createDataFrame"):
        raise TypeError(f"spark must be a pyspark.sql.SparkSession, not {type(spark).__name__}.")


@contextlib.contextmanager
def scratch_of(transaction: Transaction) -> Iterator[str]:
    """Gives a folder for attempts, and renames it afterwards so that late ones cannot write."""
    scratch = transaction.scratch()
    try:
        yield scratch
    finally:
        os.rename(scratch, os.path.join(transaction.folder, new_name("scratch", "")))


def run(
    frame: Any, scratch: str, work: Callable[[Iterator[pa.RecordBatch]], Result | None]
) -> list[Result]:
    """Returns what `work` makes of each partition, in order, and raises any error of the input."""

    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            if not os.access(scratch, os.W_OK):
                raise StoreError(
                    f"The executor on {socket.gethostname()} cannot see or write to "
                    f"{os.path.dirname(scratch)}. Choose a path on a filesystem that the driver "
                    "and all executors share, mounted at the same place and writable by all."
                )
            result = work(batch for batch in batches if len(batch))
        except (InputError, StoreError) as error:  # No retry would mend these.
            result = {"error": str(error), "is_input": isinstance(error, InputError)}
        if result:
            yield pa.record_batch({"result": [json.dumps(result)]})

    results = [json.loads(row.result) for row in frame.mapInArrow(task, "result string").collect()]
    for result in results:
        if "error" in result:
            raise (InputError if result["is_input"] else StoreError)(result["error"])
    return results


def new_folder(scratch: str) -> str:
    """Makes an attempt's own folder."""
    folder = os.path.join(scratch, new_name("attempt", ""))
    os.mkdir(folder)
    os.chmod(folder, os.stat(scratch).st_mode)  # The driver may be another user of the group.
    return folder


def leave(folder: str, shard: Shard, clients: dict[str, object]) -> Result:
    """Writes what `take` needs beside an attempt's shard, with some columns about its clients."""
    tables: dict[str, dict[str, object]] = {
        "clients": clients,
        "blocks": {"rows": shard.block_rows},
        "buffers": {"start": shard.block_buffers.reshape(-1)},
        "checksums": {"checksum": shard.checksums},
    }
    for name, table in tables.items():
        files.write_table(os.path.join(folder, name), table)
    return {"attempt": os.path.basename(folder), "shard": dataclasses.asdict(shard.file)}


def read_table(scratch: str, result: Result, name: str) -> pa.RecordBatch:
    """Returns one of the tables that an attempt left."""
    # Not mapped: a network filesystem cannot remove a file that is in use.
    with pa.OSFile(os.path.join(scratch, result["attempt"], name)) as source:
        return pa.ipc.open_file(source).get_batch(0)


def take(scratch: str, result: Result, folder: str) -> tuple[Shard, pa.RecordBatch]:
    """Moves an attempt's shard into the store's folder, and returns it with its clients."""
    attempt, file = os.path.join(scratch, result["attempt"]), files.File(**result["shard"])
    os.rename(files.check_size(attempt, file), os.path.join(folder, file.name))
    checksums, rows, buffers = (
        read_table(scratch, result, name)[0].to_numpy()
        for name in ("checksums", "blocks", "buffers")
    )
    shard = Shard(file, checksums, rows, buffers.reshape(len(rows), -1))
    return shard, read_table(scratch, result, "clients")
