import numpy as np
import pytest

import tff_clientdata as cd


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: data.filter_clients(lambda _: True), "min_examples must be a number"),
        (lambda data: data.split_clients([1] * 127), "the limit is 126"),
        (lambda data: data.split_examples(0.5, stratify="y"), "missing"),
        (lambda data: data.save(None), "path must be"),
    ],
)
def test_a_mistake_is_named(call, message):
    data = cd.from_table({"id": [1, 1, 2, 2], "y": [0, 1, np.nan, 1]}, "id")
    with pytest.raises(cd.InputError, match=message):
        call(data)
