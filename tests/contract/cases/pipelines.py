import numpy as np

from tests.contract.model import Case, clients, expected, stored


def case_with_features_between_filters(folder):
    data = stored(folder).filter_examples(lambda batch: batch["y"] != 4)
    data = data.with_features(lambda batch: {"x": batch["x"] * 2, "z": batch["y"] % 3})
    want = {}
    for client_id, arrays in clients().items():
        own = arrays | {"x": arrays["x"] * 2, "z": arrays["y"] % 3}
        kept = (own["y"] != 4) & (own["z"] > 0)
        want[client_id] = {name: values[kept] for name, values in own.items()}
    return Case(data.filter_examples(lambda batch: batch["z"] > 0), expected(want))


def case_map_clients(folder):
    def doubled(client):
        return {name: np.concatenate([own[1:], own[1:][::-1]]) for name, own in client.items()}

    want = {client_id: doubled(arrays) for client_id, arrays in clients().items()}
    return Case(stored(folder).map_clients(doubled), expected(want))
