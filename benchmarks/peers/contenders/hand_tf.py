"""The obvious `tf.data` code, over arrays in memory or a TFRecord file per client."""

import numpy as np
import tensorflow as tf

from benchmarks.peers import pipelines


def _tensors(job, columns):
    if job.data == "tokens":
        rows = columns["x"]
        return {"x": tf.RaggedTensor.from_row_lengths(np.concatenate(rows), [*map(len, rows)])}
    return {key: tf.constant(column) for key, column in columns.items()}


def _slices(job, tensors):
    dataset = tf.data.Dataset.from_tensor_slices(tensors)
    # Slices of a ragged tensor have a ragged spec until mapped, which `ragged_batch` refuses.
    return dataset.map(lambda example: example) if job.data == "tokens" else dataset


def _creator(job):
    if job.backend == "files":
        files, parse = pipelines.tfrecord_files(job), pipelines.parsing(job)
        return lambda client: parse(tf.data.TFRecordDataset(files[client]))
    tensors = {client: _tensors(job, columns) for client, columns in job.clients.items()}
    return lambda client: _slices(job, tensors[client])


def client(job):
    create, preprocess = _creator(job), pipelines.preprocessing(job)
    return pipelines.read_clients(job, lambda client: preprocess(create(client)))


def views(job):
    create, (first, second, third) = _creator(job), pipelines.stages(job)
    return pipelines.read_clients(job, lambda c: third(second(first(create(c)))), job.ids[:20:2])


def pooled(job):
    tensors = _tensors(job, job.columns)
    if job.backend == "unshuffled":
        return pipelines.read_pooled(job, lambda: _slices(job, tensors))
    ends = job.sizes.cumsum()

    def client(start, stop):
        return _slices(job, {key: tensor[start:stop] for key, tensor in tensors.items()})

    def create():
        bounds = tf.data.Dataset.from_tensor_slices((ends - job.sizes, ends))
        return bounds.shuffle(len(ends)).flat_map(client)

    return pipelines.read_pooled(job, create)
