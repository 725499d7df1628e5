"""The `tf.data` code that a user writes, the same whichever library is under it."""

import collections
import contextlib
import os
import sqlite3

import numpy as np
import tensorflow as tf


def preprocessing(job):
    """Returns `shuffle.batch.map` for the job's input."""
    name, size = job.data, job.batch_size

    def finish(batch):
        if name == "images":
            return collections.OrderedDict(x=tf.reshape(batch["x"], [-1, 784]), y=batch["y"])
        if name == "text":
            return {**batch, "_words": tf.strings.to_hash_bucket_fast(batch["x"], 1000)}
        if name == "tokens":
            return {**batch, "_padded": batch["x"].to_tensor()}
        if name == "wide":
            return {**batch, "_stacked": tf.stack(list(batch.values()), axis=1)}
        return {**batch, "_scaled": batch["_image" if name == "jpegs" else "x"] * 2}

    def augment(example):
        image = tf.image.resize(tf.io.decode_jpeg(example["x"], 3), (128, 128), "bicubic")
        image = tf.image.random_hue(tf.image.random_crop(image, (112, 112, 3)), 0.1)
        return {**example, "_image": tf.image.random_flip_left_right(image)}

    def preprocess(dataset):
        dataset = dataset.shuffle(100)
        if name == "jpegs":
            dataset = dataset.map(augment, num_parallel_calls=tf.data.AUTOTUNE)
        return batched(dataset, name, size).map(finish)

    return preprocess


def batched(dataset, name, size):
    return dataset.ragged_batch(size) if name == "tokens" else dataset.batch(size)


def stages(job):
    """Returns three steps, for a chain of views."""
    return [
        lambda dataset: dataset.filter(lambda example: example["y"] > 0),
        lambda dataset: dataset.map(lambda example: {**example, "x": 1 - example["x"]}),
        preprocessing(job),
    ]


def read_clients(job, create, ids=None):
    """Returns a run that creates and reads the datasets of ten clients."""
    ids = ids or job.sample(1, 10)[0]
    if job.data == "tailed":
        ids = [job.ids[0], *ids[1:]]  # The largest is among them.
    return lambda meter: meter.read((client, create(client)) for client in ids)


def read_pooled(job, create):
    """Returns a run that creates a dataset of all examples, and reads it in batches of 256."""

    def run(meter):
        meter.read([("", batched(create(), job.data, 256))])
        meter.units = len(job.ids)

    return run


def feed(data, job):
    """Returns a function from rounds of ids to rounds of `(client, dataset)` pairs."""
    create = data.preprocess(preprocessing(job)).create_tf_dataset_for_client
    return lambda rounds: ([(client, create(client)) for client in ids] for ids in rounds)


def element_spec(job):
    def spec(column):
        if job.data == "tokens":
            return tf.TensorSpec([None], tf.int64)
        return tf.TensorSpec(column.shape[1:], tf.as_dtype(column.dtype))

    return collections.OrderedDict((key, spec(column)) for key, column in job.columns.items())


def parsing(job):
    """Returns a function from a dataset of `tf.train.Example` records to one of examples."""
    features = {
        key: tf.io.FixedLenFeature(spec.shape, spec.dtype)
        if spec.shape.is_fully_defined()
        else tf.io.RaggedFeature(spec.dtype)
        for key, spec in element_spec(job).items()
    }
    return lambda records: records.map(lambda record: tf.io.parse_single_example(record, features))


def _records(columns):
    for values in zip(*columns.values(), strict=True):
        example = tf.train.Example()
        for key, value in zip(columns, values, strict=True):
            feature = example.features.feature[key]
            if isinstance(value, bytes):
                feature.bytes_list.value.append(value)
            else:
                kind = feature.float_list if value.dtype.kind == "f" else feature.int64_list
                kind.value.extend(np.ravel(value).tolist())
        yield example.SerializeToString()


def tfrecord_files(job):
    """Returns a TFRecord file for each client."""

    def write(folder):
        os.mkdir(folder)
        for client, columns in job.clients.items():
            with tf.io.TFRecordWriter(f"{folder}/{client}") as writer:
                for record in _records(columns):
                    writer.write(record)

    folder = job.file("tfrecords", write)
    return {client: f"{folder}/{client}" for client in job.ids}


def _write_sqlite(job, path):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executescript("""
            CREATE TABLE examples (split_name TEXT NOT NULL, client_id TEXT NOT NULL,
                                   serialized_example_proto BLOB NOT NULL);
            CREATE TABLE client_metadata (client_id TEXT NOT NULL, split_name TEXT NOT NULL,
                                          num_examples INTEGER NOT NULL);
            CREATE INDEX idx_examples_client_id ON examples (client_id);
            CREATE INDEX idx_examples_client_id_split ON examples (split_name, client_id);
            CREATE INDEX idx_metadata_client_id ON client_metadata (client_id);
        """)
        for client, columns in job.clients.items():
            rows = [(client, record) for record in _records(columns)]
            db.executemany("INSERT INTO examples VALUES ('train', ?, ?)", rows)
            db.execute("INSERT INTO client_metadata VALUES (?, 'train', ?)", (client, len(rows)))


def open_class(library, job):
    """Returns the input in one of TFF's classes, as `library` implements it."""
    if job.backend == "memory":
        return library.TestClientData(job.clients)
    parse = parsing(job)
    if job.backend == "files":
        files = tfrecord_files(job)
        return library.FilePerUserClientData(files, lambda f: parse(tf.data.TFRecordDataset(f)))
    path = job.file("tff.sqlite", lambda path: _write_sqlite(job, path))
    if job.backend == "sql_parsed":
        return library.load_and_parse_sql_client_data(path, element_spec(job), "train")
    return library.SqlClientData(path, "train").preprocess(parse)
