"""TensorFlow Federated."""

import tensorflow_federated as tff

from benchmarks.peers import fedavg, pipelines, workloads

imports = workloads.importing("import tensorflow_federated")


def _open(job):
    return pipelines.open_class(tff.simulation.datasets, job)


def client(job):
    data = _open(job).preprocess(pipelines.preprocessing(job))
    return pipelines.read_clients(job, data.create_tf_dataset_for_client)


def views(job):
    data = _open(job)
    for stage in pipelines.stages(job):
        data = data.preprocess(stage)
    return pipelines.read_clients(job, data.create_tf_dataset_for_client, job.ids[:20:2])


def pooled(job):
    return pipelines.read_pooled(job, _open(job).create_tf_dataset_from_all_clients)


def fedavg_tensorflow(job):
    return fedavg.in_tensorflow(job, pipelines.feed(_open(job), job))


def fedavg_jax(job):
    return fedavg.in_jax(job, pipelines.feed(_open(job), job))


def fedavg_tff(job):
    return fedavg.in_tff(job, pipelines.feed(_open(job), job))
