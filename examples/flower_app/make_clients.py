"""Writes scikit-learn's handwritten digits as a store of six clients, for the app to read."""

import sys

import numpy as np
from sklearn.datasets import load_digits

import tff_clientdata as cd

digits = load_digits()
table = {"img": (digits.images * 255 / 16).astype(np.uint8), "label": digits.target}
print(cd.from_table(table, partitioner=cd.partition.Dirichlet(6, "label", 1.0), path=sys.argv[1]))
