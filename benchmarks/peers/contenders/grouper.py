"""Dataset Grouper. It streams its groups, so it cannot read chosen clients."""

import tensorflow as tf
import tensorflow_datasets as tfds
from dataset_grouper import PartitionedDataset, serialization

from benchmarks.peers import pipelines


def pooled(job):
    specs = pipelines.element_spec(job)
    features = tfds.features.FeaturesDict(
        {k: tfds.features.Tensor(shape=tuple(s.shape), dtype=s.dtype) for k, s in specs.items()}
    )

    def write(path):
        with tf.io.TFRecordWriter(path) as writer:
            for columns in job.clients.values():
                rows = zip(*columns.values(), strict=True)
                records = [
                    features.serialize_example(dict(zip(columns, r, strict=True))) for r in rows
                ]
                writer.write(serialization.create_sequence_example(records).SerializeToString())

    data = PartitionedDataset(job.file("grouper.tfrecord", write), features)
    return pipelines.read_pooled(job, lambda: data.build_group_stream().flat_map(lambda own: own))
