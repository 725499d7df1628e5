"""Reading from object storage, beside Lance on the same server, with 20 ms added to each request.

It needs the dependency group `remote`, and SeaweedFS's `weed` on the PATH (conda-forge has it):

    python -m benchmarks.remote

The S3 server and the proxy that delays and counts listen on loopback, with made-up credentials.
"""

import asyncio
import contextlib
import json
import multiprocessing
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import pyarrow as pa

import tff_clientdata as cd
from benchmarks.compare import Report

DELAY, CLIENTS, ROWS, WIDTH, COHORT, REPEATS = 0.02, 1000, 100, 784, 50, 7
KEY, SECRET = "made-up", "made-up-too"
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1", no_proxy="*")


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = (socket.create_server(("127.0.0.1", 0)) for _ in range(count))
        return [stack.enter_context(server).getsockname()[1] for server in servers]


@contextlib.contextmanager
def s3_server(folder):
    """Runs SeaweedFS, and yields the port of its S3 interface."""
    identities = [
        {"name": "me", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]},
        {"name": "anonymous"},
    ]
    identities[0]["actions"], identities[1]["actions"] = ["Admin", "Read", "Write"], ["Read"]
    with open(config := os.path.join(folder, "s3.json"), "w") as file:
        json.dump({"identities": identities}, file)
    parts = "s3", "master", "volume", "filer"
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}", f"-s3.config={config}"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=40"]
    command += ["-master.volumeSizeLimitMB=1024", "-master.raftHashicorp"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError):
                    socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
                    break
                time.sleep(0.1)
            yield ports["s3.port"]
        finally:
            server.kill()


def proxy(port, target, counts):
    """Passes connections on, delays each request, and counts requests and the answers' bytes."""

    async def pump(reader, writer, is_request):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while piece := await reader.read(1 << 20):
                if not is_request:
                    counts[1] += len(piece)
                elif piece.startswith((b"GET ", b"HEAD ")):
                    counts[0] += 1
                    await asyncio.sleep(DELAY)
                writer.write(piece)
                await writer.drain()

    async def connect(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", target, limit=1 << 20)
        await asyncio.gather(pump(reader, requests, True), pump(answers, writer, False))

    async def serve():
        server = await asyncio.start_server(connect, "127.0.0.1", port, backlog=1024)
        await server.serve_forever()

    asyncio.run(serve())


def compare(folder, endpoint, counts):
    import fsspec
    import lance

    ours = {"key": KEY, "secret": SECRET, "endpoint_url": endpoint}
    theirs = {"access_key_id": KEY, "secret_access_key": SECRET, "endpoint": endpoint}
    theirs |= {"allow_http": "true", "region": "us-east-1"}
    fsspec.filesystem("s3", **ours).mkdir("bucket")
    rng, rows = np.random.default_rng(0), np.arange(CLIENTS * ROWS)
    x = rng.random((len(rows), WIDTH), np.float32)
    table = pa.table(
        {"c": rows // ROWS, "x": pa.FixedSizeListArray.from_arrays(x.ravel(), WIDTH), "y": rows}
    )
    cd.from_table(table, "c").save("s3://bucket/ours", storage_options=ours)
    dataset = lance.write_dataset(table, "s3://bucket/lance", storage_options=theirs)
    dataset.create_scalar_index("c", "BTREE")
    many = cd.from_table({"c": np.arange(10**6), "y": np.arange(10**6)}, "c")
    many.save("s3://bucket/many", storage_options=ours)

    def read_ours(data, ids):
        (cohort,) = cd.cohorts(data, lambda _: [*map(str, ids)], 1, None, shuffle=False)
        return [batch for _, (batch,) in cohort]

    def read_lance(dataset, ids):
        found = dataset.to_table(["x", "y"], f"c IN ({', '.join(map(str, ids))})")
        return [
            {"x": own["x"].values.to_numpy().reshape(-1, WIDTH), "y": own["y"].to_numpy()}
            for own in found.to_batches()
        ]

    def new_cache():
        os.environ["TFF_CLIENTDATA_CACHE"] = tempfile.mkdtemp(dir=folder)

    def measured(work, *given):
        before, began = counts[:], time.perf_counter()
        result = work(*given)
        return result, (time.perf_counter() - began, *np.subtract(counts[:], before))

    def open_s3():
        return cd.load("s3://bucket/ours", storage_options=ours)

    sides = {
        "Lance": (lambda: lance.dataset("s3://bucket/lance", storage_options=theirs), read_lance),
        "s3://": (open_s3, read_ours),
        "http://": (lambda: cd.load(f"{endpoint}/bucket/ours"), read_ours),
        "s3://, cached": (open_s3, read_ours),
    }
    runs = {name: [] for name in sides}
    for _ in range(1 + REPEATS):  # The first time imports and connects.
        ids = np.sort(rng.choice(CLIENTS, COHORT, replace=False))
        wanted = rows.reshape(CLIENTS, ROWS)[ids].ravel()
        for name, (open_data, read) in sides.items():
            if "cached" not in name:
                new_cache()
            data, opening = measured(open_data)
            batches, reading = measured(read, data, ids)
            got = {key: np.concatenate([own[key] for own in batches]) for key in "xy"}
            order = got["y"].argsort()
            if not (
                np.array_equal(got["y"][order], wanted) and (got["x"][order] == x[wanted]).all()
            ):
                sys.exit(f"{name} gave other examples.")
            runs[name].append((reading[0], *np.add(opening, reading).tolist()))
    found = {
        name: [*map(statistics.median, zip(*own[1:], strict=True))] for name, own in runs.items()
    }

    report = Report(f"A cold cohort of {COHORT} clients of 314 KB, with 20 ms a request")
    for name in list(sides)[1:]:
        must = None if "cached" in name else 2
        report.row(f"{name}, read", "Lance", found["Lance"][0], found[name][0], must)
        report.row(f"{name}, open and read", "Lance", found["Lance"][1], found[name][1], must)
    own_bytes = COHORT * ROWS * (4 * WIDTH + 8)
    print("\n| Open and read | Requests | MB | Times the cohort's bytes |\n|---|--:|--:|--:|")
    for name, (_, _, requests, size) in found.items():
        print(f"| {name} | {requests:.0f} | {size / 1e6:.2f} | {size / own_bytes:.2f} |")
    new_cache()
    one, (_, requests, size) = measured(
        lambda: cd.load("s3://bucket/many", storage_options=ours).arrays("765432")
    )
    print(f"| One of 1,000,000 clients | {requests} | {size / 1e6:.2f} | |")
    is_lean = found["s3://"][3] <= 1.5 * own_bytes and size < 5e6 and one["y"].tolist() == [765432]
    return report.exit_code or int(not is_lean)


def main():
    with tempfile.TemporaryDirectory() as folder, s3_server(folder) as target:
        os.environ["TFF_CLIENTDATA_CACHE"] = os.path.join(folder, "cache")
        context = multiprocessing.get_context("spawn")
        (port,), counts = free_ports(1), context.RawArray("q", 2)
        process = context.Process(target=proxy, args=(port, target, counts), daemon=True)
        process.start()
        try:
            return compare(folder, f"http://127.0.0.1:{port}", counts)
        finally:
            process.kill()


if __name__ == "__main__":
    sys.exit(main())
