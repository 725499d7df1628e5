"""Federated averaging in plain TensorFlow, on handwritten digits split unevenly over clients."""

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


@tf.function(reduce_retracing=True)
def step(weights, x, y):
    with tf.GradientTape() as tape:
        tape.watch(weights)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits(weights, x)))
    gradients = tape.gradient(loss, weights)
    return [w - LEARNING_RATE * g for w, g in zip(weights, gradients, strict=True)]


def train_client(weights, dataset):
    for x, y in dataset:
        weights = step(weights, x, y)
    return weights


def main():
    args = digits.arguments(__doc__).parse_args()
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
