import importlib.metadata

import pytest

import tff_clientdata as cd
from tests.test_examples import figures, run


def test_the_example_learns_from_the_real_plays(real_data, tmp_path):
    if int(importlib.metadata.version("keras").split(".")[0]) < 3:
        pytest.skip("needs Keras 3")
    file = real_data / "tinyshakespeare.txt"
    output = run("shakespeare_keras.py", file, "--rounds", 5, "--folder", tmp_path)
    low, median, high = figures(output, "Percentiles 10, 50 and 90")
    assert 1 < low < median < high < 300
    train = cd.load(tmp_path / "train")
    assert train.client_sizes().min() >= 8 and train.arrays("ROMEO")["tokens"].shape[1] == 17
