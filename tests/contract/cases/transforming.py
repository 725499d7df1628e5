import tensorflow as tf

import tff_clientdata as cd
from tests.contract.model import Case, clients, expected, stored


def expand(client_id):
    return [] if client_id == "7" else [f"{copy}:{client_id}" for copy in (2, 1)]


def reduce(client_id):
    return tf.strings.substr(client_id, 2, -1)


def make_transform(client_id):
    factor = tf.strings.to_number(tf.strings.substr(client_id, 0, 1), tf.int64)
    return lambda example: {**example, "y": example["y"] * factor}


def case_transforming(folder):
    data = cd.TransformingClientData(stored(folder), make_transform, expand, reduce)
    arrays = {
        new: {**own, "y": own["y"] * int(new[0])}
        for client_id, own in clients().items()
        for new in expand(client_id)
    }
    return Case(data, expected(dict(sorted(arrays.items()))), strangers=("007", "3:007", "1:7"))
