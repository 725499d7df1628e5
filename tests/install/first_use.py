"""What a new user does first, and one use of each package in the `all` extra.

`check.py` runs this in a fresh environment, in an empty folder.
"""

import contextlib
import functools
import http.server
import os
import pathlib
import shutil
import sqlite3
import subprocess
import sysconfig
import threading
import zlib

import h5py
import msgpack
import numpy as np
import pandas as pd
import tensorflow as tf
from PIL import Image

import tff_clientdata as cd

TESTS = pathlib.Path(__file__).resolve().parents[1]
EXPECTED = {"ann": [1, 3], "bo": [2]}


def labels(data, name="y"):
    return {client: data.arrays(client)[name].tolist() for client in data.client_ids}


def command(*arguments):
    program = shutil.which("tff-clientdata", path=sysconfig.get_path("scripts"))
    return subprocess.run([program, *arguments], check=True, stdout=subprocess.PIPE).stdout


def csv_to_a_dataset():
    pathlib.Path("table.csv").write_text("user,y\nann,1\nbo,2\nann,3\n")
    cd.from_table("table.csv", client_column="user").save("store")
    data = cd.load("store").preprocess(lambda d: d.map(lambda e: e["y"] * 10).batch(2))
    dataset = data.create_tf_dataset_for_client("ann")
    assert isinstance(dataset, tf.data.Dataset)
    assert [batch.tolist() for batch in dataset.as_numpy_iterator()] == [[10, 30]]
    pooled = cd.load("store").create_tf_dataset_from_all_clients(seed=0)
    assert sorted(int(example["y"]) for example in pooled) == [1, 2, 3]


def the_command():
    assert b"import" in command("--help")
    assert b"--client-column" in command("import", "--help")
    command("import", "table.csv", "imported", "--client-column", "user")
    assert labels(cd.load("imported")) == EXPECTED


def a_workbook_with_a_merged_cell():
    assert labels(cd.from_table(TESTS / "install" / "merged.xlsx", "user")) == EXPECTED


def a_data_frame():
    data = cd.from_table(pd.read_csv("table.csv"), "user")
    assert labels(data) == EXPECTED
    assert cd.export.to_pandas(data)["y"].tolist() == [1, 3, 2]


def hdf5():
    with h5py.File("clients.h5", "w") as file:
        for client, values in EXPECTED.items():
            file[f"examples/{client}/y"] = values
    assert labels(cd.from_hdf5("clients.h5")) == EXPECTED


def fedjax():
    array = msgpack.ExtType(1, msgpack.packb([[2], "int8", bytes([1, 3])]))
    row = b"ann", zlib.compress(msgpack.packb({"y": array})), 2
    with contextlib.closing(sqlite3.connect("fedjax.sqlite")) as database, database:
        database.execute("CREATE TABLE federated_data (client_id, data, num_examples)")
        database.execute("INSERT INTO federated_data VALUES (?, ?, ?)", row)
    assert labels(cd.from_fedjax("fedjax.sqlite")) == {"ann": [1, 3]}


def images():
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    pathlib.Path("images/ann/cat").mkdir(parents=True)
    Image.fromarray(pixels).save("images/ann/cat/0.png")
    assert labels(cd.from_image_folder("images"), "image") == {"ann": [pixels.tolist()]}


def a_plot():
    cd.plot.labels(cd.load("store"), "y").figure.savefig("labels.png")
    with Image.open("labels.png") as picture:
        assert len(picture.convert("L").getcolors()) > 2


def a_store_over_http():
    os.environ["no_proxy"] = "127.0.0.1"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=".")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/store"
        assert labels(cd.load(url)) == EXPECTED
        server.shutdown()


if __name__ == "__main__":
    csv_to_a_dataset()
    the_command()
    a_workbook_with_a_merged_cell()
    a_data_frame()
    hdf5()
    fedjax()
    images()
    a_plot()
    a_store_over_http()
