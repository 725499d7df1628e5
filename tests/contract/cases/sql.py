import numpy as np

import tff_clientdata as cd
from tests.clientdata.databases import database
from tests.contract.model import SIZES, Case, clients, expected


def case_sql_parsed(folder):
    source = cd.TestClientData(clients({**SIZES, "held out": 2}))
    splits = {i: "train" if i in SIZES else "test" for i in source.client_ids}
    path = folder / "data.sqlite"
    cd.save_to_sql_client_data(splits, source.create_tf_dataset_for_client, path, False, splits)
    data = cd.load_and_parse_sql_client_data(path, source.element_type_structure, "train")
    return Case(data, expected(dict(sorted(clients().items()))), strangers=("held out", "00"))


def case_sql_without_an_index(folder):
    records = {i: [f"{i}\0{n}".encode() for n in range(SIZES[i])] for i in sorted(SIZES)}
    rows = []
    for turn in range(max(SIZES.values())):
        rows += [("train", i, own[turn]) for i, own in records.items() if turn < len(own)]
        rows += [("test", "7", b"other"), ("test", "held out", b"other")]
    path = database(folder / "data.sqlite", rows, empty=[("train", "")])
    arrays = {i: np.array(own, object) for i, own in records.items()}
    return Case(cd.SqlClientData(path, "train"), expected(arrays), strangers=("held out", "00"))
