"""Trains with TFF's FedAvg on a store, passing clients by id. It needs the `tff` extra.

Run it with: python examples/tff_fedavg.py
"""

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

import tff_clientdata as cd

NUM_FEATURES, NUM_CLASSES = 8, 4


def make_clients():
    """Returns 40 clients with uneven mixes of four classes of points, in batches."""
    rng = np.random.default_rng(0)
    y = rng.integers(NUM_CLASSES, size=2000)
    centres = rng.normal(size=(NUM_CLASSES, NUM_FEATURES))
    x = (centres[y] + rng.normal(size=(len(y), NUM_FEATURES))).astype(np.float32)
    partitioner = cd.partition.Dirichlet(40, by="y", alpha=0.5, min_examples=5)
    data = cd.from_table({"x": x, "y": y}, partitioner=partitioner)
    return data.preprocess(lambda dataset: dataset.batch(10).map(lambda e: (e["x"], e["y"])))


def make_process(element_spec):
    """Returns FedAvg of a linear classifier."""

    def model_fn():
        layer = tf.keras.layers.Dense(NUM_CLASSES, kernel_initializer="zeros")
        return tff.learning.models.from_keras_model(
            tf.keras.Sequential([tf.keras.Input([NUM_FEATURES]), layer]),
            input_spec=element_spec,
            loss=tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            metrics=[tf.keras.metrics.SparseCategoricalAccuracy("accuracy")],
        )

    return tff.learning.algorithms.build_weighted_fed_avg(
        model_fn, client_optimizer_fn=tff.learning.optimizers.build_sgdm(0.1)
    )


def train(process, cohorts):
    """Yields each round's training metrics."""
    state = process.initialize()
    for cohort in cohorts:
        output = process.next(state, cohort)
        state = output.state
        yield output.metrics["client_work"]["train"]


def main():
    data = make_clients()
    process = make_process(data.element_type_structure)
    cd.federated.describe_round(process)
    sampler = cd.sampling.Uniform(data, cohort_size=5, seed=0)
    cohorts = [sampler(round_num) for round_num in range(5)]

    by_id = train(cd.federated.by_client_id(process, data), cohorts)
    # The same training, with Python building and serializing every dataset, for comparison.
    by_dataset = train(process, ([*map(data.create_tf_dataset_for_client, c)] for c in cohorts))
    for round_num, (ours, theirs) in enumerate(zip(by_id, by_dataset, strict=True)):
        print(
            f"Round {round_num}: accuracy {ours['accuracy']:.3f}, loss {ours['loss']:.4f} by id; "
            f"accuracy {theirs['accuracy']:.3f}, loss {theirs['loss']:.4f} by dataset"
        )


if __name__ == "__main__":
    try:
        main()
    finally:
        cd.federated.stop_workers()
