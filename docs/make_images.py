"""Draws the pictures in docs/images from scikit-learn's copy of the UCI handwritten digits.

Run: python docs/make_images.py
"""

import pathlib

from PIL import Image
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB

import tff_clientdata as cd


def main(folder: pathlib.Path) -> None:
    digits = load_digits()
    table = {"image": digits.images, "digit": digits.target}
    data = cd.from_table(table, partitioner=cd.partition.Dirichlet(10, by="digit", alpha=0.3))
    many = data.repartition(cd.partition.Dirichlet(100, by="digit", alpha=0.3))
    schemes = [
        cd.partition.IID(10),
        cd.partition.Dirichlet(10, by="digit", alpha=1.0),
        cd.partition.Dirichlet(10, by="digit", alpha=0.1),
        cd.partition.Pathological(10, by="digit", classes_per_client=2),
    ]
    model, clients = GaussianNB().fit(digits.data, digits.target), map(many.arrays, many.client_ids)
    accuracy = [model.score(own["image"].reshape(-1, 64), own["digit"]) for own in clients]
    figures = {
        "scores": cd.plot.scores(many, accuracy, name="Accuracy").figure,
        "partitions": cd.plot.partitioners(data, schemes, "digit"),
        "sizes": cd.plot.client_sizes(many).figure,
        "heatmap": cd.plot.labels(data, "digit", kind="heatmap").figure,
        "images": cd.plot.images(data, "0", label="digit", count=16),
    }
    for name, figure in figures.items():
        path = folder / f"{name}.png"
        figure.savefig(path, dpi=100)
        small = Image.open(path).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
        small.save(path, optimize=True)


if __name__ == "__main__":
    main(pathlib.Path(__file__).parent / "images")
