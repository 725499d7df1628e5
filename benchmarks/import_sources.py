"""Times each importer beside its format's own reader: python benchmarks/import_sources.py.

The reader only reads. The importer also checks, indexes and writes a temporary store.
"""

import argparse
import contextlib
import json
import pathlib
import sqlite3
import sys
import tempfile
import time
import zlib

import h5py
import msgpack
import numpy as np
import tensorflow as tf
from PIL import Image

import tff_clientdata as cd

sys.path.insert(0, str(pathlib.Path(__file__).parents[1]))
from tests.ingest import sources

SPEC = {"x": tf.TensorSpec([64], tf.float32), "y": tf.TensorSpec([], tf.int64)}


def clients(num_clients: int, size: int) -> dict[str, dict[str, np.ndarray]]:
    rng = np.random.default_rng(0)
    return {
        f"user{i}": {"x": rng.random((size, 64), np.float32), "y": rng.integers(10, size=size)}
        for i in range(num_clients)
    }


def leaf(path, made):
    sources.write_leaf(path, {c: {k: v.tolist() for k, v in a.items()} for c, a in made.items()})
    return lambda: json.loads(path.read_text()), lambda: cd.from_leaf(path)


def hdf5(path, made):
    def read():
        with h5py.File(path) as file:
            for client in file["examples"].values():
                for array in client.values():
                    array[()]

    sources.write_hdf5(path, made)
    return read, lambda: cd.from_hdf5(path)


def fedjax(path, made):
    def read():
        with contextlib.closing(sqlite3.connect(path)) as database:
            for (blob,) in database.execute("SELECT data FROM federated_data"):
                msgpack.unpackb(zlib.decompress(blob), ext_hook=lambda _, b: msgpack.unpackb(b))

    sources.write_fedjax(path, {client.encode(): arrays for client, arrays in made.items()})
    return read, lambda: cd.from_fedjax(path)


def dataset_grouper(path, made):
    def parse(record):
        lists = {"serialized_bytes": tf.io.FixedLenSequenceFeature([], tf.string)}
        examples = tf.io.parse_single_sequence_example(record, None, lists)[1]["serialized_bytes"]
        features = {name: tf.io.FixedLenFeature(s.shape, s.dtype) for name, s in SPEC.items()}
        return tf.io.parse_example(examples, features)

    def read():
        for _ in tf.data.TFRecordDataset(str(path)).map(parse):
            pass

    def group(arrays):
        pairs = zip(arrays["x"].tolist(), arrays["y"].tolist(), strict=True)
        return [sources.serialized_example(x=x, y=[y]) for x, y in pairs]

    sources.write_groups(path, map(group, made.values()))
    return read, lambda: cd.from_dataset_grouper(path, SPEC)


def images(side: int, kind: str, per_client: int):
    def image_folder(path, made):
        file = sources.encoded(sources.noise(16, 16).resize((side, side)), kind)
        names = [f"{client}/{i}.{kind}" for client in made for i in range(per_client)]
        sources.write_files(path, dict.fromkeys(names, file))

        def read():
            for name in path.glob("*/*"):
                Image.open(name).load()

        return read, lambda: cd.from_image_folder(path)

    return image_folder


CASES = {
    "from_leaf (json)": leaf,
    "from_hdf5 (h5py)": hdf5,
    "from_fedjax (sqlite3, zlib, msgpack)": fedjax,
    "from_dataset_grouper (tf.data)": dataset_grouper,
    "from_image_folder, 32 px PNG (Pillow)": images(32, "PNG", 5),
    "from_image_folder, 512 px JPEG (Pillow)": images(512, "JPEG", 1),
}


def best(function, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, nargs="+", default=[100, 5000])
    parser.add_argument("--examples", type=int, default=50, help="per client, except for images")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("| Importer (reader) | Clients | Examples | Read, s | Import, s | Ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, case in CASES.items():
        for count in arguments.clients:
            with tempfile.TemporaryDirectory() as folder:
                read, load = case(pathlib.Path(folder, "in"), clients(count, arguments.examples))
                total = load().client_sizes().sum()
                theirs, ours = best(read, arguments.repeats), best(load, arguments.repeats)
            cells = f"{count:,} | {total:,} | {theirs:.3f} | {ours:.3f} | {ours / theirs:.2f}"
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
