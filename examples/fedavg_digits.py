"""Federated averaging in plain TensorFlow, on handwritten digits split unevenly over clients."""

import argparse

import digits
import numpy as np
import tensorflow as tf

import tff_clientdata as cd

LEARNING_RATE = 0.3


def preprocess(dataset):
    return dataset.shuffle(500).repeat(2).batch(20).map(lambda batch: (batch["x"], batch["y"]))


def logits(weights, x):
    w1, b1, w2, b2 = weights
    return tf.nn.relu(x @ w1 + b1) @ w2 + b2


@tf.function
def train_client(weights, dataset):
    weights = tuple(weights)  # A loop over a dataset would take a list for one tensor.
    for x, y in dataset:
        with tf.GradientTape() as tape:
            tape.watch(weights)
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits(weights, x))
            loss = tf.reduce_mean(losses)
        gradients = tape.gradient(loss, weights)
        weights = tf.nest.map_structure(lambda w, g: w - LEARNING_RATE * g, weights, gradients)
    return weights


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="where the clients are kept; by default nowhere")
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()

    train, test = digits.load(args.store)
    print(train)
    tf.random.set_seed(0)
    shapes = [(64, 64), (64,), (64, 10), (10,)]
    weights = [tf.random.normal(shape, stddev=0.1) for shape in shapes]

    def accuracy():
        return np.mean(np.argmax(logits(weights, test["x"]), axis=1) == test["y"])

    batched = train.preprocess(preprocess)
    sampler = cd.sampling.Uniform(train, cohort_size=10, seed=0)
    for round_num in range(args.rounds):
        cohort = sampler(round_num)
        trained = [train_client(weights, batched.create_tf_dataset_for_client(i)) for i in cohort]
        sizes = np.float32([train.num_examples(i) for i in cohort])
        weights = [
            tf.tensordot(sizes / sizes.sum(), tf.stack(layers), axes=1)
            for layers in zip(*trained, strict=True)
        ]
        print(f"Round {round_num + 1:2}/{args.rounds}  {accuracy():6.1%}", flush=True)
    print(f"Test accuracy: {accuracy():.1%}")


if __name__ == "__main__":
    main()
