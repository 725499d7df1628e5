import dataclasses

import tensorflow as tf

import tff_clientdata as cd
from tests.contract.cases import backends
from tests.contract.model import SIZES, Case, clients, examples, expected, stored


def only(ids):
    return {client_id: expected(clients())[client_id] for client_id in ids}


def others(ids):
    return tuple(client_id for client_id in SIZES if client_id not in ids)


def odd_batches(dataset):
    odd = dataset.filter(lambda e: e["y"] % 2 == 1).repeat(3)
    return odd.batch(2, drop_remainder=True).map(lambda e: (e["x"] / 3, e["y"]))


def case_preprocess(folder):
    slices = tf.data.Dataset.from_tensor_slices
    want = {i: examples(odd_batches(slices(arrays))) for i, arrays in clients().items()}
    return Case(stored(folder).preprocess(odd_batches), want, sized=False)


def case_subset(folder):
    ids = ["x''y", "", "007"]
    return Case(stored(folder).subset(["7", *ids][::-1]).subset(ids), only(ids), others(ids))


def case_subset_of_a_subclass(folder):
    case = backends.case_subclass(folder)
    return Case(case.data.subset(["cde"]), {"cde": case.expected["cde"]}, ("ab",))


def case_split_clients(folder):
    train, test = stored(folder).split_clients(2)
    ids = others(test.client_ids)
    return Case(train, only(ids), others(ids))


def case_filter_clients(folder):
    ids = [client_id for client_id, size in SIZES.items() if 2 <= size <= 4]
    return Case(stored(folder).filter_clients(2, 4), only(ids), others(ids))


def _selected(data):
    want = {i: {"text": a["text"], "y": a["y"]} for i, a in clients().items()}
    return Case(data.select(["text", "y"]), expected(want))


def case_select(folder):
    return _selected(stored(folder))


def case_select_in_memory(folder):
    return _selected(cd.TestClientData(clients()))


def take_all(dataset):
    return dataset.take(100)


def case_select_of_a_function(folder):
    return _selected(stored(folder).preprocess(take_all))


def case_split_examples(folder):
    case = backends.case_store_of_many_shards(folder)
    train, test = case.data.split_examples(0.3)
    held = {i: examples(test.create_tf_dataset_for_client(i)) for i in case.expected}
    return Case(
        train, {i: [e for e in own if e not in held[i]] for i, own in case.expected.items()}
    )


def case_split_examples_of_a_function(folder):
    case = backends.case_concrete_with_integer_ids(folder)
    test = case.data.split_examples(1, ordered=True)[1]
    return Case(test, {i: own[1:][-1:] for i, own in case.expected.items()}, case.strangers)


def _zipped(left, right):
    data = cd.zip((left.select("y"), {"b": right.select("x"), "a": right.select("text")}))
    want = {
        i: ({"y": a["y"]}, {"b": {"x": a["x"]}, "a": {"text": a["text"]}})
        for i, a in clients().items()
    }
    return Case(data, expected(want))


def case_zip(folder):
    return _zipped(stored(folder), cd.TestClientData(dict(reversed(clients().items()))))


def keep_all(dataset):
    return dataset.filter(lambda e: e["y"] >= 0)


def case_zip_of_unknown_lengths(folder):
    data = stored(folder)
    return dataclasses.replace(_zipped(data, data.preprocess(keep_all)), sized=False)


def case_concatenate(folder):
    ids = list(SIZES)
    reordered = {i: dict(reversed(a.items())) for i, a in clients().items() if i in ids[1:3]}
    data = stored(folder)
    parts = [data.subset(ids[3:]), cd.TestClientData(reordered), data.subset(ids[:1])]
    return Case(cd.concatenate(parts), only([*ids[3:], *ids[1:3], ids[0]]))


def case_concatenate_with_a_function(folder):
    ids, data = list(SIZES), stored(folder)
    parts = [data.subset(ids[:2]), data.subset(ids[2:]).preprocess(keep_all)]
    return Case(cd.concatenate(parts), only(ids), sized=False)
