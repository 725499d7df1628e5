"""Times `spark.write` on a standalone cluster, and compares its stores with `from_table`'s.

The cluster is a master and two one-core workers on loopback. It needs Java and the `spark` extra:

    python benchmarks/spark_cluster.py [--rows N] [--clients N]
"""

import argparse
import pathlib
import resource
import sys
import tempfile
import time

import tff_clientdata as cd

sys.path.insert(0, str(pathlib.Path(__file__).parent.parent))
from tests import spark_cluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--clients", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, spark_cluster.cluster(name) as spark:
        folder = pathlib.Path(name)
        spark.range(0, options.rows, 1, 8).selectExpr(
            f"pmod(hash(id), {options.clients}) user", "id row", "sha2(string(id), 256) text"
        ).write.parquet(str(folder / "source"))
        parts = sorted(map(str, folder.glob("source/*.parquet")))
        # Spark lists a folder's files by size, so the order is stated.
        frame = spark.read.parquet(*parts).orderBy("row")
        results = {}

        def run(label, write, source):
            start = time.perf_counter()
            data = write(source, client_column="user", path=folder / f"store{len(results)}")
            results[label] = data, time.perf_counter() - start

        def with_spark(source, **arguments):
            return cd.spark.write(source, **arguments, num_shards=8)

        run("spark.write", with_spark, frame)
        with spark_cluster.faults(frame, folder / "notes", {3: "kill"}):
            run("spark.write, an executor killed", with_spark, frame)
        if len(list(folder.glob("notes/3-*"))) < 2:
            sys.exit("No executor was killed.")
        driver_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        driver_peak >>= 20 if sys.platform == "darwin" else 10
        run("from_table", cd.from_table, parts)

        expected = results["from_table"][0]
        size = sum(file.stat().st_size for file in pathlib.Path(expected.path).iterdir()) / 1e6
        print(f"{options.rows:,} rows, {len(expected):,} clients, {size:,.0f} MB as a store.")
        print(f"The driver's Python process peaked at {driver_peak:,} MiB.\n")
        print("| Writer | Seconds | MB/s |\n|---|---:|---:|")
        for label, (_, seconds) in results.items():
            print(f"| {label} | {seconds:.1f} | {size / seconds:.0f} |")
        for label in list(results)[:2]:
            if found := spark_cluster.differences(results[label][0], expected):
                sys.exit(f"{label} differs from from_table in {found}.")
        print("\nBoth of Spark's stores equal from_table's, client for client.")


if __name__ == "__main__":
    main()
