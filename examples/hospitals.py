"""Predicts heart disease across four hospitals, which never pool their patients.

    python examples/hospitals.py heart_disease

The folder holds the four `processed.*.data` files of the UCI Heart Disease data (Janosi,
Steinbrunn, Pfisterer and Detrano, CC BY 4.0). A logistic regression is trained by federated
averaging. It is scored on each hospital's held-out patients, and then on each hospital as a
newcomer, by a model that the other three trained. TensorFlow is not used.
"""

import argparse

import numpy as np

import tff_clientdata as cd

COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num"
NUMERIC = ["age", "trestbps", "chol", "thalach", "oldpeak"]
CATEGORICAL = ["sex", "cp", "fbs", "restecg", "exang", "slope", "ca", "thal"]
LEARNING_RATE = 0.03


def load(folder):
    """Returns a client for each hospital. Some write a cholesterol that was not measured as 0."""
    data = cd.from_table_per_client(folder, COLUMNS.split())
    data = data.with_features(lambda b: {"chol": np.where(b["chol"] > 0, b["chol"], np.nan)})
    return data.with_features(lambda b: {"y": b["num"] > 0})


def encoded(train, test):
    """Imputes, standardises and one-hot encodes both parts, by the training part's statistics."""
    encoder = cd.prepare.Encoder.fit(train, numeric=NUMERIC, categorical=CATEGORICAL)
    return encoder(train).select(["x", "y"]), encoder(test).select(["x", "y"])


def logits(weights, x):
    return x @ weights[1:] + weights[0]


def train_client(weights, batches):
    for batch in batches:
        errors = 1 / (1 + np.exp(-logits(weights, batch["x"]))) - batch["y"]
        weights = weights - LEARNING_RATE * np.append(errors.sum(), errors @ batch["x"]) / len(
            errors
        )
    return weights


def federated_averaging(train, rounds):
    weights = np.zeros(1 + train.arrays(train.client_ids[0])["x"].shape[1])
    for cohort in cd.cohorts(train, lambda _: train.client_ids, rounds, batch_size=16):
        trained = [train_client(weights, batches) for _, batches in cohort]
        weights = np.average(trained, axis=0, weights=train.client_sizes())
    return weights


def report(title, train, test, rounds):
    weights = federated_averaging(train, rounds)
    guess = cd.stats.features(train)["y"].mean > 0.5
    for hospital in test.client_ids:
        own = test.arrays(hospital)
        accuracy = np.mean((logits(weights, own["x"]) > 0) == own["y"])
        print(
            f"{title}, {hospital.removeprefix('processed.')}: {accuracy:.1%} of {len(own['y'])} "
            f"patients, against {np.mean(own['y'] == guess):.1%} for the commonest training label"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="the folder of the hospitals' files")
    parser.add_argument("--rounds", type=int, default=40)
    args = parser.parse_args()
    data = load(args.folder)
    report("Held-out patients", *encoded(*data.split_examples(0.3, stratify="y")), args.rounds)
    for train, test in data.folds(len(data), over="clients"):
        report("Left-out hospital", *encoded(train, test), args.rounds)


if __name__ == "__main__":
    main()
