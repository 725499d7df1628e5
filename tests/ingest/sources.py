"""Writers of small files in other libraries' formats."""

import contextlib
import io
import json
import sqlite3
import zlib

import numpy as np
import pytest


def noise(height=9, width=13, channels=3, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)
    return pytest.importorskip("PIL.Image").fromarray(pixels[..., 0] if channels == 1 else pixels)


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def write_leaf(path, user_data, **header):
    path.write_text(json.dumps({"user_data": user_data, "users": list(user_data), **header}))
    return path


def write_hdf5(path, clients, group="examples"):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for client_id, arrays in clients.items():
            client = file.create_group(f"{group}/{client_id}")
            for name, array in arrays.items():
                client[name] = array
    return path


def fedjax_blob(arrays):
    msgpack = pytest.importorskip("msgpack")

    def extension(array):
        if array.dtype.hasobject:
            return msgpack.ExtType(4, msgpack.packb((array.shape, array.ravel().tolist())))
        return msgpack.ExtType(1, msgpack.packb((array.shape, array.dtype.name, array.tobytes())))

    return zlib.compress(msgpack.packb(arrays, default=extension), 1)


def write_fedjax_rows(path, rows):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE federated_data (client_id BLOB NOT NULL PRIMARY KEY, "
            "data BLOB NOT NULL, num_examples INTEGER NOT NULL)"
        )
        database.executemany("INSERT INTO federated_data VALUES (?, ?, ?)", rows)
    return path


def write_fedjax(path, clients):
    rows = ((key, fedjax_blob(a), len(next(iter(a.values())))) for key, a in clients.items())
    return write_fedjax_rows(path, rows)


def serialized_example(**lists):
    import tensorflow as tf

    example = tf.train.Example()
    for name, values in lists.items():
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[
            type((values or [0])[0])
        ]
        getattr(example.features.feature[name], kind).value.extend(values)
    return example.SerializeToString()


def write_groups(path, groups, compression=""):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for group in groups:
            record = tf.train.SequenceExample()
            for example in group:
                entry = record.feature_lists.feature_list["serialized_bytes"].feature.add()
                entry.bytes_list.value.append(example)
            writer.write(record.SerializeToString())
    return path
