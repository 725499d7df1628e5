import tff_clientdata as cd
from tests.contract.model import SIZES, Case, clients, examples, expected, stored


def case_sorted_and_renamed(folder):
    data = stored(folder).with_attributes({"n": range(6)}).sort_examples("y", descending=True)
    want = {
        i: {"label": a["y"][::-1], "x": a["x"][::-1], "text": a["text"][::-1]}
        for i, a in clients().items()
    }
    return Case(data.rename({"y": "label"}), expected(want))


def case_fold(folder):
    train, test = stored(folder).folds(3)[1]
    held = {i: examples(test.create_tf_dataset_for_client(i)) for i in test.client_ids}
    want = {i: [e for e in own if e not in held[i]] for i, own in expected(clients()).items()}
    return Case(train, want)


def case_merged(folder):
    data = stored(folder)
    first, last = data.split_examples(1, ordered=True)
    merged = cd.concatenate([first, last.preprocess(lambda dataset: dataset)], merge=True)
    owners = {client_id: "o'" if SIZES[client_id] else "empty" for client_id in data.client_ids}
    everyone = [example for i in data.client_ids for example in expected(clients())[i]]
    return Case(merged.merge_clients(owners), {"empty": [], "o'": everyone}, ("007",))
