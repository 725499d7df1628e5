"""Next-word prediction by FedAvg with Keras 3: python examples/shakespeare_keras.py FILE.

FILE is laid out like Andrej Karpathy's tinyshakespeare.txt, and each speaker is a client.
"""

import argparse
import re
import tempfile

import keras
import numpy as np
from shakespeare_speakers import load_speakers

import tff_clientdata as cd

WORDS, LENGTH = 1000, 16  # The id 0 stands for every word outside the vocabulary.


def words(speech):
    return re.findall(r"[a-z']+|[.,;:?!]", speech.lower())


def prepared(file, folder):
    """Returns the training and the test speakers, with rows of `LENGTH + 1` word ids."""
    train, test = load_speakers(file).split_clients(0.2)
    counts = cd.stats.token_counts(train, "speech", words, max_per_client=20, top=WORDS - 1)
    ids = {word: number for number, word in enumerate(counts, 1)}

    def tokenised(batch):
        return {"tokens": [[ids.get(word, 0) for word in words(own)] for own in batch["speech"]]}

    for name, part in ("train", train), ("test", test):
        packed = cd.prepare.pack(part.with_features(tokenised), "tokens", LENGTH + 1)
        yield packed.filter_clients(min_examples=8).save(f"{folder}/{name}", overwrite=True)


def new_model():
    model = keras.Sequential(
        [
            keras.Input([LENGTH], dtype="int64"),
            keras.layers.Embedding(WORDS, 32, embeddings_initializer="truncated_normal"),
            keras.layers.GRU(32, return_sequences=True),
            keras.layers.Dense(WORDS),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(3.0, global_clipnorm=1.0), loss)
    return model


def perplexities(model, data):
    """Returns each client's perplexity: the number of words that the model hesitates among."""
    tokens = data.pooled_arrays()["tokens"]
    losses = []
    for rows in np.array_split(tokens, len(tokens) // 256 + 1):
        logits = model.predict_on_batch(rows[:, :-1])
        loss = keras.ops.sparse_categorical_crossentropy(rows[:, 1:], logits, from_logits=True)
        losses.append(keras.ops.convert_to_numpy(loss).mean(axis=1))
    by_client = np.split(np.concatenate(losses), data.client_sizes().cumsum()[:-1])
    return np.exp([own.mean() for own in by_client])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="the text")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--folder", help="where to save the prepared clients")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        train, test = prepared(arguments.file, arguments.folder or temporary)
        print(train)
        keras.utils.set_random_seed(0)
        model = new_model()
        weights, sampler = model.get_weights(), cd.sampling.Uniform(train, cohort_size=8, seed=0)
        rounds = range(arguments.rounds)
        schedule = {"batch_size": 8, "max_steps": 8, "drop_remainder": True}
        for cohort in cd.cohorts(train, sampler, rounds=rounds, **schedule):
            trained = []
            for _, batches in cohort:
                model.set_weights(weights)
                for batch in batches:
                    model.train_on_batch(batch["tokens"][:, :-1], batch["tokens"][:, 1:])
                trained.append(model.get_weights())
            weights = [
                np.average(layers, axis=0, weights=cohort.num_examples)
                for layers in zip(*trained, strict=True)
            ]
        model.set_weights(weights)
        low, median, high = np.percentile(perplexities(model, test), [10, 50, 90])
        print(f"Perplexity of {len(test)} held-out speakers, where guessing gives {WORDS:,}")
        print(f"Percentiles 10, 50 and 90: {low:.1f}, {median:.1f}, {high:.1f}")


if __name__ == "__main__":
    main()
