"""A standalone Spark cluster on loopback, and faults to inject into its tasks."""

import contextlib
import json
import os
import pathlib
import re
import signal
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pyarrow as pa
import pyspark
from pyspark.sql import SparkSession

from tff_clientdata.sources.source import source_of

# Spark runs a speculative task only on another host, so the workers go by two names of this one.
_WORKER_HOSTS = ("127.0.0.1", "localhost")
_JAVA = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true"
SPECULATION = {
    "spark.speculation": "true",
    "spark.speculation.quantile": "0.7",
    "spark.speculation.efficiency.enabled": "false",
}


def differences(written, expected):
    """Returns what differs between two stores: the features, the clients, or some examples."""
    ours, theirs = source_of(written).store, source_of(expected).store
    gatherer = source_of(written).gatherer
    if (
        gatherer.element != theirs.manifest.element
        or gatherer.schema != source_of(expected).gatherer.schema
    ):
        return [f"{written} is not {expected}"]
    if not ours.ids.ids.equals(theirs.ids.ids) or not np.array_equal(ours.sizes, theirs.sizes):
        return ["the clients or their sizes"]
    found = []
    for positions in np.array_split(np.arange(len(written)), len(written) // 50_000 + 1):
        a, b = (
            [gatherer.batch(chunk.columns) for chunk in source_of(data).chunks(positions)]
            for data in (written, expected)
        )
        # Bytes are compared, since NaN equals nothing.
        if pa.concat_batches(a).serialize() != pa.concat_batches(b).serialize():
            found.append(f"examples of the clients from {positions[0]} to {positions[-1]}")
    return found


def _descendants(pid):
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    pairs = [tuple(map(int, line.split())) for line in table.splitlines()]
    found = [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found


def _end(process):
    for pid in _descendants(process.pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.wait()


@contextlib.contextmanager
def cluster(folder, **settings):
    """Yields a session on a new master and two one-core workers, and ends all their processes."""
    folder = pathlib.Path(folder)
    home = pathlib.Path(pyspark.__file__).parent
    environment = {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(folder),
        "SPARK_DAEMON_JAVA_OPTS": f"{_JAVA} -Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": str(pathlib.Path(__file__).parent.parent),
    }
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": f"{_JAVA} -Djava.io.tmpdir={folder}",
        "spark.executor.extraJavaOptions": _JAVA,
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.locality.wait": "0",
        **settings,
    }
    with mock.patch.dict(os.environ, environment), contextlib.ExitStack() as stack:
        log = stack.enter_context(open(folder / "cluster.log", "wb"))

        def start(role, *arguments):
            command = [home / "bin" / "spark-class", f"org.apache.spark.deploy.{role}"]
            command += ["--webui-port", "0", *arguments]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            stack.callback(_end, process)

        start("master.Master", "--host", "127.0.0.1", "--port", "0")
        master = _master_url(folder / "cluster.log")
        for number, host in enumerate(_WORKER_HOSTS):
            resources = "--cores", "1", "--memory", "1g", "--work-dir", folder / f"worker{number}"
            start("worker.Worker", "--host", host, *resources, master)
        session = SparkSession.builder.master(master).config(map=settings).getOrCreate()
        stack.callback(_end, session.sparkContext._gateway.proc)
        stack.callback(session.stop)
        yield session


def _master_url(log):
    """Waits for the master to say which port it took: one chosen here could be gone by then."""
    deadline = time.monotonic() + 120
    while not (found := re.search(r"Starting Spark master at (\S+)\n", log.read_text())):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The master did not start:\n{log.read_text()}")
        time.sleep(0.1)
    return found[1]


@contextlib.contextmanager
def faults(dataframe, notes, by_partition):
    """Makes the first attempt of some tasks go wrong once it has written its shard.

    Args:
        dataframe: Any DataFrame of the session.
        notes: A folder, in which each attempt that wrote a shard leaves `PARTITION-ATTEMPT`.
        by_partition: For a partition, "kill" its executor, "stall", "fail", or "fail always".
    """
    original = type(dataframe).mapInArrow

    def map_in_arrow(self, task, schema):
        def faulty(batches):
            results = list(task(batches))
            if not any("shard" in json.loads(b[0][0].as_py()) for b in results):
                yield from results
                return
            context = pyspark.TaskContext.get()
            number = context.partitionId()
            note, first = notes / f"{number}-{context.taskAttemptId()}", False
            note.touch()
            with contextlib.suppress(FileExistsError):  # Of two attempts at once, one is the first.
                os.link(note, notes / f"first-{number}")
                first = True
            fault = by_partition.get(number)
            if fault == "fail always" or (first and fault == "fail"):
                raise RuntimeError("An injected fault.")
            if first and fault == "kill":  # The executor started the daemon that forked this.
                executor = subprocess.check_output(["ps", "-o", "ppid=", "-p", str(os.getppid())])
                os.kill(int(executor), signal.SIGKILL)
                os._exit(1)
            deadline = time.monotonic() + 120
            while first and fault == "stall" and len(list(notes.glob(f"{number}-*"))) < 2:
                if time.monotonic() > deadline:
                    raise TimeoutError("No speculative attempt ran.")
                time.sleep(0.05)
            yield from results

        return original(self, faulty, schema)

    notes.mkdir()
    with mock.patch.object(type(dataframe), "mapInArrow", map_in_arrow):
        yield
