"""Trains a linear model federatedly on any table, and scores it on clients that it never saw.

    python examples/train_table.py InstEval.csv s y

Integer and text columns are categories, and other numbers are standardised. A numeric label is
regressed; any other, or one given with --classify, is classified. Clients run SGD and the server
applies Adagrad to their mean update (Reddi et al., 2021, "Adaptive Federated Optimization").
"""

import argparse

import numpy as np

import tff_clientdata as cd

MIN_COUNT = 3  # Rarer categories, such as row numbers, share one weight.
CLIENT_RATE, SERVER_RATE = 0.3, 0.1


def find(vocabulary, values):
    """Returns each value's index in a sorted vocabulary, or its length for an absent one."""
    if not len(vocabulary):
        return np.zeros(values.shape, int)
    indices = vocabulary.searchsorted(values).clip(max=len(vocabulary) - 1)
    return np.where(vocabulary[indices] == values, indices, len(vocabulary))


class Encoder:
    """Turns a batch into sparse rows (`slots` of the weights, and `values`) and targets."""

    def __init__(self, sample, label, classify):
        self.label, self.columns, self.num_slots = label, [], 1  # Slot 0 is the bias.
        for name, column in sample.items():
            if name == label or column.ndim > 1 or not np.isscalar(column[0]):
                continue  # Lists and tensors need a model of their own.
            if column.dtype.kind == "f":
                known = column[np.isfinite(column)].astype(float)
                rule, width = (known.mean(), known.std() or 1) if len(known) else (0, 1), 1
            else:
                categories, counts = np.unique(column, return_counts=True)
                rule = categories[counts >= MIN_COUNT]
                width = len(rule) + 1
            self.columns.append((name, self.num_slots, rule))
            self.num_slots += width
        labels = sample[label][has_label(sample[label])]
        self.classes = np.unique(labels) if classify or labels.dtype.kind not in "iuf" else None
        if self.classes is None:
            self.mean, self.scale = labels.mean(dtype=float), labels.std(dtype=float) or 1
        else:
            self.commonest = np.bincount(find(self.classes, labels)).argmax()

    def __call__(self, batch, rng=None):
        keep = has_label(batch[self.label])
        labels = batch[self.label][keep]
        slots = np.zeros((len(labels), len(self.columns) + 1), int)
        values = np.ones(slots.shape)
        for index, (name, first, rule) in enumerate(self.columns, 1):
            column = batch[name][keep]
            if isinstance(rule, tuple):
                slots[:, index] = first
                values[:, index] = np.where(np.isfinite(column), (column - rule[0]) / rule[1], 0)
            else:
                slots[:, index] = first + find(rule, column)
        if self.classes is None:
            return slots, values, ((labels - self.mean) / self.scale)[:, None]
        return slots, values, find(self.classes, labels)[:, None] == np.arange(len(self.classes))


def has_label(labels):
    return np.isfinite(labels) if labels.dtype.kind == "f" else labels != b""


def predict(weights, slots, values, classify):
    outputs = np.einsum("es,eso->eo", values, weights[slots])
    if not classify:
        return outputs
    chances = np.exp(outputs - outputs.max(axis=1, keepdims=True))
    return chances / chances.sum(axis=1, keepdims=True)


def train_client(weights, batches, classify):
    weights = weights.copy()
    for slots, values, targets in batches:
        errors = predict(weights, slots, values, classify) - targets
        # Dividing by each row's squared norm keeps a step stable, however many columns there are.
        steps = values / (values**2).sum(axis=1, keepdims=True) * CLIENT_RATE / max(len(errors), 1)
        np.subtract.at(weights, slots, steps[..., None] * errors[:, None])
    return weights


def score(weights, encoder, test):
    """Returns a line that compares the model with the best constant guess."""
    classify, totals, count = encoder.classes is not None, np.zeros(2), 0
    for slots, values, targets in map(encoder, cd.pooled_batches(test, 4096, shuffle=False)):
        outputs = predict(weights, slots, values, classify)
        count += len(targets)
        if classify:
            hits = targets[np.arange(len(targets)), outputs.argmax(axis=1)]
            totals += hits.sum(), targets[:, encoder.commonest].sum()
        else:
            totals += ((outputs - targets) ** 2).sum(), (targets**2).sum()
    if classify:
        return f"accuracy {totals[0] / count:.1%}, commonest label's {totals[1] / count:.1%}"
    ours, constant = np.sqrt(totals / count) * encoder.scale
    return f"RMSE {ours:.4f}, global mean's {constant:.4f}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", help="anything that from_table reads, such as a CSV file")
    parser.add_argument("client_column")
    parser.add_argument("label")
    parser.add_argument("--classify", action="store_true", help="treat a numeric label as classes")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--cohort-size", type=int, default=50)
    args = parser.parse_args()

    try:
        data = cd.from_table(args.table, client_column=args.client_column)
        data.select(args.label)  # Fails, listing the features, if there is no such label.
        train, test = data.split_clients(0.2, seed=0)
    except cd.InputError as error:
        parser.error(str(error))
    print(f"{data}\nTraining on {len(train):,} clients, and holding out {len(test):,}.")

    encoder = Encoder(next(cd.pooled_batches(train, 500_000, seed=0)), args.label, args.classify)
    classify = encoder.classes is not None
    weights = np.zeros((encoder.num_slots, len(encoder.classes) if classify else 1))
    squares = np.zeros_like(weights)
    sampler = cd.sampling.Cyclic(train, min(args.cohort_size, len(train)))
    for cohort in cd.cohorts(train, sampler, args.rounds, 32, max_steps=20, transform=encoder):
        shares = cohort.num_examples / cohort.num_examples.sum()
        update = sum(
            share * (train_client(weights, batches, classify) - weights)
            for share, (_, batches) in zip(shares, cohort, strict=True)
        )
        squares += update**2
        weights += SERVER_RATE * update / (np.sqrt(squares) + 1e-4)
        if (cohort.round_num + 1) % 20 == 0:
            print(f"Round {cohort.round_num + 1:3}: {score(weights, encoder, test)}", flush=True)
    print(f"Held-out clients: {score(weights, encoder, test)}")


if __name__ == "__main__":
    main()
