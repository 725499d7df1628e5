"""Time and peak private memory of importing, saving and reading, at 1 and 10 times a size.

Each job runs in a child process whose private memory is capped (Linux only):

    python benchmarks/memory.py [--size MIB] [--memory-limit MIB] [--cap MIB]

A partitioner holds a few numbers per row beyond the limit, which shows where rows are tiny.
"""

import argparse
import json
import os
import pathlib
import resource
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import tff_clientdata as cd

MIB = 1 << 20


def tiny(rng):
    """Rows of 16 bytes, in 100,000 clients."""
    count = MIB // 16
    return {name: rng.integers(0, 100_000, count) for name in ("user", "item", "time")}


def wide(rng):
    """Rows of 4 KiB."""
    x = pa.FixedSizeListArray.from_arrays(rng.random(256 * 1024, np.float32), 1024)
    return {"user": rng.integers(0, 1000, 256), "label": rng.integers(0, 10, 256), "x": x}


def heavy_tailed(rng):
    """Short texts, but for five clients that hold seven eighths of the bytes."""
    users, lengths = rng.integers(5, 10_000, 4096), np.full(4096, 24)
    users[:14], lengths[:14] = rng.integers(0, 5, 14), 1 << 16
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    letters = rng.integers(ord("a"), ord("z"), offsets[-1], np.uint8)
    text = pa.StringArray.from_buffers(4096, pa.py_buffer(offsets), pa.py_buffer(letters))
    return {"user": users, "text": text}


# Each has a function that makes 1 MiB of examples, a format, and a partitioner if any.
SOURCES = {
    "tiny rows, CSV": (tiny, "csv", None),
    "tiny rows, Parquet": (tiny, "parquet", None),
    "tiny rows, IID": (tiny, "parquet", cd.partition.IID(100_000)),
    "wide rows, Parquet": (wide, "parquet", None),
    "wide rows, Dirichlet": (wide, "parquet", cd.partition.Dirichlet(100, "label", alpha=0.3)),
    "heavy tail, CSV": (heavy_tailed, "csv", None),
    "heavy tail, Parquet": (heavy_tailed, "parquet", None),
}


def make_source(name, folder, size):
    """Writes a file with `size` MiB of examples, in Parquet's case as row groups of 8 MiB."""
    make, suffix, _ = SOURCES[name]
    rng, path = np.random.default_rng(0), os.path.join(folder, f"source.{suffix}")
    writer = pyarrow.csv.CSVWriter if suffix == "csv" else pyarrow.parquet.ParquetWriter
    options = {} if suffix == "csv" else {"use_dictionary": False}
    with writer(path, pa.table(make(rng)).schema, **options) as sink:
        for start in range(0, size, 8):
            parts = [pa.table(make(rng)) for _ in range(min(8, size - start))]
            sink.write_table(pa.concat_tables(parts))
    return path


def _do(job, name, source, target, memory_limit):
    if job == "import":
        partitioner = SOURCES[name][2]
        how = {"partitioner": partitioner} if partitioner else {"client_column": "user"}
        cd.from_table(source, **how, path=target, memory_limit=memory_limit)
    elif job == "save":
        cd.load(source).save(target, memory_limit=memory_limit)
    else:
        data = cd.load(source)
        for client_id in data.client_ids[:: len(data) // 2000 + 1]:
            for array in data.arrays(client_id).values():
                array.max()


def _private_bytes():
    status = pathlib.Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) << 10


def _child(job, name, source, target, memory_limit, cap):
    if cap:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    with tempfile.TemporaryDirectory() as folder:  # Loads the libraries, which are not measured.
        small = os.path.join(folder, "small" + os.path.splitext(source)[1])
        table = pa.table({"user": [1], "x": [1]})
        (pyarrow.csv.write_csv if small.endswith("csv") else pa.parquet.write_table)(table, small)
        if job == "import":
            cd.from_table(small, "user")
    before = peak = _private_bytes()

    def watch():
        nonlocal peak
        while True:
            peak = max(peak, _private_bytes())
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    try:
        _do(job, name, source, target, memory_limit)
    except MemoryError:
        return print("null")
    print(json.dumps([time.perf_counter() - start, max(peak, _private_bytes()) - before]))


def measure(job, name, source, target, memory_limit, cap=0):
    """Returns a job's seconds and the private bytes it adds to a process; None past the cap."""
    arguments = json.dumps([job, name, str(source), str(target), memory_limit, cap])
    # The cap counts reserved addresses too, of which Arrow's allocator would take 1 GiB at once.
    environment = {**os.environ, "MIMALLOC_ARENA_RESERVE": "32MiB", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, __file__, "--child", arguments]
    return json.loads(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64, help="MiB of examples in the small run")
    parser.add_argument("--memory-limit", type=int, default=128, help="in MiB")
    parser.add_argument("--cap", type=int, default=600, help="MiB for a whole process; 0 for none")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return _child(*json.loads(options.child))
    limits = options.memory_limit * MIB, options.cap * MIB
    print(f"memory_limit {options.memory_limit} MiB; each process capped at {options.cap} MiB.\n")
    print("| Source | MiB | Import s | Peak MiB | Save s | Peak MiB | Read s | Peak MiB |")
    print("|---" * 8 + "|")
    for name in SOURCES:
        for size in (options.size, 10 * options.size):
            with tempfile.TemporaryDirectory() as folder:
                source, store = make_source(name, folder, size), f"{folder}/store"
                cells = ""
                for job, target in (("import", store), ("save", f"{folder}/copy"), ("read", "")):
                    result = measure(job, name, source, target, *limits)
                    if result is None:
                        cells += " over the cap |"
                        break
                    cells += f" {result[0]:.2f} | {result[1] / MIB:.0f} |"
                    source = target
            print(f"| {name} | {size} |{cells}", flush=True)


if __name__ == "__main__":
    main()
