"""An experiment that others can rebuild: Dirichlet clients, a matched test set, and noisy labels.

    python examples/shared_partition.py publish paper   # The author writes two small JSON files.
    python examples/shared_partition.py rebuild paper   # A reader gets the very same clients.

The data are scikit-learn's handwritten digits. The last 397 stand for an official test set.
"""

import argparse
import pathlib

from sklearn.datasets import load_digits

import tff_clientdata as cd


def tables() -> dict[str, dict]:
    """Returns the public training and test tables, which author and reader both have."""
    digits = load_digits()
    splits = {"train": slice(None, 1400), "test": slice(1400, None)}
    return {s: {"x": digits.images[rows], "y": digits.target[rows]} for s, rows in splits.items()}


def publish(folder: pathlib.Path) -> dict[str, cd.ClientData]:
    """Makes the clients, and writes each split's partition."""
    source = tables()
    train = cd.from_table(source["train"], partitioner=cd.partition.Dirichlet(20, "y", alpha=0.3))
    test = cd.from_table(source["test"], partitioner=cd.partition.Like(train, by="y"))
    splits: dict[str, cd.ClientData] = {"train": train, "test": test}
    for name, data in splits.items():
        cd.export.to_partition(data, folder / f"{name}.json", overwrite=True)
    return splits


def rebuild(folder: pathlib.Path) -> dict[str, cd.ClientData]:
    """Makes the clients from the files. It fails if the tables are not the author's."""
    return {
        name: cd.from_table(table, partitioner=cd.partition.Published(folder / f"{name}.json"))
        for name, table in tables().items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("role", choices=["publish", "rebuild"])
    parser.add_argument("folder", type=pathlib.Path, help="where the partition files are")
    options = parser.parse_args()
    splits = (publish if options.role == "publish" else rebuild)(options.folder)

    # Five of the clients get 40% of their training labels wrong. The test labels stay clean.
    train = splits["train"]
    train = cd.skew.label_noise(train, "y", rate=0.4, clients=train.client_ids[:5], seed=1)
    wrong = train.filter_examples(lambda batch: batch["y"] != batch["y_clean"])
    print(f"Wrong labels: {wrong.client_sizes().sum()} of {train.client_sizes().sum()}")
    print(f"Training fingerprint: {train.fingerprint()}")
    print(f"Test fingerprint: {splits['test'].fingerprint()}")


if __name__ == "__main__":
    main()
